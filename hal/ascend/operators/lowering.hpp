#pragma once

#include <span>
#include <type_traits>

#include "hal/ascend/operators/acl_program.hpp"

namespace jumar::hal::ascend {

/// cubeMathType KEEP_DTYPE: precision is never lowered here.
constexpr int8_t kKeepType = 0;

constexpr size_t kMaxMatmulRank = 6;

AclTensor dense(int operand, DType dtype, Dims shape, Format format = Format::ND);
/// The elements of a dense tensor, in another shape.
AclTensor reshaped(const AclTensor& tensor, Dims shape);
/// The elements of a dense tensor, with all its axes but the last as one.
AclTensor as_matrix(const AclTensor& tensor);
/// The part of `whole` that starts at the index `start` and has `shape`. Indices that `start` lacks are 0.
AclTensor window_of(AclTensor whole, const Dims& start, Dims shape);
/// The part of `whole` that has `count` indices from `first` along `axis`.
AclTensor slice_of(AclTensor whole, size_t axis, int64_t first, int64_t count);
inline bool is_empty(const AclTensor& tensor) { return element_count(tensor.shape) == 0; }
/// A scalar argument for a call on tensors of the type of `like`.
AclScalar scalar(const AclTensor& like, double value);
inline AclScalar integer(int64_t value) { return {DType::I64, static_cast<double>(value)}; }

/// Bytes of one of a program's operands, from `offset` on.
struct Place {
  int operand = -1;
  int64_t offset = 0;
};

/// Builds one kernel's program.
class Lowering {
 public:
  Lowering(AclProgram& program, Features features) : program_(program), features_(features) {}

  bool is_310() const { return features_.is_310; }
  bool may_fuse() const { return features_.fused_operators; }

  const Kernel& kernel() const { return program_.kernel; }
  size_t inputs() const { return program_.kernel.inputs.size(); }
  AclTensor in(int index) const;
  AclTensor out(int index = 0) const;
  AclTensor temporary(DType dtype, Dims shape, Format format = Format::ND);
  AclTensor temporary_like(const AclTensor& tensor) { return temporary(tensor.dtype, tensor.shape); }

  /// Appends a call. The arguments' C++ types give its C signature: numbers pass as they are, the rest as descriptors.
  template <class... Arguments>
  void call(const char* name, Arguments... arguments) {
    program_.calls.push_back(
        {std::string("aclnn") + name, {AclArgument(std::move(arguments))...}, &invoke<Arguments...>});
  }

  /// The program of another kernel that does a part of this one's work, for include().
  AclProgram lower_part(const Kernel& kernel) const { return lower_to_aclnn(kernel, features_); }
  /// A place for each of a part's temporaries.
  std::vector<Place> temporaries_for(const AclProgram& part);
  /// Appends the calls of `part`, with its inputs and outputs at `operands`.
  void include(const AclProgram& part, std::vector<Place> operands, std::span<const Place> temporaries);

  void flag_bad_index(const AclTensor& flag) { program_.bad_index_flag = flag.operand; }
  /// Refuses the kernel unless `condition` holds, and returns it.
  bool require(bool condition, const char* what_is_missing);

 private:
  template <class T>
  using Passed = std::conditional_t<std::is_arithmetic_v<T>, T, void*>;

  template <class T>
  static Passed<T> pass(const AclArgument& argument, void* handle) {
    if constexpr (std::is_arithmetic_v<T>) {
      return std::get<T>(argument);
    } else {
      return handle;
    }
  }

  template <class... Arguments>
  static int invoke(void* function, const AclCall& call, void* const* handles, uint64_t* workspace, void** executor) {
    const auto typed = reinterpret_cast<int (*)(Passed<Arguments>..., uint64_t*, void**)>(function);
    return [&]<size_t... kIndex>(std::index_sequence<kIndex...>) {
      return typed(pass<Arguments>(call.arguments[kIndex], handles[kIndex])..., workspace, executor);
    }(std::index_sequence_for<Arguments...>());
  }

  int64_t bytes_of(int operand) const;

