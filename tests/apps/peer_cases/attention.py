import numpy as np
from onnx import TensorProto

from .case import Weight, case, floats, integers, weight
from .microsoft import FLAGS, ms, quantized, scales

for name, mask in {"lengths": np.int32([3, 1]), "spans": np.int32([3, 2, 1, 0]), "flags": FLAGS, "none": None}.items():
    ms(f"Attention_{name}", [floats(2, 3, 6), weight(6, 24), weight(24), mask], num_heads=2)
inputs = [floats(2, 3, 6), weight(6, 24), weight(24), np.int32([5, 4]), floats(2, 2, 2, 2, 4)]
ms("Attention_past", inputs, 2, num_heads=2, unidirectional=1)
inputs = [floats(2, 3, 6), weight(6, 20), weight(20), None, None, floats(1, 2, 3, 3)]
ms("Attention_narrow_values", inputs, num_heads=2, qkv_hidden_sizes=[8, 8, 4], scale=0.3)
inputs = [quantized(2, 3, 6), Weight(quantized(6, 24, dtype=np.int8)), weight(24), scales(), scales(24), FLAGS]
ms("QAttention", [*inputs, np.uint8(60), Weight(np.zeros(24, np.int8))], num_heads=2)

ms("MultiHeadAttention_cross", [floats(2, 4, 8), floats(2, 3, 8), floats(2, 3, 4), weight(20), FLAGS], num_heads=2)
ms("MultiHeadAttention_cached", [floats(2, 4, 8), floats(2, 2, 3, 4), floats(2, 2, 3, 4), weight(24)], num_heads=2)
inputs = [floats(2, 3, 8), floats(2, 3, 8), floats(2, 3, 8), None, None, floats(2, 1, 3, 5)]
ms("MultiHeadAttention_past", [*inputs, floats(2, 2, 2, 4), floats(2, 2, 2, 4)], 3, num_heads=2, unidirectional=1)

ms("RotaryEmbedding_offset", [floats(2, 3, 8), np.int64([2]), weight(8, 2), weight(8, 2)])
inputs = [floats(2, 2, 3, 8), integers(0, 8, 2, 3), weight(8, 2), weight(8, 2)]
ms("RotaryEmbedding_partial", inputs, interleaved=1, num_heads=2, rotary_embedding_dim=4)
inputs = [floats(2, 3, 16), integers(0, 8, 2, 3), weight(8, 4), weight(8, 4)]
ms("RotaryEmbedding_full_width_caches", inputs, num_heads=2, rotary_embedding_dim=4)
ms("RotaryEmbedding_packed", inputs, is_packed_batching=1, scale=2.0)
inputs = [floats(2, 3, 32), integers(0, 8, 3, 2, 3), weight(8, 8), weight(8, 8)]
ms("MRotaryEmbedding_sections", inputs, mrope_section=[2, 3, 3], num_heads=2, scale=0.5)
ms("MRotaryEmbedding_turns", inputs, mrope_section=[5, 2, 1], num_heads=2, mrope_layout=1, interleaved=1)
inputs = [floats(2, 2, 3, 16), integers(0, 8, 3, 2, 3), weight(8, 4), weight(8, 4)]
ms("MRotaryEmbedding_partial", inputs, mrope_section=[2, 1, 1], mrope_layout=1, num_heads=2, rotary_embedding_dim=8)

for queries, keys in [(1, 3), (3, 5), (4, 2)]:
    inputs = [floats(2, queries, 8), floats(2, keys, 8), floats(2, keys, 8)]
    ms(f"MultiHeadAttention_causal_{queries}_{keys}", inputs, num_heads=2, unidirectional=1)
    inputs += [None, None, None, floats(2, 2, 2, 4), floats(2, 2, 2, 4)]
    ms(f"MultiHeadAttention_causal_past_{queries}_{keys}", inputs, 3, num_heads=2, unidirectional=1)
