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
void add_movement(Registry& registry);
void add_normalizations(Registry& registry);
void add_quantization(Registry& registry);
void add_reductions(Registry& registry);
void add_resizing(Registry& registry);
void add_shapes(Registry& registry);

}  // namespace jumar::frontend
