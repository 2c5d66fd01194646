#pragma once

#include "runtime/onnx/load/tensors.hpp"

namespace jumar::frontend {

/// Where each of `graph`'s initialisers should be kept, judging by how its nodes read it.
std::vector<Residence> residences_of(const onnx::GraphProto& graph, bool defer_weights);

}  // namespace jumar::frontend
