#pragma once

#include <jumar/custom_operator.hpp>

#include "runtime/onnx/registry.hpp"

namespace jumar::frontend {

/// A lowering to a HostCall that runs `custom`.
std::shared_ptr<const OperatorDefinition> define_custom_operator(const std::string& name, const CustomOperator& custom);

}  // namespace jumar::frontend