  AclProgram& program_;
  Features features_;
};

// One function for each primitive or composite that has calls. lower_to_aclnn() finds them by overloading.

// elementwise.cpp
void lower(Lowering& to, const Unary& unary);
void lower(Lowering& to, const Binary& binary);
void lower(Lowering& to, const Select& select);
void lower(Lowering& to, const Iota& iota);

// casts.cpp
void lower(Lowering& to, const Cast& cast);
/// Writes `x` to `y` in the type of `y`. Neither type is narrower than a byte.
void convert(Lowering& to, const AclTensor& x, const AclTensor& y);
/// `x` itself if it has the type already, or else a temporary copy.
AclTensor converted(Lowering& to, const AclTensor& x, DType dtype);

// movement.cpp
void lower(Lowering& to, const Reshape& reshape);
void lower(Lowering& to, const View& view);
void lower(Lowering& to, const Pad& pad);
void lower(Lowering& to, const Concat& concat);

// indexing.cpp
void lower(Lowering& to, const Gather& gather);
void lower(Lowering& to, const Scatter& scatter);
void lower(Lowering& to, const HostCall& call);
void wrap_index(Lowering& to, const AclTensor& given, const AclTensor& size, const AclTensor& y);

// reductions.cpp
void lower(Lowering& to, const Reduce& reduce);
void lower(Lowering& to, const Cumulative& running);
void lower(Lowering& to, const TopK& top);
void lower(Lowering& to, const Softmax& softmax);
void lower(Lowering& to, const Normalize& normalize);

// attention.cpp
/// The arguments of CANN's fused attention. Tensors are [batch, heads, rows, columns].
struct FusedAttention {
  AclTensor queries;
  AclTensor keys;
  AclTensor values;
  AclTensor result;
  int64_t key_heads = 1;
  double scale = 1;
  AclTensor bias;    // added to the scaled scores; its batch may be 1
  AclTensor hidden;  // Bool [1, 1, queries, keys]: the scores that take no part
  /// With these, the keys and values are [blocks, heads, kPageTokens, columns], and each item lists its own blocks.
  AclTensor block_table;
  KeyCounts key_counts;
};
/// Whether the fused call takes these, with `group` query heads for each key head.
bool fused_attention_takes(const Lowering& to, DType dtype, int64_t head_size, int64_t key_heads, int64_t group);
void call_fused_attention(Lowering& to, const FusedAttention& call);
void lower(Lowering& to, const Attention& attention);

// paged_attention.cpp
void lower(Lowering& to, const PagedAttention& attention);

// windows.cpp. `bias` has one element per channel.
void lower_convolution(Lowering& to, const Conv& conv, const AclTensor& weights, const AclTensor& bias);
void lower(Lowering& to, const Conv& conv);
void lower(Lowering& to, const Pool& pool);

// layer.cpp
void lower(Lowering& to, const MatMul& matmul);
void lower(Lowering& to, const Layer& layer);

// quantized.cpp. `bias` has one int32 per column.
void lower_integer_matmul(Lowering& to, const AclTensor& bias = {});
/// `levels` as CANN takes them. The kernel is refused if 4-bit ones do not fill whole words along their last axis.
AclTensor packed_levels(Lowering& to, const AclTensor& levels);
void lower(Lowering& to, const PackedMatMul& matmul);
void lower(Lowering& to, const Quantize& quantize);

// experts.cpp
void lower(Lowering& to, const ExpertMatMul& matmul);

// fused.cpp
void lower(Lowering& to, const GroupNormalize& normalize);
void lower(Lowering& to, const Bilinear& bilinear);
void lower(Lowering& to, const Activate& activate);
void lower(Lowering& to, const SwiGlu& swiglu);
void lower(Lowering& to, const AddNormalize& fused);
void lower(Lowering& to, const Rotary& rotary);

// hal/ascend/codegen/single_calls.cpp
void lower(Lowering& to, const Fused& fused);

// loop.cpp
void lower(Lowering& to, const Loop& loop);

}  // namespace jumar::hal::ascend
