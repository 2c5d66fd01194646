#include "outputs.hpp"

#include <algorithm>
#include <cmath>

#include <fmt/ranges.h>
#include <jumar/numpy.hpp>
#include <nlohmann/json.hpp>

#include "describe.hpp"

namespace jumar::cli {
namespace {

constexpr int64_t kShownElements = 8;
constexpr size_t kShownItems = 4;

/// The range and the mean leave out NaN.
struct Statistics {
  int64_t count = 0;
  double min = HUGE_VAL;
  double max = -HUGE_VAL;
  double mean = 0;
  int64_t nans = 0;
};

Statistics statistics_of(const Tensor& tensor) {
  Statistics result;
  if (tensor.dtype() == DType::String) return result;
  for (int64_t i = 0; i < tensor.size(); ++i) {
    const double number = tensor.number_at(i);
    if (std::isnan(number)) continue;
    result.min = std::min(result.min, number);
    result.max = std::max(result.max, number);
    result.mean += number;
    ++result.count;
  }
  result.mean /= static_cast<double>(result.count);
  result.nans = tensor.size() - result.count;
  return result;
}

Json element_json(const Tensor& tensor, int64_t index) {
  if (tensor.dtype() == DType::String) return tensor.string_at(index);
  if (tensor.dtype() == DType::U64) return static_cast<uint64_t>(tensor.integer_at(index));
  return is_float(tensor.dtype()) ? Json(tensor.number_at(index)) : Json(tensor.integer_at(index));
}

Json summarise(const Value& value) {
  Json summary = {{"type", describe_type(value)}};
  if (value.kind != ValueKind::Tensor) {
    summary["items"] = Json::array();
    for (const Value& item : value.items) summary["items"].push_back(summarise(item));
    return summary;
  }
  const Tensor tensor = as_real(value.tensor);
  summary.update({{"dtype", name_of(value.tensor.dtype())}, {"shape", value.tensor.shape()}, {"first", Json::array()}});
  for (int64_t i = 0; i < std::min(tensor.size(), kShownElements); ++i)
    summary["first"].push_back(element_json(tensor, i));
  const Statistics statistics = statistics_of(tensor);
  summary.update(
      {{"min", statistics.min}, {"max", statistics.max}, {"mean", statistics.mean}, {"nans", statistics.nans}});
  return summary;
}

void print_value(const std::string& label, const Value& value, const std::string& indent) {
  std::string heading = fmt::format("{}{}: {}", indent, label, describe_type(value));
  if (value.kind != ValueKind::Tensor) {
    print(heading);
    for (size_t i = 0; i < std::min(value.items.size(), kShownItems); ++i) {
      print_value(fmt::to_string(i), value.items[i], indent + "  ");
    }
    if (value.items.size() > kShownItems) print(indent + "  ...");
    return;
  }
  const Tensor tensor = as_real(value.tensor);
  const Statistics statistics = statistics_of(tensor);
  if (statistics.count > kShownElements) {
    heading += fmt::format("  min {:.6g}  max {:.6g}  mean {:.6g}", statistics.min, statistics.max, statistics.mean);
  }
  if (statistics.nans > 0) heading += fmt::format("  {} NaN", statistics.nans);
  std::vector<std::string> elements;
  for (int64_t i = 0; i < std::min(tensor.size(), kShownElements); ++i) elements.push_back(describe_element(tensor, i));
  if (tensor.size() > kShownElements) elements.emplace_back("...");
  print(fmt::format("{}\n{}  [{}]", heading, indent, fmt::join(elements, ", ")));
}

void write_value(const std::string& stem, const Value& value) {
  if (value.kind == ValueKind::Tensor) write_npy(stem + ".npy", value.tensor);
  for (size_t i = 0; i < value.items.size(); ++i) write_value(fmt::format("{}_{}", stem, i), value.items[i]);
}

}  // namespace

Json summarise_outputs(const std::vector<std::string>& names, const Outputs& outputs) {
  Json summaries = Json::array();
  for (size_t i = 0; i < outputs.size(); ++i) {
    summaries.emplace_back(Json{{"name", names[i]}}).update(summarise(outputs[i]));
  }
  return summaries;
}

void print_outputs(const std::vector<std::string>& names, const Outputs& outputs) {
  for (size_t i = 0; i < outputs.size(); ++i) print_value(names[i], outputs[i], "");
}

void write_outputs(const std::filesystem::path& folder, const Outputs& outputs) {
  std::filesystem::create_directories(folder);
  write_value((folder / "output").string(), {ValueKind::Sequence, outputs});
}

}  // namespace jumar::cli
