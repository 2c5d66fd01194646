#pragma once

#include "runtime/onnx/registry.hpp"

namespace jumar::frontend {

void add_activations(Registry& registry);
void add_attention(Registry& registry);
void add_collectives(Registry& registry);
void add_convolutions(Registry& registry);
void add_elementwise(Registry& registry);
void add_generators(Registry& registry);
void add_indexing(Registry& registry);
void add_matrix_products(Registry& registry);
void add_microsoft_attention(Registry& registry);
void add_microsoft_blocked(Registry& registry);
void add_microsoft_experts(Registry& registry);
void add_microsoft_fusions(Registry& registry);
void add_microsoft_group_query(Registry& registry);
void add_microsoft_learning(Registry& registry);
void add_microsoft_linear_attention(Registry& registry);
void add_microsoft_quantized(Registry& registry);
void add_ml_features(Registry& registry);
void add_ml_models(Registry& registry);
void add_ml_trees(Registry& registry);
void add_movement(Registry& registry);
void add_normalizations(Registry& registry);
void add_optimizers(Registry& registry);
void add_quantization(Registry& registry);
void add_random(Registry& registry);
void add_recurrences(Registry& registry);
void add_reductions(Registry& registry);
void add_resizing(Registry& registry);
void add_retired(Registry& registry);
void add_rotary(Registry& registry);
void add_sampling(Registry& registry);
void add_selections(Registry& registry);
void add_sequences(Registry& registry);
void add_shapes(Registry& registry);
void add_signals(Registry& registry);
void add_text(Registry& registry);

}  // namespace jumar::frontend
