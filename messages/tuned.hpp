#pragma once

#include <limits>
#include <variant>

#include "messages/op.hpp"

// The host's matrix kernels. Activations are channels-last, [N, spatial..., C], and F32 unless a kernel says otherwise.

namespace jumar {

/// What is multiplied. Floats are summed in F32 and integers in I32.
enum class Arithmetic : uint8_t { F32, BF16, Int8 };

/// Packed weights are 32-bit words, each of `per_word` neighbours along the depth, in panels of this many columns.
constexpr int64_t kPanelColumns = 16;
constexpr int64_t per_word(Arithmetic arithmetic) { return int64_t{1} << static_cast<int>(arithmetic); }

/// A function of x, times x if `gated`. Identity stands for x * scale + shift, clamped to [low, high].
struct Activation {
  enum class Function : uint8_t { Identity, Leaky, Sigmoid, Tanh, Gelu, GeluTanh };
  Function function = Function::Identity;
  float scale = 1;
  float shift = 0;
  float slope = 0;  // of Leaky, below zero
  float low = -std::numeric_limits<float>::infinity();
  float high = std::numeric_limits<float>::infinity();
  bool gated = false;

  bool operator==(const Activation&) const = default;
};

/// What is done to sums while they are in cache, in this order. Each flag brings one more input, after the kernel's
/// own.
struct Tail {
  bool scale = false;     // [columns]; it turns integer sums into F32
  bool bias = false;      // [columns]
  bool residual = false;  // of the output's size
  Activation activation;
};

/// A transposed, sliced or broadcast operand, read in place. Both fields count elements.
struct Strided {
  Size offset;
  Shape strides;
};

/// (w...), with their columns side by side -> U32 [groups, panels, taps * words, kPanelColumns].
/// The layout serves every size, algorithm and SIMD width. Every w but the last fills whole panels.
/// Int8 weights are stored signed, and each panel ends with one more row: its columns' sums.
struct PackWeights {
  Arithmetic arithmetic = Arithmetic::F32;
  int64_t groups = 1;
  bool depth_first = false;  // each w is a matmul's [depth, columns], not a convolution's [columns, depth, taps...]
};

/// (x, packed weights, zero points if Int8: x's of rank 0 and the weights' [columns], tail...).
/// With no `kernel` axes it is a matmul over x's last axis.
struct PackedConv {
  Arithmetic arithmetic = Arithmetic::F32;
  Dims kernel;
  Window window;
  int64_t groups = 1;
  Tail tail;
};

/// (x, w[taps, C], tail...), over two spatial axes.
struct DepthwiseConv {
  Dims kernel;
  Window window;
  Tail tail;
};

/// (x), over two spatial axes.
struct ChannelsLastPool {
  Pool pool;
};

/// (a, b) -> [..., M, N], where b is not one constant matrix. a is dense along its last axis.
struct StridedMatMul {
  Size depth;
  Strided a;  // over [..., M, depth]
  Strided b;  // over [..., depth, N]
};

/// (q, k, v, mask if given), a few rows of scores at a time. q, the mask and the output are dense along
/// their last axis.
struct StridedAttention {
  Attention attention;
  Arithmetic arithmetic = Arithmetic::F32;
  Shape shape;  // of the result, [..., L, E]
  Size keys;    // S
  Size depth;   // D
  Strided q;
  Strided k;
  Strided v;
  Strided mask;
  Strided output;
};

struct TunedKernel {
  std::variant<PackWeights, PackedConv, DepthwiseConv, ChannelsLastPool, StridedMatMul, StridedAttention> work;
};

/// Such as "Conv3x3+Add+Relu" or "MatMul int8".
std::string name_of(const TunedKernel& kernel);

}  // namespace jumar
