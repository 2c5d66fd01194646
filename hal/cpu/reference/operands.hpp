#pragma once

#include <algorithm>
#include <functional>

#include "hal/cpu/kernel.hpp"
#include "messages/values/fail.hpp"

namespace jumar::hal::cpu {

const Attribute* find_attribute(const Kernel& kernel, std::string_view name);

/// An attribute of a HostCall, which its lowering always sets.
template <class T>
const T& attribute_of(const Kernel& kernel, std::string_view name) {
  const T* value = std::get_if<T>(find_attribute(kernel, name));
  JUMAR_ASSERT(value != nullptr);
  return *value;
}

/// One run's operands as tensors, boxed or not, for kernels that value brevity over the last nanosecond.
class Operands {
 public:
  Operands(const Kernel& kernel, const Call& call) : kernel_(kernel), call_(call) {}

  size_t input_count() const { return kernel_.inputs.size(); }
  size_t output_count() const { return kernel_.outputs.size(); }
  /// It may point into the arena, so it must not outlive the run.
  Tensor input(size_t index) const;
  const Value& boxed_input(size_t index) const;
  const Type& input_type(size_t index) const { return kernel_.inputs[index]; }
  const Type& output_type(size_t index) const { return kernel_.outputs[index]; }
  /// The memory of an output that is not boxed.
  Tensor output(size_t index) const;
  /// Stores `value` in a box. Otherwise copies it, converted, unless it already is the output's memory.
  void set_output(size_t index, Value value) const;
  /// Where to compute an output in `dtype` before set_output: its own memory, if that has the type.
  Tensor staging(size_t index, DType dtype) const;

  template <class T>
  const T& attribute(std::string_view name) const {
    return attribute_of<T>(kernel_, name);
  }
  int64_t integer(std::string_view name) const { return attribute<int64_t>(name); }

  /// Calls `body(begin, end)` on parts of [0, count), in parallel if that pays. `cost` is one item's, in operations.
  void for_ranges(int64_t count, double cost, const std::function<void(int64_t, int64_t)>& body) const;
  /// Throws Cancelled if the request has been stopped. for_ranges polls between its parts, so a body needs to poll
  /// only where one item may be long.
  void poll() const { call_.poll(); }

 private:
  const Kernel& kernel_;
  const Call& call_;
};

using KernelBody = std::function<void(const Operands&)>;

CpuKernelPtr make_kernel(const Kernel& kernel, KernelBody body);

}  // namespace jumar::hal::cpu
