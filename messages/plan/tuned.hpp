#pragma once

#include <limits>
#include <optional>
#include <variant>

#include "messages/plan/op.hpp"

// The host's matrix kernels. Activations are channels-last, [N, spatial..., C], and F32 unless a kernel says otherwise.

namespace jumar {

/// What is multiplied. Floats are summed in F32 and integers in I32.
enum class Arithmetic : uint8_t { F32, BF16, Int8 };

/// Packed weights are 32-bit words, each of `per_word` neighbours along the depth, in panels of this many columns.
constexpr int64_t kPanelColumns = 16;
constexpr int64_t per_word(Arithmetic arithmetic) { return int64_t{1} << static_cast<int>(arithmetic); }

/// The rows of a panel: its weights, then a trailer.
///   F32:  the trailer is one row. It holds 1 for each column of a convolution that Winograd's algorithm must not
///         compute, and 0 for the others. Weights that are `stored` in 16 bits fill each row with two steps.
///   BF16: there is no trailer.
///   Int8: the weights are signed, and the trailer is a row of their sums.
struct PanelRows {
  int64_t weights = 0;
  int64_t all = 0;
};
PanelRows panel_rows(Arithmetic arithmetic, int64_t taps, int64_t depth, DType stored = DType::F32);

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

/// x -> round(x / step) + zero, clamped to [low, high]. The last three are values of a byte.
struct Quantizer {
  float step = 1;
  float zero = 0;
  float low = 0;
  float high = 0;
};

/// byte -> (byte - zero) * scale
struct Dequantizer {
  float zero = 0;
  float scale = 1;
  bool is_signed = false;
};

/// Quantises and dequantises, as a model does between two of its 8-bit operators.
struct RoundTrip {
  Quantizer down;
  Dequantizer up;
};

/// What is done to sums while they are in cache, in this order. Each flag brings one more input, after the kernel's
/// own. Float sums take only a bias, an F32 residual and an activation.
struct Tail {
  bool offset = false;  // I32 [columns]
  bool scale = false;   // [columns]; it turns integer sums into F32, which all that follows needs
  bool bias = false;    // [columns]
  std::optional<RoundTrip> round_trip;
  bool residual = false;                      // of the output's size
  std::optional<Dequantizer> residual_bytes;  // where the residual is not F32
  Activation activation;
  std::optional<Quantizer> quantizer;  // the output is bytes
};

/// A transposed, sliced or broadcast operand, read in place. Both fields count elements.
struct Strided {
  Size offset;
  Shape strides;
};

/// (w...), with their columns side by side -> U32 [groups, panels, PanelRows::all, kPanelColumns].
/// The layout serves every size, algorithm and SIMD width. Every w but the last fills whole panels.
struct PackWeights {
  Arithmetic arithmetic = Arithmetic::F32;
  int64_t groups = 1;
  bool depth_first = false;   // each w is a matmul's [depth, columns], not a convolution's [columns, depth, taps...]
  DType stored = DType::F32;  // for an F32 matmul, it may be a 16-bit type that holds every weight
};

/// Which rows of a result are computed, where they are the tokens of equally long sequences. A kernel that skips tokens
/// has one more input, I32 spans[sequences, 2]: each sequence's first token that matters, and the end of those.
enum class Tokens : uint8_t {
  All,
  InSpans,          // the other rows are not written
  InSpansElseZero,  // the other rows are zeros
};

/// (x, packed weights, zero points if Int8: x's of rank 0 and the weights' [columns], spans if any, tail...).
/// With no `kernel` axes it is a matmul over x's last axis.
struct PackedConv {
  Arithmetic arithmetic = Arithmetic::F32;
  Dims kernel;
  Window window;
  int64_t groups = 1;
  Tail tail;
  DType stored = DType::F32;    // as in PackWeights
  Tokens tokens = Tokens::All;  // only a matmul skips any
};

/// (x, F32 weights packed as one group, x's zero point if x is bytes, the expansion's inputs, tail...), over two
/// spatial axes. Bytes give I32 sums, from weights that are whole numbers.
struct DepthwiseConv {
  Dims kernel;
  Window window;
  int64_t group_width = 1;  // the channels that mix; a power of two up to kPanelColumns
  Tail tail;
  /// The tail of an F32 pointwise convolution that x goes through first, a line at a time. It has no residual.
  std::optional<Tail> expansion;
};

/// Weights of a few bits lie in strips of this many columns.
constexpr int64_t kBlockedColumns = 64;

/// (x, U32 [strips, blocks, words], tail...), a matmul over x's last axis. A block is rows of kBlockedColumns numbers:
/// scales, F32 shifts, and then words of unsigned levels along the depth. A weight is level * scale + shift.
/// The row of shifts is left out if the middle level stands for zero in every block.
struct BlockedMatMul {
  int64_t bits = 4;
  int64_t block_size = 32;
  bool rounds_input = false;      // each block of it, to signed bytes with a scale
  DType scale_type = DType::F32;  // or F16 or BF16
  Tail tail;
};

/// (x), over two spatial axes. A maximum may be of bytes.
struct ChannelsLastPool {
  Pool pool;
};

/// (a, b) -> [..., M, N], where b is not one constant matrix. a is dense along its last axis.
struct StridedMatMul {
  Size depth;
  Strided a;  // over [..., M, depth]
  Strided b;  // over [..., depth, N]
};

/// (q, k, v, mask if given, spans if given), a few rows of scores at a time. q, the mask and the output are dense
/// along their last axis. With spans, the first axis counts the sequences, and keys outside the spans are not read.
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
  Tokens queries = Tokens::All;
};

struct TunedKernel {
  std::variant<PackWeights, PackedConv, DepthwiseConv, BlockedMatMul, ChannelsLastPool, StridedMatMul, StridedAttention>
      work;
};

/// Such as "Conv3x3+Add+Relu" or "MatMul int8".
std::string name_of(const TunedKernel& kernel);

}  // namespace jumar
