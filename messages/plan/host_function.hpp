#pragma once

#include <functional>
#include <span>
#include <string>

#include <jumar/tensor.hpp>

namespace jumar {

/// A user's kernel, as HostCall::custom. It cannot be stored: a digest covers `identity`, and a stored plan finds the
/// function again by it.
struct HostFunction {
  std::string identity;  // domain, operator and version
  /// An output that is not boxed arrives as a tensor over the plan's memory; the function assigns the boxed ones.
  /// It may run on several threads at once, and throws only jumar::Error.
  std::function<void(std::span<const Tensor> inputs, const Attributes& attributes, std::span<Tensor> outputs)> run;
};

}  // namespace jumar
