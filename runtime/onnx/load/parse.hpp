#pragma once

#include <span>
#include <string_view>

#include <onnx/onnx_pb.h>

#include "runtime/onnx/load/data_file.hpp"

namespace jumar::frontend {

/// The `location` of external data that lies in the serialised model itself.
constexpr std::string_view kInsideModel = "/";

/// These parse a model but for its large `raw_data`, which becomes external data at kInsideModel. Weights are thus
/// copied once, straight into their tensors. A file named *.onnxtxt holds text.
void parse_model(const DataFile& file, onnx::ModelProto& model);
void parse_model(std::span<const std::byte> bytes, onnx::ModelProto& model);

/// ONNX's text syntax.
void parse_model(std::string_view text, onnx::ModelProto& model);

}  // namespace jumar::frontend
