#include "runtime/pipeline/stages.hpp"

#include <algorithm>
#include <limits>
#include <numeric>
#include <unordered_set>

#include "hal/cpu/kernel.hpp"
#include "messages/plan/archive.hpp"
#include "messages/values/fail.hpp"
#include "runtime/onnx/load/function.hpp"
#include "runtime/pipeline/lifetimes.hpp"
#include "runtime/pipeline/unrounded.hpp"
#include "runtime/slice/reads.hpp"
#include "runtime/slice/widening.hpp"

namespace jumar {
namespace {

using frontend::SourceGraph;
using frontend::SourceNode;

constexpr double kNever = std::numeric_limits<double>::infinity();
/// The search is quadratic in the places that it tries.
constexpr int kMaxPlaces = 256;
constexpr double kLinkBytesPerUs = 1000;
/// What a value counts for when its size depends on data.
constexpr double kUnknownBytes = 1 << 20;
/// Elementwise work mostly joins a neighbour's pass over memory, and then costs little.
constexpr double kFusedShare = 0.1;
/// A stage's working memory is estimated as this multiple of the most bytes that are alive between two nodes.
constexpr double kWorkingMargin = 3;

uint64_t bytes_of(const Constant& constant) { return byte_count(constant.dtype(), element_count(constant.shape())); }

uint64_t body_bytes(const SourceNode& node) {
  uint64_t bytes = node.op->function && node.op->function->body ? weight_bytes(*node.op->function->body) : 0;
  for (const auto& [name, body] : node.op->bodies) bytes += weight_bytes(*body);
  return bytes;
}

struct Measures {
  std::vector<bool> is_constant;  // by value
  std::vector<double> bytes;      // by value
  std::vector<double> elapsed;    // modelled, up to each place
  /// By value: its 16-bit type if it would cross a cut as F32, and otherwise Undefined.
  std::vector<DType> widened_from;
};

Measures measure(const SourceGraph& model, std::span<const Value> example, const hal::Profile& profile) {
  auto exposed = std::make_shared<SourceGraph>(model);
  exposed->outputs = model.inputs;
  std::vector<int> makers(model.inputs.size(), -1);
  for (int index = 0; index < std::ssize(model.nodes); ++index) {
    for_each_write(model.nodes[index], [&](int value) {
      exposed->outputs.push_back(value);
      makers.push_back(index);
    });
  }
  Symbols symbols;
  ConstantStore constants;
  const TracedSlice slice = trace({exposed}, example, {symbols, constants, hal::cpu::run_once});
  const Graph& graph = slice.graph;

  Measures measures{std::vector<bool>(model.values.size()), std::vector(model.values.size(), kUnknownBytes),
                    std::vector<double>(model.nodes.size() + 1), std::vector(model.values.size(), DType::Undefined)};
  // Primitives are in the order of their nodes, so a node's are those up to the one that makes its output.
  int next = 0;
  for (const Routing::Result& result : slice.routing.results) {
    const GraphValue& value = graph.values[graph.outputs[result.slot - example.size()]];
    measures.is_constant[exposed->outputs[result.output]] = value.constant != nullptr;
    if (!value.type.boxed()) measures.bytes[exposed->outputs[result.output]] = symbols.hint(value.type.bytes());
    // The model's inputs are exact in their own types, and its outputs are rounded anyway.
    const int source = exposed->outputs[result.output];
    const bool is_inner = makers[result.output] >= 0 && std::ranges::count(model.outputs, source) == 0;
    if (is_half(value.type.dtype) && value.type.kind == ValueKind::Tensor && is_inner) {
      measures.widened_from[source] = value.type.dtype;
      measures.bytes[source] *= 2;
    }
    for (; next <= value.producer; ++next) {
      const Node& node = graph.nodes[next];
      if (node.as<Reshape>() || node.body) continue;
      const double us = hal::kernel_cost(profile, Side::Host, jumar::bind(kernel_of(graph, node), symbols.hints())).us;
      const bool fuses =
          node.as<Unary>() || node.as<Binary>() || node.as<Select>() || node.as<Cast>() || node.as<View>();
      measures.elapsed[makers[result.output] + 1] += fuses ? kFusedShare * us : us;
    }
  }
  std::partial_sum(measures.elapsed.begin(), measures.elapsed.end(), measures.elapsed.begin());
  return measures;
}

/// The places to try a cut: both ends of the model, and in each stretch between them the one that fewest bytes cross.
std::vector<int> choose_places(const std::vector<double>& traffic, int end) {
  std::vector<int> places = {0};
  const int stretch = end / kMaxPlaces + 1;
  for (int first = 1; first < end; first += stretch) {
    const auto begin = traffic.begin() + first;
    places.push_back(
        static_cast<int>(std::min_element(begin, begin + std::min(stretch, end - first)) - traffic.begin()));
  }
  places.push_back(end);
  return places;
}

using Table = std::vector<std::vector<double>>;

/// For each two places, the bytes of the weights that the nodes between them read.
Table weights_between(const SourceGraph& model, const Lifetimes& lifetimes, const std::vector<int>& places) {
  std::vector<double> weight(model.values.size());
  std::vector<double> own(model.nodes.size());
  for (size_t value = 0; value < weight.size(); ++value) {
    if (model.values[value].constant) weight[value] = bytes_of(*model.values[value].constant);
  }
  for (int index = 0; index < lifetimes.end(); ++index) {
    own[index] = body_bytes(model.nodes[index]);
    if (!lifetimes.is_constant_node(index)) continue;
    double largest = 0;
    for_each_read(model.nodes[index], [&](int value) { largest = std::max(largest, weight[value]); });
    for_each_write(model.nodes[index], [&](int value) { weight[value] = largest; });
  }
  Table table(places.size(), std::vector<double>(places.size()));
  std::vector<size_t> counted_from(weight.size(), places.size());
  for (size_t from = 0; from < places.size(); ++from) {
    for (size_t to = from + 1; to < places.size(); ++to) {
      double bytes = table[from][to - 1];
      for (int index = places[to - 1]; index < places[to]; ++index) {
        if (lifetimes.is_constant_node(index)) continue;
        bytes += own[index];
        for_each_read(model.nodes[index], [&](int value) {
          if (counted_from[value] == from) return;
          counted_from[value] = from;
          bytes += weight[value];
        });
      }
      table[from][to] = bytes;
    }
  }
  return table;
}

/// Divides `places` places among `stages` stages so that the highest `cost(stage, from, to)` is as low as possible.
/// Returns where each stage starts, then the last place. The result is empty if every division costs kNever.
std::vector<int> least_worst(int stages, int places, const std::function<double(int, int, int)>& cost) {
  Table worst(stages + 1, std::vector(places, kNever));
  std::vector<std::vector<int>> start(stages + 1, std::vector<int>(places));
  worst[0][0] = 0;
  for (int stage = 0; stage < stages; ++stage) {
    for (int to = 1; to < places; ++to) {
      for (int from = 0; from < to; ++from) {
        const double candidate = std::max(worst[stage][from], cost(stage, from, to));
        if (candidate >= worst[stage + 1][to]) continue;
        worst[stage + 1][to] = candidate;
        start[stage + 1][to] = from;
      }
    }
  }
  if (worst[stages][places - 1] == kNever) return {};
  std::vector<int> bounds(stages + 1, places - 1);
  for (int stage = stages; stage > 0; --stage) bounds[stage - 1] = start[stage][bounds[stage]];
  return bounds;
}

}  // namespace

uint64_t weight_bytes(const SourceGraph& graph) {
  std::unordered_set<Digest, DigestHash> counted;
  uint64_t bytes = 0;
  for (const frontend::SourceValue& value : graph.values) {
    if (value.constant && counted.insert(value.constant->key()).second) bytes += bytes_of(*value.constant);
  }
  for (const SourceNode& node : graph.nodes) bytes += body_bytes(node);
  return bytes;
}

std::vector<SourcePtr> balance_stages(const Region& region, std::span<const Value> example,
                                      std::span<const uint64_t> memories, const hal::Profile& profile) {
  const SourceGraph& model = *region.graph;
  const Measures measures = measure(model, example, profile);
  const Lifetimes lifetimes(model, measures.is_constant);
  const std::vector<double> traffic = lifetimes.traffic(measures.bytes);
  const std::vector<int> places = choose_places(traffic, lifetimes.end());
  const Table weights = weights_between(model, lifetimes, places);
  const int count = static_cast<int>(places.size());
  const int stages = std::min(static_cast<int>(memories.size()), count - 1);

  const double working = kWorkingMargin * std::ranges::max(traffic);
  std::vector<int> bounds = least_worst(stages, count, [&](int stage, int from, int to) {
    if (weights[from][to] + working > memories[stage]) return kNever;
    return measures.elapsed[places[to]] - measures.elapsed[places[from]] +
           (traffic[places[from]] + traffic[places[to]]) / kLinkBytesPerUs;
  });
  // Where the margin does not fit, leave as much room as there is.
  if (bounds.empty()) {
    bounds = least_worst(stages, count, [&](int stage, int from, int to) {
      return weights[from][to] > memories[stage] ? kNever : weights[from][to] / memories[stage];
    });
  }
  if (bounds.empty()) {
    fail(ErrorCode::ResourceExhausted, "its {} bytes of weights cannot be cut to fit {} devices with {} bytes in all",
         weight_bytes(model), memories.size(), std::reduce(memories.begin(), memories.end()));
  }
  const auto widened_from = [&](const std::vector<int>& values) {
    std::vector<DType> types;
    for (const int value : values) types.push_back(measures.widened_from[value]);
    return types;
  };
  std::vector<SourcePtr> result;
  std::vector<int> inputs = model.inputs;
  for (int stage = 0; stage < stages; ++stage) {
    const int from = places[bounds[stage]];
    const int to = places[bounds[stage + 1]];
    std::vector<int> outputs = stage + 1 == stages ? model.outputs : lifetimes.crossing(from, inputs, to);
    result.push_back(
        with_unrounded_edges(lifetimes.stage(from, to, inputs, outputs), widened_from(inputs), widened_from(outputs)));
    inputs = std::move(outputs);
  }
  return result;
}

}  // namespace jumar