inputs = [floats(2, 3, 8), floats(2, 3, 8), floats(2, 3, 8), None]
ms(
    "MultiHeadAttention_left_padded",
    [*inputs, np.int32([[0, 1, 1], [1, 1, 1]])],
    num_heads=2,
    unidirectional=1,
    atol=2e-3,
)
ms("MultiHeadAttention_offsets", [*inputs, np.int32([2, 3, 0, 3, 6, 0, 3, 6])], num_heads=2)
FLOATS = [TensorProto.FLOAT] * 4
ms("MultiHeadAttention_scores", [*inputs, FLAGS, floats(2, 2, 3, 3)], 4, num_heads=2, types=FLOATS)
for steps in (1, 2):
    inputs = [floats(4, steps, 8), floats(4, steps, 8), floats(4, steps, 8), None, None, None]
    inputs += [floats(4, 2, 6, 4), floats(4, 2, 6, 4), np.int32([3])]
    ms(f"MultiHeadAttention_shared_{steps}", inputs, 3, num_heads=2, unidirectional=1)
    inputs.append(integers(0, 2, 2, 2, 6, dtype=np.int32))
    ms(f"MultiHeadAttention_beams_{steps}", inputs, 3, num_heads=2, unidirectional=1)

inputs = [floats(2, 4, 3, 8), floats(2, 2, 5, 8), floats(2, 2, 5, 8)]
NONE_FOR_ONE_QUERY = np.array([[0, 0, 0, 0, 0], [1, 0, 1, 0, 0], [0, 1, 1, 1, 1]], bool)
case("attention_no_visible_key", "Attention", [*inputs, NONE_FOR_ONE_QUERY], version=23)
hidden = np.where(NONE_FOR_ONE_QUERY, floats(3, 5), -np.inf)
case("attention_no_finite_bias", "Attention", [*inputs, hidden], [0, 3], version=23, qk_matmul_output_mode=3)
case("attention_external_cache", "Attention", [*inputs, None, None, None, np.int64([4, 2])], version=24, is_causal=1)
case("attention_left_window", "Attention", inputs, version=25, is_causal=1, left_window_size=1)
case("attention_both_windows", "Attention", inputs, version=25, left_window_size=0, right_window_size=2)

GROUPED_INPUTS = [
    "cos",
    "sin",
    "position_ids",
    "bias",
    "sinks",
    "key_scale",
    "value_scale",
    "query_norm",
    "key_norm",
    "counts",
]


