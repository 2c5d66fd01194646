#pragma once

#include <string_view>

#include "tests/hal/ascend/standin/operators.hpp"

// What CANN's source says about each operator, apart from its arithmetic. `name` lacks the prefix "aclnn".

namespace standin {

/// Refuses a tensor whose type is not in the operator's list.
void expect_listed_types(std::string_view name, const Tensors& tensors);
/// The code with which the first phase reports a missing kernel. It is 0 where only the second phase does.
int code_for_missing_kernel(std::string_view name, const Tensors& tensors);

}  // namespace standin
