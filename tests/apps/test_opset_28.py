"""What opset 28 added or changed. The corpus of onnx 1.22 ends at opset 27, so NumPy gives the expected values."""

import numpy as np
import pytest
from helpers import parse
from sessions import session

import jumar

RANDOM = np.random.default_rng(0)


def run(graph, **feed):
    (result,) = session(graph, 28).run(None, feed)
    return result


@pytest.mark.parametrize(("name", "dtype"), [("float", np.float32), ("float16", np.float16), ("double", np.float64)])
def test_swiglu(name, dtype):
    a, b = RANDOM.standard_normal((2, 3, 5)).astype(dtype)
    y = run(f"g ({name}[N,5] a, {name}[N,5] b) => ({name}[N,5] y) {{ y = SwiGLU <alpha = 0.5> (a, b) }}", a=a, b=b)
    gate = a.astype(np.float64)
    np.testing.assert_allclose(y, gate / (1 + np.exp(-0.5 * gate)) * b, rtol=8 * np.finfo(dtype).eps)


def test_swiglu_does_not_broadcast():
    graph = "g (float[N] a, float[M] b) => (float[N] y) { y = SwiGLU(a, b) }"
    with pytest.raises(jumar.Error, match="differ in shape"):
        run(graph, a=np.ones(3, np.float32), b=np.ones(1, np.float32))


@pytest.mark.parametrize("mode", ["DCR", "CRD"])
def test_space_to_depth_undoes_depth_to_space(mode):
    x = RANDOM.standard_normal((2, 12, 3, 5)).astype(np.float32)
    settings = f'<blocksize = 2, mode = "{mode}">'
    nodes = f"wide = DepthToSpace {settings} (x) y = SpaceToDepth {settings} (wide)"
    np.testing.assert_array_equal(run(f"g (float[N,C,H,W] x) => (float[N,C,H,W] y) {{ {nodes} }}", x=x), x)


@pytest.mark.parametrize(("name", "dtype"), [("float", np.float32), ("double", np.float64)])
def test_floored_remainder_of_floats(name, dtype):
    values = np.array([0, -0.0, 4, -4, 2, -2, 5.5, -5.5, np.inf, -np.inf, np.nan], dtype)
    a, b = (grid.ravel() for grid in np.meshgrid(values, values))
    y = run(f"g ({name}[N] a, {name}[N] b) => ({name}[N] y) {{ y = Mod(a, b) }}", a=a, b=b)
    with np.errstate(invalid="ignore"):
        expected = np.mod(a, b)
    np.testing.assert_array_equal(y, expected)
    np.testing.assert_array_equal(np.signbit(y[y == 0]), np.signbit(expected[y == 0]))


@pytest.mark.parametrize("dtype", [np.int8, np.int16, np.int32, np.int64])
@pytest.mark.parametrize(("direction", "shift"), [("LEFT", np.left_shift), ("RIGHT", np.right_shift)])
def test_shifts_of_signed_integers(dtype, direction, shift):
    limits = np.iinfo(dtype)
    values = np.array([limits.min, -5, -1, 0, 5, limits.max], dtype)
    amounts = np.array([-1, 0, 1, limits.bits - 1, limits.bits, 100], dtype)
    a, b = (grid.ravel() for grid in np.meshgrid(values, amounts))
    name = limits.dtype.name
    graph = f'g ({name}[N] a, {name}[N] b) => ({name}[N] y) {{ y = BitShift <direction = "{direction}"> (a, b) }}'
    np.testing.assert_array_equal(run(graph, a=a, b=b), shift(a, b))


def test_an_operator_that_runs_as_its_function_body():
    graph = "g (float[4,4] x) => (float[2,2] y) <int64[2] s = {2, 2}> { y = CenterCropPad(x, s) }"
    x = np.arange(16, dtype=np.float32).reshape(4, 4)
    np.testing.assert_array_equal(run(graph, x=x), x[1:3, 1:3])


def test_six_bit_floats_are_refused_by_name():
    model = parse("g (float[2] x) => (float[2] y) { s = Cast <to = 27> (x) y = Cast <to = 1> (s) }", 28)
    with pytest.raises(jumar.Error, match="6-bit floats"):
        jumar.InferenceSession(model.SerializeToString()).run(None, {"x": np.ones(2, np.float32)})
