#pragma once

#include <jumar/model.hpp>

#include "runtime/onnx/load/source.hpp"

// A graph travels between processes as an ONNX model, so that the loader's checks apply to it.

namespace jumar::frontend {

struct Exported {
  std::string bytes;
  /// Each once. In `bytes`, they are external data whose location is their key in hex.
  std::vector<ConstantPtr> weights;
};

/// Keeps the order of inputs and outputs, and their names and those of nodes. It reads no large constant.
Exported export_graph(const SourceGraph& graph);
/// Loads an export, with `weights` as they are. It reads no file.
Model import_graph(std::span<const std::byte> bytes, const std::vector<ConstantPtr>& weights,
                   const LoadOptions& options);
/// A model without metadata.
Model model_of(std::shared_ptr<const SourceGraph> graph);

}  // namespace jumar::frontend
