"""Two forms of 4-bit weights for which ONNX Runtime 1.32's CPU kernels contradict their schemas. The schemas judge."""

import numpy as np
import pytest
from sessions import microsoft_session

RANDOM = np.random.default_rng(0)


def nibbles(packed):
    return np.stack([packed & 15, packed >> 4], -1).reshape(len(packed), -1).astype(np.float32)


@pytest.mark.parametrize("device", ["sim", "sim:910b2"])
@pytest.mark.parametrize("depth", [64, 50])
def test_g_idx_chooses_each_steps_scale_and_zero_point(depth, device):
    numbers, zero_points = RANDOM.integers(0, 256, (5, 4, 8), np.uint8), RANDOM.integers(0, 256, (5, 2), np.uint8)
    scales, groups = RANDOM.random((5, 4), np.float32), RANDOM.permutation(depth).astype(np.int32) // 16
    feed = {"a": RANDOM.random((3, depth), np.float32)}
    weights = [numbers, scales, zero_points, groups]
    [y] = microsoft_session("MatMulNBits", feed, weights, device, K=depth, N=5, block_size=16).run(None, feed)
    matrix = (nibbles(numbers)[:, :depth] - nibbles(zero_points)[:, groups]) * scales[:, groups]
    np.testing.assert_allclose(y, feed["a"] @ matrix.T, atol=1e-4)


def test_bitsandbytes_weights_may_be_used_as_they_lie():
    weights = [RANDOM.integers(0, 256, 24, np.uint8), RANDOM.random(3, np.float32)]

    def matrix(rows, **attributes):
        feed = {"a": np.eye(rows, dtype=np.float32)}
        attributes |= {"K": 16, "N": 3, "block_size": 16, "quant_type": 1}
        return microsoft_session("MatMulBnb4", feed, weights, **attributes).run(None, feed)[0]

    np.testing.assert_array_equal(matrix(3, transB=0), matrix(16).T)
