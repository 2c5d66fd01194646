#pragma once

#include "runtime/onnx/tensors.hpp"

namespace jumar::frontend {

/// `sources` says where the model itself lies; `options` adds to it.
Model load_model(const onnx::ModelProto& proto, DataSources sources, const LoadOptions& options);

}  // namespace jumar::frontend
