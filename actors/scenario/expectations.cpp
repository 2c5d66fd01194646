#include <fmt/format.h>

#include <boost/pfr/core.hpp>
#include <boost/pfr/core_name.hpp>
#include <cmath>

#include "actors/scenario/script.hpp"
#include "hal/cpu/kernel.hpp"
#include "messages/values/fail.hpp"

namespace jumar::scenario {
namespace {

using Counts = std::map<std::string, uint64_t>;

Counts counts_of(const GraphCounters& counters, const GraphSummary& summary) {
  Counts counts{{"slices", summary.slices},
                {"variants", summary.variants.size()},
                {"instances", summary.instances},
                {"loaded", summary.loaded},
                {"needs_rebuild", summary.needs_rebuild}};
  static constexpr auto kNames = boost::pfr::names_as_array<GraphCounters>();
  boost::pfr::for_each_field(counters, [&]<class Field>(const Field& field, size_t index) {
    if constexpr (std::is_integral_v<Field>) counts[std::string(kNames[index])] = field;
  });
  const auto most = [&](const char* name, auto VariantSummary::* field) {
    uint64_t& count = counts[name];
    for (const VariantSummary& variant : summary.variants) count = std::max<uint64_t>(count, variant.*field);
  };
  most("streams", &VariantSummary::streams);
  most("events", &VariantSummary::events);
  most("constant_bytes", &VariantSummary::constant_bytes);
  most("working_bytes", &VariantSummary::working_bytes);
  return counts;
}

Counts counts_of(const std::vector<DeviceStatus>& devices, int faults) {
  Counts counts{{"faults", faults}};
  for (const DeviceStatus& device : devices) {
    counts["available_devices"] += device.available ? 1 : 0;
    counts["used_bytes"] += device.used_bytes;
    counts["loaded_plans"] += device.loaded_plans;
    counts["leased_streams"] += device.leased_streams;
    counts["resets"] += device.resets;
  }
  return counts;
}

std::vector<std::string> names_in(const Counts& counts) {
  std::vector<std::string> names;
  for (const auto& [name, count] : counts) names.push_back(name);
  return names;
}

bool agree(double got, double expected, double rtol, double atol) {
  if (got == expected || (std::isnan(got) && std::isnan(expected))) return true;
  return std::isfinite(expected) && std::abs(got - expected) <= atol + rtol * std::abs(expected);
}

}  // namespace

const std::vector<std::string>& graph_count_names() {
  static const std::vector<std::string> names = names_in(counts_of(GraphCounters(), GraphSummary()));
  return names;
}

const std::vector<std::string>& session_count_names() {
  static const std::vector<std::string> names = names_in(counts_of({DeviceStatus()}, 0));
  return names;
}

Counts take_counts(Simulation& simulation, const std::string& graph) {
  Counts counts;
  if (!graph.empty()) {
    const GraphHandle handle = simulation.session().graph(graph);
    const GraphCounters counters = handle.counters();
    counts = counts_of(counters, handle.summary());
  }
  const std::vector<DeviceStatus> devices = simulation.session().devices();
  counts.merge(counts_of(devices, simulation.faults_struck()));
  return counts;
}

Tensor typed_as(const TensorLiteral& literal, DType declared) {
  const Tensor& tensor = literal.tensor;
  const DType dtype = declared == DType::Undefined ? DType::F32 : declared;
  if (literal.typed || dtype == tensor.dtype()) return tensor;
  if (bits_of(dtype) == 0 || dtype == DType::C64 || dtype == DType::C128) {
    fail(ErrorCode::InvalidArgument, "a tensor of {} must come from a .npy file", name_of(dtype));
  }
  const Shape shape = shape_of(tensor.shape());
  const Value numbers = tensor;
  return hal::cpu::run_once({Cast{}, {{DType::F64, shape}}, {{dtype, shape}}}, {&numbers, 1})[0].tensor;
}

std::string difference(const Value& got, const Value& expected, double rtol, double atol) {
  if (got.kind != expected.kind || got.items.size() != expected.items.size()) return "it has another kind or length";
  for (size_t i = 0; i < got.items.size(); ++i) {
    const std::string inner = difference(got.items[i], expected.items[i], rtol, atol);
    if (!inner.empty()) return fmt::format("item {}: {}", i, inner);
  }
  const Tensor& a = got.tensor;
  const Tensor& b = expected.tensor;
  if (got.kind != ValueKind::Tensor || a == b) return {};
  if (a.dtype() != b.dtype() || a.shape() != b.shape()) return "expected " + b.describe() + ", got " + a.describe();
  if (bits_of(a.dtype()) == 0 || a.dtype() == DType::C64 || a.dtype() == DType::C128) return "its contents differ";
  for (int64_t i = 0; i < a.size(); ++i) {
    const bool same =
        is_float(a.dtype()) ? agree(a.number_at(i), b.number_at(i), rtol, atol) : a.integer_at(i) == b.integer_at(i);
    if (same) continue;
    return fmt::format("at element {}, expected {:.9g}, got {:.9g}", i, b.number_at(i), a.number_at(i));
  }
  return {};
}

}  // namespace jumar::scenario
