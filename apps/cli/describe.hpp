#pragma once

#include <string>

#include <jumar/tensor.hpp>

namespace jumar::cli {

/// Such as "float32[2,3]" or "sequence of 4".
std::string describe_type(const Value& value);
std::string describe_element(const Tensor& tensor, int64_t index);
/// A complex tensor as real numbers, with a last axis of two. Others stay as they are.
Tensor as_real(const Tensor& tensor);

}  // namespace jumar::cli
