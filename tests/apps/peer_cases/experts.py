import numpy as np

from .case import Weight, floats, integers, weight
from .microsoft import ms, scales

EXPERTS = 4
SWIGLU = {"activation_type": "swiglu", "swiglu_fusion": 1}
CLAMPED_SWIGLU = {**SWIGLU, "activation_alpha": 1.702, "activation_beta": 1.0, "swiglu_limit": 0.7}

for activation in ("relu", "gelu", "silu", "identity"):
    inputs = [floats(5, 12), floats(5, EXPERTS), weight(EXPERTS, 20, 12), None, weight(EXPERTS, 12, 20)]
    ms(f"MoE_{activation}", inputs, k=2, activation_type=activation, use_sparse_mixer=0)
inputs = [floats(2, 3, 8), floats(6, EXPERTS), weight(EXPERTS, 20, 8), weight(EXPERTS, 20)]
inputs += [weight(EXPERTS, 8, 10), weight(EXPERTS, 8)]
ms("MoE_swiglu", inputs, k=3, normalize_routing_weights=1, **CLAMPED_SWIGLU)
ms("MoE_old_shapes", [floats(1, 8), floats(1, EXPERTS), weight(EXPERTS, 8, 6), None, weight(EXPERTS, 6, 8)], k=1)
inputs = [floats(450, 2), floats(450, 2), weight(2, 3, 2), None, weight(2, 2, 3)]
ms("MoE_many_tokens", inputs, k=2)


def packed_bytes(*shape):
    return Weight(integers(0, 256, *shape, dtype=np.uint8))


def quantized_experts(name, bits, block_size=None, *, hidden=64, inner=32, zero_points=False, shares=None, **more):
    layers, zeros = [], []
    for columns, depth in [(2 * inner, hidden), (hidden, inner)]:
        per_scale = (columns, depth // block_size) if block_size else (columns,)
        steps = Weight(scales(EXPERTS, *per_scale).array * 16 / 2**bits)
        layers += [packed_bytes(EXPERTS, columns, depth * bits // 8), steps, weight(EXPERTS, columns)]
        zeros.append(packed_bytes(EXPERTS, *per_scale[:-1], -(-per_scale[-1] * bits // 8)) if zero_points else None)
    inputs = [floats(5, hidden), floats(5, EXPERTS), *layers, None, None, None, *zeros, None, shares]
    if block_size:
        more["block_size"] = block_size
    ms(f"QMoE_{name}", inputs, k=2, expert_weight_bits=bits, **CLAMPED_SWIGLU | more)


for bits in (2, 4, 8):
    quantized_experts(f"{bits}_by_column", bits)
    # ONNX Runtime rounds the input for blocks of 8 bits, where Jumar does not.
    quantized_experts(f"{bits}_by_block", bits, 16, zero_points=True, atol=0.03 if bits == 8 else 2e-5)
quantized_experts("zero_points_by_column", 4, zero_points=True)
quantized_experts("odd_sizes", 4, hidden=24, inner=10, use_sparse_mixer=0, weights_prepacked=0, quant_type="int")
quantized_experts("one_block", 4, 32, zero_points=True)
quantized_experts("rounded_input", 4, 32, accuracy_level=4, atol=0.02)
quantized_experts("own_widths", 4, fc1_expert_weight_bits=4, fc2_expert_weight_bits=4, fc3_expert_weight_bits=4)
for normalize in (0, 1):
    quantized_experts(f"shares_{normalize}", 4, shares=abs(floats(5, EXPERTS)), normalize_routing_weights=normalize)
