"""Weights of a few bits. For g_idx and transB, ONNX Runtime 1.32's CPU kernels contradict the schemas, which judge."""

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


@pytest.mark.parametrize("accuracy_level", [0, 4])
@pytest.mark.parametrize("has_zero_points", [False, True])
@pytest.mark.parametrize("block_size", [16, 32, 64])
@pytest.mark.parametrize("kept_bits", [0xFFFF0000, 0xFFFFE000, 0xFFFFFFFF], ids=["bf16", "fp16", "fp32"])
def test_scales_of_each_width_and_any_number_of_rows(kept_bits, block_size, has_zero_points, accuracy_level):
    depth, columns = 128, 203
    blocks = depth // block_size
    numbers = RANDOM.integers(0, 256, (columns, blocks, block_size // 2), np.uint8)
    scales = (RANDOM.uniform(0.01, 0.02, (columns, blocks)).astype(np.float32).view(np.uint32) & kept_bits).view("f4")
    zero_points = RANDOM.integers(0, 256, (columns, blocks // 2), np.uint8) if has_zero_points else None
    zeros = nibbles(zero_points).repeat(block_size, 1) if has_zero_points else 8
    matrix = (nibbles(numbers) - zeros) * scales.repeat(block_size, 1)
    # Each block of the input has a 127, so rounding it to bytes changes nothing.
    a = RANDOM.integers(-127, 128, (141, depth)).astype(np.float32)
    a[:, ::block_size] = 127
    attributes = {"K": depth, "N": columns, "block_size": block_size, "accuracy_level": accuracy_level}
    for rows in [1, 7, 141]:
        feed = {"a": a[:rows]}
        [y] = microsoft_session("MatMulNBits", feed, [numbers, scales, zero_points], **attributes).run(None, feed)
        np.testing.assert_allclose(y, a[:rows].astype(np.float64) @ matrix.T, atol=2e-4)


def test_bitsandbytes_weights_may_be_used_as_they_lie():
    weights = [RANDOM.integers(0, 256, 24, np.uint8), RANDOM.random(3, np.float32)]

    def matrix(rows, **attributes):
        feed = {"a": np.eye(rows, dtype=np.float32)}
        attributes |= {"K": 16, "N": 3, "block_size": 16, "quant_type": 1}
        return microsoft_session("MatMulBnb4", feed, weights, **attributes).run(None, feed)[0]

    np.testing.assert_array_equal(matrix(3, transB=0), matrix(16).T)
