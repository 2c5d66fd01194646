#pragma once

#include <algorithm>
#include <cmath>
#include <string>

#include "hal/cpu/kernel.hpp"
#include "runtime/onnx/load/model_state.hpp"
#include "runtime/slice/slice.hpp"
#include "tests/support/basics.hpp"

namespace jumar::testing {

/// A model from the text of its graph.
inline Model graph_text(const std::string& graph, int opset = 21) {
  return Model::from_text("<ir_version: 10, opset_import: [\"\": " + std::to_string(opset) + "]>\n" + graph);
}

/// Floats in [-1, 1], with no two neighbours alike.
inline Tensor integers(const Dims& values) { return Tensor::of({static_cast<int64_t>(values.size())}, values); }

/// One region, traced for some inputs.
struct Traced {
  Traced(const Region& region, const std::vector<Value>& inputs) : slice(trace(region, inputs, context)) {}
  Traced(const Model& model, const std::vector<Value>& inputs)
      : Traced(root_region(model.state().graph, std::vector<bool>(inputs.size(), true)), inputs) {}

  bool serves(const std::vector<Value>& inputs, std::string* miss = nullptr) const {
    std::vector<int64_t> bound;
    return Signature{slice.inputs, symbols.guards(), symbols.names()}.match(inputs, bound, miss);
  }

  Symbols symbols;
  ConstantStore constants;
  PassContext context{symbols, constants, hal::cpu::run_once};
  TracedSlice slice;
};

/// The names of a graph's primitives in order, without reshapes.
inline std::string primitives(const Graph& graph) {
  std::string names;
  for (const Node& node : graph.nodes) {
    if (!node.as<Reshape>()) names += (names.empty() ? "" : " ") + name_of(node.op);
  }
  return names;
}

}  // namespace jumar::testing
