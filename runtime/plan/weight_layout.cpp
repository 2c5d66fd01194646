#include "runtime/plan/weight_layout.hpp"

#include <algorithm>

#include "hal/device/weight_tiling.hpp"
#include "messages/plan/archive.hpp"
#include "messages/plan/tiled_weights.hpp"
#include "runtime/plan/place/support.hpp"

namespace jumar {
namespace {

constexpr size_t kWeights = 1;

/// A product as a Layer. It is empty for any other node.
std::optional<Layer> as_layer(const Node& node) {
  if (const Layer* layer = node.as<Layer>()) return *layer;
  if (node.inputs.size() != 2) return std::nullopt;
  if (node.as<MatMul>()) return Layer{MatMul()};
  if (const Conv* conv = node.as<Conv>()) return Layer{*conv};
  return std::nullopt;
}

/// Whether the node reads `value` only as a product's weights, and the device both wants and takes them tiled.
bool takes_tiled(const PlacedGraph& placed, int index, ValueId value, const Planning& planning) {
  const int matrix = planning.engines.with_role(hal::EngineRole::Matrix);
  if (index == kGraphOutput || placed.engine_of[index] != matrix) return false;
  const Node& node = placed.graph.nodes[index];
  const std::optional<Layer> layer = as_layer(node);
  if (!layer || node.inputs[kWeights] != value || std::ranges::count(node.inputs, value) > 1) return false;

  Kernel kernel = kernel_of(placed.graph, node);
  kernel.op = *layer;
  const hal::WeightTiling& device = *hal::weight_tiling_of(planning.engines.profile());
  if (!device.wants_tiled_weights(jumar::bind(kernel, planning.hints()))) return false;
  Shape& shape = kernel.inputs[kWeights].shape;
  shape = shape_of(tiled_shape(evaluate(shape)));
  return SupportCheck(std::move(kernel), planning.engines, planning.hints()).refusal(matrix, planning.answers).empty();
}

GraphValue tiled(const GraphValue& plain, ConstantStore& constants) {
  const Dims plain_shape = evaluate(plain.type.shape);
  const Dims shape = tiled_shape(plain_shape);
  const Digest layout = combine(digest_text("tiled"), digest_bytes(std::as_bytes(std::span(plain_shape))));
  const auto recipe = [source = plain.constant, plain_shape] {
    return tile_weights(source->take().reshaped(plain_shape));
  };
  const ConstantPtr constant =
      Constant::derived(combine(plain.constant->key(), layout), plain.type.dtype, shape, recipe);
  return {.type = {plain.type.dtype, shape_of(shape)}, .constant = constants.intern(constant)};
}

}  // namespace

PlacedGraph lay_out_weights(PlacedGraph placed, const Planning& planning) {
  if (hal::weight_tiling_of(planning.engines.profile()) == nullptr) return placed;
  Graph& graph = placed.graph;
  const std::vector<std::vector<int>> consumers = consumers_of(graph);
  for (ValueId value = 0; value < graph.values.size(); ++value) {
    const std::vector<int>& readers = consumers[value];
    if (!graph.values[value].constant || readers.empty()) continue;
    // If one reader needs them plain, they all get them so. Otherwise the weights would be in memory twice.
    if (!std::ranges::all_of(readers, [&](int node) { return takes_tiled(placed, node, value, planning); })) continue;
    graph.values[value] = tiled(graph.values[value], planning.context.constants);
    for (const int node : readers) graph.nodes[node].op = *as_layer(graph.nodes[node]);
  }
  return placed;
}

}  // namespace jumar
