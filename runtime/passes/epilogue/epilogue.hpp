#pragma once

#include "messages/plan/tuned.hpp"
#include "runtime/ir/pattern.hpp"

// A product's epilogue is the elementwise work that follows a matmul or a convolution: a scale, a bias, a residual, an
// activation and quantisation. This is the one place that finds it. Its three users each take the steps that they can
// absorb, in their own order:
//   epilogue/weights.cpp  folds constant scales and shifts into the weights, for every device;
//   tune/tails.cpp        moves the steps into the host's matrix kernels;
//   plan/layers.cpp       joins them with a product on an NPU.

namespace jumar {

class EpilogueFinder;

/// A product and the steps that have been taken after it. Each `take` function extends the epilogue by the next step if
/// that is of its kind, and otherwise changes nothing. A step is taken only if nothing else reads the values before and
/// inside it. To try several steps and be able to go back, work on a copy.
class Epilogue {
 public:
  /// The result of the last step, or of the product.
  Var end() const { return end_; }
  /// The indices of the nodes, in ascending order. The first is the product's.
  const std::vector<int>& nodes() const { return nodes_; }
  /// The ONNX nodes that those come from.
  std::vector<int> origins() const;

  /// Takes an `op` with an operand that has one element for each channel, or one in all. Returns the operand, or null.
  Var take_per_channel(BinaryOp op, const pattern::Pattern::Test& accepts = {});
  /// Takes the addition of a value of the same shape. Returns that value, or null.
  Var take_residual();
  bool take_cast_to(DType dtype);
  /// Takes any Unary that keeps the type.
  std::optional<UnaryOp> take_unary();
  /// Takes an activation that the host's kernels have, which may be several primitives.
  std::optional<Activation> take_activation();
  /// These two take a conversion between F32 and bytes that has one constant scale and zero point.
  std::optional<Quantizer> take_quantize();
  std::optional<Dequantizer> take_dequantize();

 private:
  friend class EpilogueFinder;
  Epilogue(const EpilogueFinder& finder, int product, int channel_axis);

  /// Takes the longest run of nodes that matches `step`, with `input` bound to the end.
  std::optional<pattern::Match> take(const pattern::Pattern& input, const pattern::Pattern& step,
                                     const pattern::Condition& condition = {});
  Var take_operand(BinaryOp op, const std::function<bool(Var x, Var operand)>& fits);
  bool can_absorb(Var x, Var result, const std::vector<Var>& computed) const;

  const EpilogueFinder* finder_;
  int channel_axis_;
  Var end_;
  Size channels_;
  std::vector<int> nodes_;
};

struct EpilogueRules {
  /// Whether a reshape may lie between two steps.
  bool through_reshapes = false;
  /// Whether a node may join the epilogue of a product. Both are indices of nodes. If it is empty, all may.
  std::function<bool(int product, int node)> may_join;
};

/// Finds epilogues in one graph, which must outlive it.
class EpilogueFinder {
 public:
  explicit EpilogueFinder(const Graph& graph, EpilogueRules rules = {});

  /// An epilogue with no steps yet. A negative `channel_axis` counts from the end of the product's result.
  Epilogue after(int product, int channel_axis) const { return {*this, product, channel_axis}; }
  /// Keeps the epilogue's nodes out of all later ones. The sum of two products can belong to only one of them.
  void claim(const Epilogue& epilogue);

  /// The nodes that read `value`, as in consumers_of.
  const std::vector<int>& readers(ValueId value) const { return readers_[value]; }

 private:
  friend class Epilogue;

  const Graph& graph_;
  EpilogueRules rules_;
  std::vector<std::vector<int>> readers_;
  std::vector<bool> claimed_;
};

struct DequantizedBytes {
  Var bytes;
  Dequantizer levels;
};
/// The bytes that the F32 value `x` was made from, if it was made with one constant scale and zero point.
std::optional<DequantizedBytes> as_dequantized(Var x);

}  // namespace jumar
