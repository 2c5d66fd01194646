#pragma once

#include <unordered_map>

#include "runtime/onnx/lower.hpp"
#include "runtime/slice/slice.hpp"

namespace jumar {

/// Thrown where a lowering needs contents that only running the slice can give.
struct NeedsData {};

/// Works out the contents of values on demand, so that only what decides a shape becomes a symbol or a guard.
class SliceContents final : public frontend::Contents {
 public:
  explicit SliceContents(Builder& builder) : builder_(builder) {}

  /// `x` is a slice's input, which holds `tensor` in this request. What is read of it is noted in `signature`.
  void add_input(Var x, const Tensor& tensor, Signature::Input& signature);
  /// `x` stands in a loop's body for `outer`.
  void add_capture(Var x, Var outer, SliceContents& outer_contents);
  /// Call this before lowering a node. If the node reads only inputs and constants, ending the slice would reveal no
  /// more about them, so their contents are computed here and NeedsData is never thrown.
  void begin_node(std::span<const Var> inputs);

  std::vector<Size> sizes(Var x) override;
  Tensor tensor(Var x) override;

  /// `x` as one Sizes primitive or a constant, if its node did only arithmetic on sizes; otherwise `x`.
  Var collapse(Var x);

 private:
  /// A tensor's elements as size expressions. A float has them while it is exactly `numerators[i] / denominator`, or
  /// the rounded result of one such division.
  struct Elements {
    std::vector<Size> numerators;
    Size denominator = 1;
  };
  using Known = std::optional<Elements>;
  struct Input {
    const Tensor* tensor;
    Signature::Input* signature;
  };
  struct Capture {
    Var outer;
    SliceContents* contents;
  };

  Known known(Var x, int depth);
  static Known of_constant(const Tensor& tensor);
  Known of_input(Var x, const Input& input);
  Known of_node(Var x, int depth);
  /// `elements`, if they stay within the range in which `dtype` holds them exactly.
  Known within_type(Known elements, DType dtype);

  Builder& builder_;
  std::unordered_map<ValueId, Input> inputs_;
  std::unordered_map<ValueId, Capture> captures_;
  std::unordered_map<ValueId, Known> known_;
  bool reads_only_given_values_ = false;
  bool reads_only_sizes_ = false;
};

}  // namespace jumar
