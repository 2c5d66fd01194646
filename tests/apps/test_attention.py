"""What attention does with rows that are hidden or unused, and how fused operators keep 16-bit floats in range."""

import numpy as np
import pytest
from peer_cases import CASES, RECORDED
from sessions import session

import jumar

RANDOM = np.random.default_rng(0)
DEVICES = pytest.mark.parametrize("device", ["sim", "sim:910b2"])


def run(graph, device, **feed):
    return session(graph, 24, devices=[device], strict=True).run(None, feed)


def normal(*shape, dtype=np.float32):
    return RANDOM.standard_normal(shape).astype(dtype)


def attention(q, k, v, bias=0):
    """In float64, with zeros for a query that sees no key."""
    scores = q.astype(np.float64) @ k.swapaxes(-1, -2) / np.sqrt(q.shape[-1]) + bias
    largest = scores.max(-1, keepdims=True)
    weights = np.exp(scores - np.where(np.isinf(largest), 0, largest))
    return weights / np.maximum(weights.sum(-1, keepdims=True), 1e-300) @ v


@DEVICES
@pytest.mark.parametrize("name", [name for name in CASES if name.startswith("ms_GroupQueryAttention")])
def test_unused_rows_of_a_cache_may_hold_nan(name, device):
    case = CASES[name]
    feed = dict(case.feed)
    if "window_" not in name and feed["x3"].dtype == np.float32:
        unused = (np.arange(feed["x3"].shape[2]) > np.c_[feed["x5"]])[:, None, :, None]
        feed |= {key: np.where(unused, np.nan, feed[key]) for key in ("x3", "x4")}
    outputs = jumar.InferenceSession(case.model, devices=[device], strict=True).run(None, feed)
    np.testing.assert_allclose(case.specified(outputs)[0], np.load(RECORDED)[f"{name}.0"], atol=1e-4)


@DEVICES
def test_unused_rows_of_a_windowed_cache_may_hold_nan(device):
    graph = """g (float[1, 1, 16] x, float[1, 1, 5, 16] past, int32[1] last, int32 total) => (y, k, v) {
        y, k, v = com.microsoft.GroupQueryAttention<num_heads = 1, kv_num_heads = 1, sliding_window_cache = 1,
            local_window_size = 3>(x, x, x, past, past, last, total) }"""
    tokens = normal(12, 16)
    past = np.full((1, 1, 5, 16), np.nan, np.float32)
    for position, token in enumerate(tokens):
        feed = {
            "x": token[None, None],
            "past": past,
            "last": np.int32([position]),
            "total": np.array(position + 1, "i"),
        }
        y, past, _ = run(graph, device, **feed)
        window = tokens[max(position - 2, 0) : position + 1]
        np.testing.assert_allclose(y[0], attention(token[None], window, window), atol=1e-5)
        past = np.where(past == 0, np.nan, past)


@DEVICES
def test_rows_past_nonpad_kv_seqlen_may_hold_nan(device):
    q, k, lengths = normal(3, 2, 2, 8), normal(3, 2, 5, 8), np.int64([5, 2, 0])
    used = (np.arange(5) < np.c_[lengths])[:, None, :, None]
    graph = "g (float[3, 2, 2, 8] q, float[3, 2, 5, 8] k, int64[3] n) => (y) { y = Attention(q, k, k, , , , n) }"
    [y] = run(graph, device, q=q, k=np.where(used, k, np.nan), n=lengths)
    np.testing.assert_allclose(y, attention(q, k, k, np.where(used, 0, -np.inf).swapaxes(2, 3)), atol=1e-5)


@DEVICES
def test_a_nan_in_a_query_reaches_its_own_result_alone(device):
    q, k = normal(1, 1, 3, 8), normal(1, 1, 3, 8)
    q[0, 0, 1, 0] = np.nan
    graph = "g (float[1, 1, 3, 8] q, float[1, 1, 3, 8] k, bool[3, 3] m) => (y) { y = Attention(q, k, k, m) }"
    [y] = run(graph, device, q=q, k=k, m=np.tri(3, k=-1, dtype=bool))
    assert np.isnan(y[0, 0]).all(-1).tolist() == [False, True, False]
    assert not y[0, 0, 0].any()


@DEVICES
def test_a_half_mask_that_is_lowest_in_a_whole_row_does_not_overflow(device):
    q = 4 * np.ones((1, 1, 3, 16), np.float16)
    k, v = -q + normal(1, 1, 3, 16, dtype=np.float16) / 8, normal(1, 1, 3, 16, dtype=np.float16)
    mask = np.float16([[-65504] * 3, [-np.inf] * 3, [-65504, 0, 0]])
    graph = """g (float16[1, 1, 3, 16] q, float16[1, 1, 3, 16] k, float16[1, 1, 3, 16] v, float16[3, 3] m) => (y) {
        y = Attention(q, k, v, m) }"""
    np.testing.assert_allclose(run(graph, device, q=q, k=k, v=v, m=mask)[0], attention(q, k, v, mask), atol=0.05)


