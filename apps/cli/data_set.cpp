#include "data_set.hpp"

#include <algorithm>
#include <charconv>
#include <fstream>
#include <map>
#include <set>

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include "console.hpp"

namespace jumar::cli {
namespace {

namespace fs = std::filesystem;

/// The entries of `folder` whose names are a prefix, a number and a suffix, by their numbers.
std::map<size_t, fs::path> numbered(const fs::path& folder, std::string_view prefix, std::string_view suffix) {
  std::map<size_t, fs::path> found;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
    const std::string name = entry.path().filename().string();
    if (!name.starts_with(prefix)) continue;
    size_t number = 0;
    const auto [rest, error] = std::from_chars(name.data() + prefix.size(), name.data() + name.size(), number);
    if (error == std::errc() && rest == suffix) found[number] = entry.path();
  }
  return found;
}

std::vector<ValueInfo> only(std::vector<ValueInfo> declared, const std::vector<std::string>& names) {
  const std::set<std::string_view> wanted(names.begin(), names.end());
  std::erase_if(declared, [&](const ValueInfo& info) { return !wanted.contains(info.name); });
  return declared;
}

struct Match {
  size_t index = 0;
  Value value;
};

/// Matches a file by the name in it, or else to `declared[position]`. The name can be read only by
/// parsing the file as one kind of value, so each kind is tried.
Match read_matching(const fs::path& file, const std::vector<ValueInfo>& declared, size_t position) {
  std::set<ValueKind> kinds;
  for (const ValueInfo& info : declared) kinds.insert(info.kind);
  for (const ValueKind kind : kinds) {
    try {
      NamedValue read = read_onnx_value(file.string(), kind);
      const auto match = std::ranges::find(declared, read.name, &ValueInfo::name);
      if (match == declared.end() || match->kind != kind) continue;
      return {static_cast<size_t>(match - declared.begin()), std::move(read.value)};
    } catch (const Error&) {
      continue;  // it is of another kind, or damaged, which the read below reports
    }
  }
  if (position >= declared.size()) {
    throw Error(ErrorCode::InvalidArgument, file.string() + " matches nothing in the model, by name or by position");
  }
  return {position, read_onnx_value(file.string(), declared[position].kind).value};
}

}  // namespace

std::vector<ValueInfo> request_inputs(const GraphHandle& graph) { return only(graph.model().inputs(), graph.inputs()); }

std::vector<ValueInfo> request_outputs(const GraphHandle& graph) {
  return only(graph.model().outputs(), graph.outputs());
}

std::vector<fs::path> data_sets_in(const fs::path& test) {
  std::vector<fs::path> folders;
  for (const auto& [number, folder] : numbered(test, "test_data_set_", "")) folders.push_back(folder);
  return folders;
}

Inputs read_inputs(const fs::path& data_set, const GraphHandle& graph) {
  const auto files = numbered(data_set, "input_", ".pb");
  std::vector<ValueInfo> declared = request_inputs(graph);
  // Old models list their weights among the inputs, and positions skip those unless there is a file for each.
  if (files.size() < declared.size()) {
    std::ranges::stable_partition(declared, [](const ValueInfo& info) { return !info.has_default; });
  }
  Inputs inputs;
  for (const auto& [position, file] : files) {
    Match match = read_matching(file, declared, position);
    inputs.add(declared[match.index].name, std::move(match.value));
  }
  return inputs;
}

bool has_outputs(const fs::path& data_set) { return !numbered(data_set, "output_", ".pb").empty(); }

Comparison compare_outputs(const fs::path& data_set, const GraphHandle& graph, const Outputs& got,
                           Tolerance tolerance) {
  const std::vector<ValueInfo> declared = request_outputs(graph);
  Comparison result;
  for (const auto& [position, file] : numbered(data_set, "output_", ".pb")) {
    const Match expected = read_matching(file, declared, position);
    result.merge(compare(got.at(expected.index), expected.value, tolerance),
                 fmt::format("output '{}'", declared[expected.index].name));
  }
  return result;
}

Tolerance tolerance_of(const fs::path& test, const ToleranceFlags& flags) {
  Tolerance tolerance;
  if (std::ifstream file(test / "data.json"); file) {
    try {
      const Json stated = Json::parse(file);
      tolerance = {stated.value("rtol", tolerance.rtol), stated.value("atol", tolerance.atol),
                   stated.value("by_norm", false)};
      if (stated.contains("min_cosine")) tolerance.min_cosine = stated.at("min_cosine").get<double>();
    } catch (const Json::exception& error) {
      throw Error(ErrorCode::InvalidArgument, fmt::format("{}: {}", (test / "data.json").string(), error.what()));
    }
  }
  return tolerance.overridden_by(flags);
}

}  // namespace jumar::cli
