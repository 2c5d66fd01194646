"""16-bit graphs whose inner values leave float16's range, or fall between its steps."""

import re

import numpy as np
import onnx
import pytest
from helpers import cli, parse
from sessions import run, session

import jumar

X = np.float16([300, -400, 500, 1000])
NPU = {"device": "sim:910b2", "strict": True}
LOOP = "body (int64 i, bool go, v) => (bool still, w, row)"

# Each body computes y = |x| from x * x, which overflows float16.
THROUGH = {
    "operators": "s = Mul(x, x) y = Sqrt(s)",
    "moves": "s = Mul(x, x) a, b = Split<num_outputs = 2>(s) c = Concat<axis = 0>(a, b) y = Sqrt(c)",
    "a cast to float32": "s = Mul(x, x) f = Cast<to = 1>(s) r = Sqrt(f) y = Cast<to = 10>(r)",
    "a cut": "s = Mul(x, x) n = NonZero(x) at = Squeeze(n, zero) t = Gather(s, at) y = Sqrt(t)",
    "a shape from data": "s = Mul(x, x) all = Equal(x, x) t = Compress(s, all) y = Sqrt(t)",
    "an output with a shape from data": "s = Mul(x, x) r = Sqrt(s) all = Equal(x, x) y = Compress(r, all)",
    "a branch": """s = Mul(x, x) m = ReduceMax<keepdims = 0>(x) c = Equal(m, m)
        t = If(c) <then_branch = a () => (p) { p = Abs(s) }, else_branch = b () => (q) { q = Neg(x) }> y = Sqrt(t)""",
    "a loop's state": f"""t, rows = Loop(one, "", x) <body = {LOOP} {{
        still = Identity(go) w = Mul(v, v) row = Identity(v) }}> y = Sqrt(t)""",
    "a loop's capture and rows": f"""s = Mul(x, x) t, rows = Loop(one, "", x) <body = {LOOP} {{
        still = Identity(go) w = Identity(v) row = Abs(s) }}> r = Squeeze(rows, zero) y = Sqrt(r)""",
    "a loop whose shapes change": f"""t, rows = Loop(two, "", x) <body = {LOOP} {{
        still = Identity(go) w = Concat<axis = 0>(v, v) row = Mul(x, x) }}>
        r = ReduceMax<keepdims = 0>(rows, zero) y = Sqrt(r)""",
    "a scan": """s = Mul(x, x) t = Scan(s) <num_scan_inputs = 1, body = body (e) => (f) { f = Abs(e) }> y = Sqrt(t)""",
}


def absolute(body):
    return f"g (float16[4] x) => (y) <int64[1] zero = {{0}}, int64 one = {{1}}, int64 two = {{2}}> {{ {body} }}"


@pytest.mark.parametrize("options", [{}, NPU | {"precision": "fp32"}], ids=["host", "npu in fp32"])
@pytest.mark.parametrize("way", THROUGH)
def test_a_value_is_not_rounded_on_its_way_through(way, options):
    (y,) = session(absolute(THROUGH[way]), **options).run(None, {"x": X})
    np.testing.assert_array_equal(y, np.abs(X), strict=True)


@pytest.mark.parametrize("way", ["operators", "moves", "a cast to float32"])
def test_an_npu_keeps_squares_in_float32(way):
    (y,) = session(absolute(THROUGH[way]), **NPU).run(None, {"x": X})
    np.testing.assert_array_equal(y, np.abs(X), strict=True)


@pytest.mark.parametrize("options", [{}, NPU], ids=["host", "npu"])
def test_a_normalisation_that_is_no_composite_keeps_its_variance(options):
    graph = """g (float16[4] x) => (y) { s = Mul(x, x) m = ReduceMean(s) r = Sqrt(m) y = Div(x, r) }"""
    wide = X.astype(np.float64)
    np.testing.assert_allclose(session(graph, **options).run(None, {"x": X})[0], wide / np.mean(wide**2) ** 0.5, 1e-3)


def test_is_inf_finds_the_values_that_overflow_their_type():
    graph = "g (float16[3] x) => (y) { s = Mul(x, x) overflows = IsInf(s) y = Where(overflows, x, s) }"
    (y,) = session(graph).run(None, {"x": np.float16([300, -400, 3])})
    np.testing.assert_array_equal(y, np.float16([300, -400, 9]), strict=True)


