#pragma once

#include "messages/plan/archive.hpp"
#include "runtime/ir/composites.hpp"
#include "runtime/ir/ops.hpp"
#include "runtime/passes/fuse/fuse.hpp"
#include "tests/support/interpret.hpp"
#include "tests/support/vector_runs.hpp"

namespace jumar::testing {

/// A graph under construction, then that graph with and without fusion.
struct Fusing {
  Var input(Shape shape, DType dtype = DType::F32) { return builder.input({dtype, std::move(shape)}); }

  void finish(const std::vector<Var>& outputs) {
    plain = expand_composites(builder.finish(outputs), context);
    const size_t guards = symbols.guards().size();
    fused = fuse(plain, context);
    added_guards = symbols.guards().size() != guards;
  }

  /// The fused graph's nodes but for reshapes, with the number of schedule groups where there are several.
  std::string kernels() const {
    std::string names;
    for (const Node& node : fused.graph.nodes) {
      if (node.as<Reshape>()) continue;
      names += (names.empty() ? "" : " ") + name_of(node.op);
      const size_t groups = node.as<Fused>() ? node.as<Fused>()->program->groups.size() : 1;
      if (groups > 1) names += "*" + std::to_string(groups);
    }
    return names;
  }

  std::string listing() const {
    std::string text = to_string(plain) + to_string(fused.graph);
    for (const Node& node : fused.graph.nodes) {
      if (!node.as<Fused>()) continue;
      for (const LoopNest& nest : node.as<Fused>()->program->groups) text += to_string(nest) + '\n';
    }
    return text;
  }

  /// Where they `may_overwrite` an input, kernels do, on a copy of it.
  static std::vector<Tensor> run(const Graph& graph, const std::vector<Tensor>& inputs, const Dims& sizes) {
    std::vector<Tensor> outputs =
        testing::interpret(graph, inputs, [&](const Node& node, const std::vector<Tensor>& operands) {
          const Kernel kernel = kernel_of(graph, node);
          int overwritten = static_cast<int>(operands.size()) - 1;
          while (overwritten >= 0 && !may_overwrite(kernel, overwritten, 0)) --overwritten;
          return run_fenced(jumar::bind(kernel, sizes), operands, overwritten);
        });
    for (size_t i = 0; i < outputs.size(); ++i) {
      outputs[i] = outputs[i].reshaped(evaluate(graph.type(graph.outputs[i]).shape, sizes));
    }
    return outputs;
  }

  /// How fusion changed the results at these values of the symbols, on any instruction set; or nothing.
  std::string change(const Dims& sizes = {}, double tolerance = 1e-5) {
    if (added_guards) return "fusion added a guard";
    std::vector<Tensor> inputs;
    for (const ValueId id : plain.inputs) {
      inputs.push_back(small_numbers(plain.type(id).dtype, evaluate(plain.type(id).shape, sizes), random));
    }
    for (const std::string& name : hal::cpu::simd_targets()) {
      const SimdTarget target(name);
      const std::vector<Tensor> expected = run(plain, inputs, sizes);
      const std::vector<Tensor> got = run(fused.graph, inputs, sizes);
      for (size_t i = 0; i < got.size(); ++i) {
        const std::string found = difference(got[i], expected[i], tolerance);
        if (!found.empty()) return name + ", output " + std::to_string(i) + ": " + found + '\n' + listing();
      }
    }
    return {};
  }

  Symbols symbols;
  ConstantStore constants;
  PassContext context{symbols, constants, hal::cpu::run_once};
  Builder builder{context, std::make_shared<std::vector<Origin>>()};
  Graph plain;
  Fusion fused;
  bool added_guards = false;
  std::mt19937 random{1};
};

}  // namespace jumar::testing
