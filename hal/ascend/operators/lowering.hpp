#pragma once

#include <span>
#include <type_traits>

#include "hal/ascend/operators/acl_program.hpp"

namespace jumar::hal::ascend {

/// cubeMathType KEEP_DTYPE: precision is never lowered here.
constexpr int8_t kKeepType = 0;

AclTensor dense(int operand, DType dtype, Dims shape, Format format = Format::ND);

/// Bytes of one of a program's operands, from `offset` on.
struct Place {
  int operand = -1;
  int64_t offset = 0;
};

/// Builds one kernel's program.
class Lowering {
 public:
  explicit Lowering(AclProgram& program) : program_(program) {}

  const Kernel& kernel() const { return program_.kernel; }
  size_t inputs() const { return program_.kernel.inputs.size(); }
  AclTensor in(int index) const;
  AclTensor out() const;
  AclTensor temporary(DType dtype, Dims shape, Format format = Format::ND);

  /// Appends a call. The arguments' C++ types give its C signature: numbers pass as they are, the rest as descriptors.
  template <class... Arguments>
  void call(const char* name, Arguments... arguments) {
    program_.calls.push_back(
        {std::string("aclnn") + name, {AclArgument(std::move(arguments))...}, &invoke<Arguments...>});
  }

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
};

/// `bias` has one element per channel.
void lower(Lowering& to, const Conv& conv, const AclTensor& bias = {});
void lower(Lowering& to, const MatMul& matmul);
void lower(Lowering& to, const Pool& pool);
void lower(Lowering& to, const Layer& layer);
void lower(Lowering& to, const Loop& loop);

}  // namespace jumar::hal::ascend
