#include "runtime/slice/appends.hpp"

#include "runtime/ir/ops.hpp"
#include "runtime/onnx/registry.hpp"
#include "runtime/slice/reads.hpp"

namespace jumar {
namespace {

Shape without_length(Var x, int64_t axis) {
  Shape shape = x.shape();
  shape[ops::normalize_axis(axis, x.rank())] = 0;
  return shape;
}

}  // namespace

std::vector<std::optional<int64_t>> appended_axes(const frontend::SourceGraph& body, size_t first_input,
                                                  size_t first_output, size_t carried) {
  std::vector<int> reads(body.values.size());
  for (const frontend::SourceNode& node : body.nodes) for_each_read(node, [&](int value) { ++reads[value]; });
  for (const int output : body.outputs) ++reads[output];
  const std::vector<int> readers = last_reads(body);
  const auto& concat = frontend::builtin_operators().table().at("Concat");

  std::vector<std::optional<int64_t>> axes(carried);
  for (size_t i = 0; i < carried; ++i) {
    const int before = body.inputs[first_input + i];
    const int after = body.outputs[first_output + i];
    if (reads[before] != 1 || reads[after] != 1 || readers[before] == std::ssize(body.nodes)) continue;
    const frontend::SourceNode& node = body.nodes[readers[before]];
    if (node.op->definition != concat || node.inputs[0] != before || node.outputs != std::vector{after}) continue;
    const auto axis = node.op->attributes.find("axis");
    if (axis != node.op->attributes.end() && std::holds_alternative<int64_t>(axis->second)) {
      axes[i] = std::get<int64_t>(axis->second);
    }
  }
  return axes;
}

Var emptied(Builder& body, Var first, int64_t axis) {
  return ops::full(body, first.dtype(), without_length(first, axis), 0);
}

bool continues(Var first, Var piece, int64_t axis) {
  // Stacked rows start on whole bytes.
  return first.dtype() == piece.dtype() && bits_of(first.dtype()) >= 8 && first.rank() == piece.rank() &&
         without_length(first, axis) == without_length(piece, axis);
}

Var with_pieces(Var first, Var pieces, int64_t axis) {
  axis = ops::normalize_axis(axis, first.rank());
  Shape shape = first.shape();
  shape[axis] = pieces.dim(0) * pieces.dim(axis + 1);
  return ops::concat({first, ops::reshape(ops::move_axis(pieces, 0, axis), shape)}, axis);
}

}  // namespace jumar
