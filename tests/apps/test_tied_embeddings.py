"""Embeddings that are also a product's 4-bit weights."""

import numpy as np
import onnx
import pytest
from helpers import parse

import jumar

ROWS, WIDTH, BLOCK = 1000, 256, 32


@pytest.mark.parametrize("has_zero_points", [False, True])
@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_they_are_in_memory_once(dtype, has_zero_points):
    random = np.random.default_rng(0)
    blocks = WIDTH // BLOCK
    weights = {
        "levels": random.integers(0, 256, (ROWS, blocks, BLOCK // 2), np.uint8),
        "scales": random.uniform(0.01, 0.02, (ROWS, blocks)).astype(dtype),
        "zeros": random.integers(0, 256, (ROWS, blocks // 2), np.uint8),
    }
    zeros = ", zeros" if has_zero_points else ""
    model = parse(f"""g (int64[N] ids) => (words, logits) {{
        shape = Constant<value_ints = [{ROWS}, {WIDTH // 2}]>() table = Reshape(levels, shape)
        words = com.microsoft.GatherBlockQuantized<bits = 4, block_size = {BLOCK}>(table, ids, scales{zeros})
        logits = com.microsoft.MatMulNBits<K = {WIDTH}, N = {ROWS}, block_size = {BLOCK}>(
            words, levels, scales{zeros}) }}""")
    model.graph.initializer.extend(onnx.numpy_helper.from_array(array, name) for name, array in weights.items())
    session = jumar.InferenceSession(model.SerializeToString())

    def unpacked(pairs):
        return np.stack([pairs & 15, pairs >> 4], -1).reshape(ROWS, blocks, -1).astype(np.float32)

    centred = unpacked(weights["levels"]) - (unpacked(weights["zeros"]) if has_zero_points else 8)
    table = (centred * weights["scales"][..., None]).reshape(ROWS, WIDTH)
    ids = np.array([0, 63, 64, ROWS - 1, -2])
    np.testing.assert_array_equal(session.run(None, {"ids": ids})[0], table[ids].astype(dtype))
    with pytest.raises(jumar.Error):
        session.run(None, {"ids": np.array([ROWS])})
    session.trim()
    # For the product, each block has a scale, and with zero points a float32 shift.
    packed_bytes = weights["levels"].nbytes + weights["scales"].nbytes + (4 * ROWS * blocks if has_zero_points else 0)
    if dtype == np.float16:
        packed_bytes += weights["scales"].nbytes  # the embeddings keep their own scales
    assert session.devices()[0]["used_bytes"] < 1.08 * packed_bytes
