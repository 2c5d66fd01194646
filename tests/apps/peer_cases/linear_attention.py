import numpy as np

from .case import floats, weight
from .microsoft import ms


def linear(name, query_heads, key_heads, heads, *, decay=None, beta=None, past=True, steps=3, **attributes):
    """`decay` and `beta` are the widths of those inputs. Keys have 4 elements, and values 3."""
    inputs = [
        floats(2, steps, query_heads * 4),
        floats(2, steps, key_heads * 4, scale=0.4),
        floats(2, steps, heads * 3),
    ]
    inputs.append(floats(2, heads, 4, 3) if past else None)
    inputs.append(-abs(floats(2, steps, decay)) if decay else None)
    inputs.append(abs(floats(2, steps, beta, scale=0.5)) if beta else None)
    ms(f"LinearAttention_{name}", inputs, 2, q_num_heads=query_heads, kv_num_heads=heads, **attributes)


linear("plain", 2, 2, 2, past=False, update_rule="linear", scale=0.7, chunk_size=2, state_window=0)
linear("gated_by_row", 4, 2, 2, decay=8, update_rule="gated")
linear("delta", 2, 2, 2, beta=1, update_rule="delta")
linear("shared_keys", 2, 2, 4, decay=4, beta=4)
linear("shared_queries", 2, 4, 4, decay=16, beta=4, steps=1)

ms("LinearAttentionGate", [floats(2, 3, 4, scale=20), weight(4), weight(4), floats(2, 3, 4)], 2)
ms("LinearAttentionGate_decay", [floats(2, 3, 4), weight(4), weight(4)])
ms("CausalConvWithState_first", [floats(2, 5, 2), weight(5, 1, 4)], 2, ndim=1, state_window=0)
ms("CausalConvWithState", [floats(2, 5, 6), weight(5, 1, 3), weight(5), floats(2, 5, 2)], 2, activation="silu")
inputs = [floats(2, 1, 2, 3), weight(6, 1, 3), weight(6), floats(2, 4, 2, 3)]
ms("CausalConvWithState_channels_last", inputs, 2, dilation=2, channels_last=1)
ms("GatedRMSNorm", [floats(2, 3, 8, scale=0.01), weight(4), floats(2, 3, 8)])
ms("GatedRMSNorm_sigmoid", [floats(3, 8), weight(8), floats(3, 8)], activation="sigmoid", epsilon=0.1)
ms("GatedAdd", [floats(2, 3, 4), floats(2, 3, 4), floats(2, 3, 1)])
ms("ScaledSiLU", [floats(2, 3)], alpha=0.5)
ms("ScaledSiLU_input", [floats(2, 3), np.float32(3)], alpha=0.5)
