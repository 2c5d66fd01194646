#pragma once

#include "runtime/onnx/load/source.hpp"
#include "runtime/onnx/load/tensors.hpp"

namespace jumar::frontend {

ValueInfo info_of(const SourceValue& value);

/// `sources` says where the model itself lies; `options` adds to it.
Model load_model(onnx::ModelProto& proto, DataSources sources, const LoadOptions& options);

}  // namespace jumar::frontend
