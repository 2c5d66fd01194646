#pragma once

#include <type_traits>

#include "hal/ascend/acl_program.hpp"

namespace jumar::hal::ascend {

/// cubeMathType KEEP_DTYPE: precision is never lowered here.
constexpr int8_t kKeepType = 0;

AclTensor dense(int operand, DType dtype, Dims shape, Format format = Format::ND);

/// Builds one kernel's program.
class Lowering {
 public:
  explicit Lowering(AclProgram& program) : program_(program) {}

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

  AclProgram& program_;
};

void lower(Lowering& to, const Conv& conv);
void lower(Lowering& to, const Pool& pool);

}  // namespace jumar::hal::ascend
