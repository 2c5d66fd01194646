#pragma once

#include "runtime/onnx/context.hpp"

namespace jumar::frontend {

/// The outputs of a standard operator of the newest opset, as a step in lowering `node`. Inputs may be null.
std::vector<Var> apply_all(Context& node, const std::string& op_type, const std::vector<Var>& inputs, size_t outputs,
                           Attributes attributes = {});
Var apply(Context& node, const std::string& op_type, const std::vector<Var>& inputs, Attributes attributes = {});

}  // namespace jumar::frontend
