#pragma once

#include "runtime/onnx/context.hpp"

// The weights of one layer of a mixture of experts, in the layouts that the host's matrix kernels take.

namespace jumar::frontend {

/// Each expert has a matrix [columns, depth].
struct ExpertShape {
  int64_t experts = 0;
  int64_t columns = 0;
  int64_t depth = 0;
};

/// Weights that are (number - zero point) * scale.
struct ExpertQuantization {
  DType packed;
  Var scales;       // [experts, columns], or [experts, columns, blocks]
  Var zero_points;  // packed as the numbers are, along the last axis of the scales; null for the middle of the range
  bool may_round_input = false;  // to 8 bits
};

class ExpertWeights {
 public:
  static ExpertWeights of_floats(Context& node, Var weights, const ExpertShape& shape);
  /// The numbers stay as narrow as they are.
  static ExpertWeights of_integers(Context& node, Var numbers, const ExpertShape& shape,
                                   const ExpertQuantization& quantization);

  /// Multiplies each token by the matrices of its `chosen` experts, which are I64 [tokens, k]. `x` is F32
  /// [tokens, 1 or k, depth], and the result F32 [tokens, k, columns].
  Var multiply(Var x, Var chosen) const;

 private:
  ExpertWeights(Var packed, const ExpertShape& shape, Attributes format)
      : packed_(packed), shape_(shape), format_(std::move(format)) {}

  Var packed_;
  ExpertShape shape_;  // its depth includes any padding
  Attributes format_;  // for the kernel in hal/cpu/host/experts.cpp
};

}  // namespace jumar::frontend
