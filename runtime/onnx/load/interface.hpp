#pragma once

#include "runtime/onnx/load/import.hpp"

// What a model declares to its callers, and what they may change about it as it loads.

namespace jumar::frontend {

using Declarations = google::protobuf::RepeatedPtrField<onnx::ValueInfoProto>;

/// Writes the caller's dimensions and initialisers into the main graph.
void apply_overrides(const LoadOptions& options, onnx::GraphProto& graph);

/// Fills ValueInfo::containers. Both lists are in the same order.
void describe_containers(const Declarations& declarations, std::vector<ValueInfo>& values);

}  // namespace jumar::frontend
