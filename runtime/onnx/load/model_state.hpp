#pragma once

#include <jumar/model.hpp>

#include "messages/plan/host_function.hpp"
#include "runtime/onnx/load/source.hpp"

namespace jumar {

struct Model::State {
  std::shared_ptr<const frontend::SourceGraph> graph;  // its inputs and outputs are in the order of those below
  std::vector<ValueInfo> inputs;
  std::vector<ValueInfo> outputs;
  std::vector<std::string> symbols;
  ModelMetadata metadata;
  std::vector<std::shared_ptr<const HostFunction>> host_functions;  // of LoadOptions::operators
};

}  // namespace jumar
