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
  /// Starts on a node. If it reads only inputs and constants, no cut would reveal more, so nothing is refused.
  void begin_node(std::span<const Var> inputs);

  std::vector<Size> sizes(Var x) override;
  Tensor tensor(Var x) override;

  /// `x` as one Sizes primitive or a constant, if its node did only arithmetic on sizes; otherwise `x`.
  Var collapse(Var x);

 private:
  /// A float is followed as long as it is exactly `numerators[i] / denominator`, or the rounding of one such division.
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
  Known of_input(Var x, const Input& input);
  Known of_node(Var x, int depth);
  Known within_type(Known elements, DType dtype);

  Builder& builder_;
  std::unordered_map<ValueId, Input> inputs_;
  std::unordered_map<ValueId, Capture> captures_;
  std::unordered_map<ValueId, Known> known_;
  bool last_resort_ = false;
  bool reads_only_sizes_ = false;
};

}  // namespace jumar