def test_constants_fold_in_float32():
    model = parse("g () => (y) { s = Mul(x, x) y = Sqrt(s) }")
    model.graph.initializer.append(onnx.numpy_helper.from_array(X, "x"))
    (y,) = jumar.InferenceSession(model.SerializeToString()).run(None, {})
    np.testing.assert_array_equal(y, np.abs(X), strict=True)


@pytest.mark.parametrize("code", [onnx.TensorProto.FLOAT16, onnx.TensorProto.BFLOAT16])
def test_only_the_models_own_casts_round(code):
    graph = f"""g (float[1] a, float[1] b) => (float[1] kept, float[1] lost) {{
        large = Cast<to = {code}>(a) small = Cast<to = {code}>(b)
        total = Add(large, small) rest = Sub(total, large) kept = Cast<to = 1>(rest)
        rounded = Cast<to = {code}>(total) none = Sub(rounded, large) lost = Cast<to = 1>(none) }}"""
    assert run(graph, a=np.float32([4097]), b=np.float32([1])) == [[1], [0]]


def test_outputs_keep_the_models_types():
    graph = """g (float16[4] x) => (y, mean, bits, items) {
        y, mean = LayerNormalization(x, x) s = Add(x, x) bits = BitCast<to = 4>(s) items = SequenceConstruct(s) }"""
    y, mean, bits, items = session(graph, 26).run(None, {"x": X})
    assert (y.dtype, mean.dtype) == (np.float16, np.float32)
    np.testing.assert_array_equal(bits, (X + X).view(np.uint16), strict=True)
    np.testing.assert_array_equal(items[0], X + X, strict=True)


def test_mixing_float16_with_float32_is_still_an_error():
    with pytest.raises(jumar.Error, match="differ in type"):
        run("g (float16[4] x, float[4] z) => (y) { s = Neg(x) y = Add(s, z) }", x=X, z=X.astype(np.float32))


@pytest.mark.parametrize("operator", ["Attention", "GroupQueryAttention"])
def test_attention_writes_its_cache_in_16_bits(operator, save):
    calls = {
        "Attention": 'Attention<q_num_heads = 1, kv_num_heads = 1>(q, q, q, "", k, v)',
        "GroupQueryAttention": """com.microsoft.GroupQueryAttention<num_heads = 1, kv_num_heads = 1>(
            q, q, q, k, v, last, total)""",
    }
    path = save(f"""g (float16[2, 1, 8] x, float16[2, 1, P, 8] k, float16[2, 1, P, 8] v) => (y, keys, values)
        <int32[2] last = {{5, 5}}, int32 total = {{6}}> {{ q = Tanh(x) y, keys, values = {calls[operator]} }}""")
    plan = cli("explain", path, "--dim", "P=5", "--no-fuse").stdout
    assert set(re.findall(r" (?:Concat|Pad|Scatter) +(float\d+)", plan)) == {"float16"}


def test_a_cached_plan_hands_on_unrounded_values(tmp_path):
    for _ in range(2):
        with session(absolute(THROUGH["a cut"]), cache_dir=tmp_path) as cached:
            np.testing.assert_array_equal(cached.run(None, {"x": X})[0], np.abs(X), strict=True)
    assert any(tmp_path.iterdir())


@pytest.mark.parametrize("keys", ["Identity(k)", "Concat<axis = 1>(k, q)"])
def test_keys_that_are_also_values_are_converted_once_and_not_transposed(keys, save):
    path = save(f"""g (float16[2, 1, 8] x, float16[2, 5, 8] k) => (y, keys) {{ q = Tanh(x) keys = {keys}
        t = Transpose<perm = [0, 2, 1]>(keys) s = MatMul(q, t) p = Softmax(s) y = MatMul(p, keys) }}""")
    plan = cli("explain", path, "--no-fuse").stdout
    assert len(re.findall(r" Cast +float32\[2,[56],8]", plan)) == 1
    assert " View " not in plan


def test_an_activation_that_is_also_an_output_is_read_unrounded():
    x = np.array([-0.7954, -1.332, -0.2578, -0.538], np.float16)
    graph = "g (float16[4] x) => (float16[4] y, float16[4] e) { e = Elu(x) m = ReduceMean(e) y = Sub(e, m) }"
    y, _ = session(graph).run(None, {"x": x})
    exact = np.expm1(x.astype(np.float64))
    np.testing.assert_array_equal(y, (exact - exact.mean()).astype(np.float16))