@DEVICES
@pytest.mark.parametrize("operator", ["SkipLayerNormalization", "SkipSimplifiedLayerNormalization"])
def test_the_sum_of_a_half_skip_normalization_does_not_overflow(operator, device):
    graph = f"g (float16[1, 1, 2] x, float16[2] s) => (y) {{ y = com.microsoft.{operator}(x, x, s) }}"
    [y] = run(graph, device, x=np.float16([[[-40000, 40000]]]), s=np.float16([1, 2]))
    np.testing.assert_array_equal(y, np.float16([[[-1, 2]]]), strict=True)


@DEVICES
def test_a_half_integer_product_is_scaled_in_float32(device):
    graph = """g (uint8[1, 64] a, uint8[64, 1] b, float16[1] s) => (y) {
        y = com.microsoft.MatMulIntegerToFloat(a, b, s, s) }"""
    a = np.full((1, 64), 128, np.uint8)
    [y] = run(graph, device, a=a, b=a.T, s=np.float16([2**-14]))
    np.testing.assert_array_equal(y, np.float16([[2**-8]]), strict=True)


@DEVICES
def test_a_half_product_is_scaled_before_it_overflows(device):
    graph = "g (float16[1, 8] a) => (y) { y = com.microsoft.FusedMatMul<alpha = 0.125, transB = 1>(a, a) }"
    assert run(graph, device, a=np.full((1, 8), 128, np.float16))[0] == 16384


@DEVICES
def test_grouped_attention_normalizes_queries_and_keys(device):
    """ONNX Runtime has no CPU kernel for this, so the schema's formula is the judge."""
    graph = """g (float[1, 3, 16] q, float[1, 3, 16] k, float[16] a, float[16] b) => (y)
        <int32[1] last = {2}, int32 total = {3}> {
        y, keys, values = com.microsoft.GroupQueryAttention<num_heads = 1, kv_num_heads = 1, qk_norm_epsilon = 0.5,
            k_norm_epsilon = 2.0>(q, k, k, , , last, total, , , , , , , , a, b) }"""
    q, k, a, b = normal(1, 3, 16), normal(1, 3, 16), normal(16), normal(16)
    queries = q / np.sqrt((q * q).mean(-1, keepdims=True) + 0.5) * a
    keys = k / np.sqrt((k * k).mean(-1, keepdims=True) + 2.0) * b
    expected = attention(queries, keys, k, np.where(np.tri(3), 0, -np.inf))
    for spelling in (graph, graph.replace("qk_norm_epsilon", "q_norm_epsilon")):
        np.testing.assert_allclose(run(spelling, device, q=q, k=k, a=a, b=b)[0], expected, atol=1e-5)


@DEVICES
def test_sparse_attention_sees_the_blocks_of_each_heads_layout(device):
    graph = """g (float[1, S, 16] q, float[1, S, 8] k, float[1, 1, 48, 8] past, int32 total, int32[1] n) => (y, keys)
        <int32[2, 4] starts = {0, 1, 2, 4, 0, 1, 3, 4}, int32[2, 4] columns = {0, 1, 0, 2, 0, 0, 1, 2}> {
        y, keys, values = com.microsoft.SparseAttention<num_heads = 2, kv_num_heads = 1, sparse_block_size = 16>(
            q, k, k, past, past, starts, columns, total, n) }"""
    blocks = np.array([[[1, 0, 0], [0, 1, 0], [1, 0, 1]], [[1, 0, 0], [1, 1, 0], [0, 0, 1]]])
    visible = (blocks.repeat(16, 1).repeat(16, 2) * np.tri(48))[:, :41, :41]
    q, k = normal(1, 41, 16), normal(1, 41, 8)
    expected = attention(q.reshape(41, 2, 8).swapaxes(0, 1), k, k, np.where(visible, 0, -np.inf)).swapaxes(0, 1)
    past = np.full((1, 1, 48, 8), np.nan, np.float32)
    for start, end in [(0, 40), (40, 41)]:
        lengths = {"total": np.array(end, np.int32), "n": np.int32([end])}
        y, past = run(graph, device, q=q[:, start:end], k=k[:, start:end], past=past, **lengths)
        np.testing.assert_allclose(y.reshape(-1, 2, 8), expected[start:end], atol=1e-5)