def grouped(name, steps, pasts, *, added=None, capacity=None, packed=False, borrows=False, cache=floats, **more):
    """`pasts` has each entry's length before this call, and `added` how many of its `steps` are not padding.

    `more` has the attributes, and the inputs that GROUPED_INPUTS names.
    """
    batch = len(pasts)
    lengths = np.int32(pasts) + np.int32(steps if added is None else added)
    total = max(pasts) + steps
    rows = capacity or (total if borrows else max(pasts))
    parts = [floats(batch, steps, 64), *(floats(batch, 0 if borrows else steps, 32) for _ in "kv")]
    inputs = [np.concatenate(parts, -1), None, None] if packed else parts
    inputs += [cache(batch, 2, rows, 16), cache(batch, 2, rows, 16), lengths - 1, np.int32(total)]
    inputs += [more.pop(key, None) for key in GROUPED_INPUTS]
    while inputs[-1] is None:
        inputs.pop()

    held = lengths
    if more.get("sliding_window_cache"):
        dropped_at_once = rows - more["local_window_size"] + 1
        held = lengths - dropped_at_once * -(-np.maximum(lengths - rows, 0) // dropped_at_once)
    else:
        rows = max(rows, total)
    spare = (np.arange(rows) >= np.c_[held])[:, None, :, None]
    unspecified = {1: spare, 2: spare}
    if len(inputs) == 7 + len(GROUPED_INPUTS):
        unspecified[0] = (np.arange(steps) >= np.c_[added])[:, :, None]
    outputs = 4 if more.get("qk_output") else 3
    ms(f"GroupQueryAttention_{name}", inputs, outputs, num_heads=4, kv_num_heads=2, unspecified=unspecified, **more)


def rotary():
    return {"cos": weight(16, 8), "sin": weight(16, 8), "do_rotary": 1}


grouped("prompt", 3, [0], packed=True, local_window_size=2)
grouped("padded_prompt", 4, [0, 0], added=[4, 1], local_window_size=2, **rotary())
grouped("token", 1, [3, 1], **rotary())
grouped("buffer", 1, [3, 1], capacity=6, rotary_interleaved=1, **rotary())
grouped("continued", 2, [2], bias=floats(1, 4, 2, 4), sinks=weight(4), softcap=1.5)
grouped("smooth", 2, [2], smooth_softmax=1, scale=0.1)
grouped("both_ways", 3, [0, 0], added=[3, 2], causal=0)
grouped("prompt_positions", 3, [0, 0], position_ids=integers(0, 9, 2, 3), **rotary())
grouped("token_positions", 1, [2, 1], position_ids=integers(0, 9, 2, 1), **rotary())
grouped("borrowed_prompt", 3, [0], borrows=True, **rotary())
grouped("borrowed_token", 1, [3, 1], borrows=True, capacity=6, **rotary())
grouped("unused_norm", 1, [2], qk_norm_epsilon=1e-5)
for stage in (1, 2):
    grouped(f"scores_{stage}", 2, [2], bias=floats(1, 1, 2, 4), softcap=2.0, qk_output=stage)
grouped("chunks", 3, [2, 0, 4], added=[3, 2, 0], capacity=8, counts=np.int32([3, 2, 0]), **rotary())

WINDOW = {"sliding_window_cache": 1, "local_window_size": 3}
grouped("window_long_prompt", 9, [0, 0], capacity=4, **WINDOW, **rotary())
grouped("window_token", 1, [1, 4, 5, 6, 11], capacity=5, **WINDOW, **rotary())
grouped("window_exact", 2, [7], capacity=3, **WINDOW, bias=floats(1, 4, 2, 9))
grouped("window_chunks", 4, [6, 1, 9], added=[4, 2, 0], capacity=5, counts=np.int32([4, 2, 0]), **WINDOW)


def int8_cache(*shape):
    return integers(-128, 128, *shape, dtype=np.int8)


def int4_cache(*shape):
    return integers(0, 256, *shape[:-1], shape[-1] // 2, dtype=np.uint8)


for bits, cache, step in [(8, int8_cache, 1), (4, int4_cache, 15)]:
    for kind, shape in [("PER_TENSOR", [1]), ("PER_CHANNEL", [1, 2, 1, 16])]:
        form = {"k_quant_type": kind, "v_quant_type": kind, "kv_cache_bit_width": bits, "cache": cache}
        form |= {key: Weight(scales(*shape).array * step) for key in ("key_scale", "value_scale")}
        grouped(f"int{bits}_{kind}_prompt", 3, [0], capacity=4, **form)
        grouped(f"int{bits}_{kind}_token", 1, [3, 1], capacity=5, **form)

inputs = [floats(2, 3, 6), weight(6, 24), weight(24), FLAGS]
ms("Attention_soft_mask", inputs, num_heads=2, mask_filter_value=-1.5)
inputs = [floats(2, 3, 8), floats(2, 3, 8), floats(2, 3, 8), None, FLAGS]
ms("MultiHeadAttention_soft_mask", inputs, num_heads=2, mask_filter_value=-1.5, scale=0.2)
inputs = [quantized(2, 2, 6), Weight(quantized(6, 24)), weight(24), scales(), scales(), FLAGS, None, None]
inputs.append(floats(2, 2, 2, 1, 4))
ms("QAttention_past", inputs, 2, num_heads=2, unidirectional=1, mask_filter_value=-1.5, scale=0.01)
inputs = [floats(1, 3, 16), integers(0, 8, 3, 1, 3), weight(8, 4), weight(8, 4)]
ms("MRotaryEmbedding_packed", inputs, mrope_section=[4, 0, 0], num_heads=2, is_packed_batching=1)
