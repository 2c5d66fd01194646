#include "runtime/onnx/registry.hpp"

#include "runtime/onnx/ops/families.hpp"

namespace jumar::frontend {
namespace {

void insert(Registry::Table& table, std::string_view name, OperatorDefinition definition) {
  const bool is_new = table.emplace(name, std::make_shared<const OperatorDefinition>(std::move(definition))).second;
  JUMAR_ASSERT(is_new);
}

}  // namespace

void Registry::add(std::string_view name, int since, OperatorDefinition::One lower, std::string_view note) {
  insert(table_, name, {.since = since, .one = lower, .note = note});
}

void Registry::add(std::string_view name, int since, OperatorDefinition::Many lower, std::string_view note) {
  insert(table_, name, {.since = since, .many = lower, .note = note});
}

const Registry& builtin_operators() {
  static const Registry builtins = [] {
    Registry registry;
    for (const auto add : {add_activations,
                           add_attention,
                           add_collectives,
                           add_convolutions,
                           add_elementwise,
                           add_generators,
                           add_indexing,
                           add_matrix_products,
                           add_microsoft_attention,
                           add_microsoft_blocked,
                           add_microsoft_experts,
                           add_microsoft_fusions,
                           add_microsoft_group_query,
                           add_microsoft_learning,
                           add_microsoft_linear_attention,
                           add_microsoft_quantized,
                           add_ml_features,
                           add_ml_models,
                           add_ml_trees,
                           add_movement,
                           add_normalizations,
                           add_optimizers,
                           add_quantization,
                           add_random,
                           add_recurrences,
                           add_reductions,
                           add_resizing,
                           add_retired,
                           add_rotary,
                           add_sampling,
                           add_selections,
                           add_sequences,
                           add_shapes,
                           add_signals,
                           add_text}) {
      add(registry);
    }
    return registry;
  }();
  return builtins;
}

}  // namespace jumar::frontend
