#pragma once

#include "runtime/ir/builder.hpp"
#include "runtime/onnx/load/source.hpp"

// What the tracer and the ONNX operators ask of each other.

namespace jumar::frontend {

/// Gives a lowering the contents of its node's inputs, such as a Reshape's shape. Where contents depend on data, these
/// throw something that the tracer catches: the node moves to the next slice, and is lowered again there.
class Contents {
 public:
  virtual ~Contents() = default;
  /// The elements of a small integer or Bool tensor, as expressions. One plan then serves all their values.
  virtual std::vector<Size> sizes(Var x) = 0;
  /// The elements of a tensor of any type. A guard pins them, so other values compile again.
  virtual Tensor tensor(Var x) = 0;
};

/// Where a node's work is a graph (an ONNX function), the tracer inlines it: its inputs and outputs match the node's by
/// position, and an absent input stays absent.
using Lowered = std::variant<std::vector<Var>, std::shared_ptr<const SourceGraph>>;

/// Lowers any node but If, Loop and Scan. An absent input is a null Var, and every other tensor is `sized`.
/// The result may stop before, or hold null Vars for, the outputs that the node omits.
/// The tracer adds the node's name and its inputs' shapes to any Error.
Lowered lower(const SourceNode& node, std::span<const Var> inputs, Builder& builder, Contents& contents);

}  // namespace jumar::frontend
