#include "runtime/plan/memory/alias.hpp"

#include "hal/device/layout.hpp"

namespace jumar {
namespace {

bool has_whole_bytes(const Type& type) { return !type.boxed() && bits_of(type.dtype) % 8 == 0; }

bool may_start_at(const Size& offset, bool aligned) { return !aligned || offset.divided_exactly(hal::kAlignment); }

}  // namespace

std::optional<Size> alias_offset(const Graph& graph, const Node& node, bool aligned) {
  const auto* view = node.as<View>();
  if (!view && !node.as<Reshape>()) return std::nullopt;
  const Type& input = graph.type(node.inputs[0]);
  const Type& output = graph.type(node.outputs[0]);
  if (!view) return input.boxed() || output.boxed() ? std::nullopt : std::optional(Size(0));
  if (!has_whole_bytes(input)) return std::nullopt;

  const Shape from = strides_of(input.shape);
  const Shape to = strides_of(output.shape);
  for (int axis = 0; axis < output.rank(); ++axis) {
    if (output.shape[axis] == 1) continue;
    if (view->source[axis] < 0 || from[view->source[axis]] * view->step[axis] != to[axis]) return std::nullopt;
  }
  Size offset;
  for (int axis = 0; axis < input.rank(); ++axis) offset += view->start[axis] * from[axis];
  offset *= bits_of(input.dtype) / 8;
  return may_start_at(offset, aligned) ? std::optional(offset) : std::nullopt;
}

std::optional<std::vector<Size>> concat_offsets(const Graph& graph, const Node& node, bool aligned) {
  const auto* concat = node.as<Concat>();
  if (!concat) return std::nullopt;
  const Type& output = graph.type(node.outputs[0]);
  if (!has_whole_bytes(output) || product(std::span(output.shape).first(concat->axis)) != 1) return std::nullopt;
  std::vector<Size> offsets;
  Size end;
  for (const ValueId part : node.inputs) {
    if (!may_start_at(end, aligned)) return std::nullopt;
    offsets.push_back(end);
    end += graph.type(part).bytes();
  }
  return offsets;
}

}  // namespace jumar
