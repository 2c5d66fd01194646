"""The paths that the plain kernels take only at some shapes, against NumPy."""

import numpy as np
import pytest
from sessions import run, session

import jumar

RANDOM = np.random.default_rng(0)
TYPES = {"float": np.float32, "double": np.float64, "int32": np.int32, "int64": np.int64}
REDUCTIONS = {"add": np.add, "mul": np.multiply, "min": np.minimum, "max": np.maximum}


def scatter(name, reduction):
    graph = f"""g ({name}[A, B] x, int64[K, 1] i, {name}[K, B] u) => (y) {{
        y = ScatterND<reduction = "{reduction}">(x, i, u) }}"""
    return session(graph, 21, threads=2)


@pytest.mark.parametrize("reduction", ["none", *REDUCTIONS])
@pytest.mark.parametrize("name", TYPES)
def test_a_scatter_keeps_the_order_of_updates_to_one_row(name, reduction):
    scattering = scatter(name, reduction)
    for rows, width, count in [(50, 1, 300), (7, 5, 30), (37, 1030, 200)]:
        x, updates = (RANDOM.choice([-1, 1, 2], (size, width)).astype(TYPES[name]) for size in (rows, count))
        indices = RANDOM.integers(-rows, rows, (count, 1))
        expected = x.copy()
        for [row], update in zip(indices, updates, strict=True):
            expected[row] = update if reduction == "none" else REDUCTIONS[reduction](expected[row], update)
        np.testing.assert_array_equal(scattering.run(None, {"x": x, "i": indices, "u": updates})[0], expected)


def test_a_scatter_of_wide_rows_refuses_an_index_out_of_range():
    x = np.zeros((200, 1024), np.float32)
    with pytest.raises(jumar.Error, match="out of range"):
        scatter("float", "none").run(None, {"x": x, "i": np.arange(1, 201)[:, None], "u": x})


@pytest.mark.parametrize("name", ["double", "int32", "int64"])
def test_products_of_one_row_or_one_column(name):
    product = session(f"g ({name}[M, K] a, {name}[K, N] b) => (y) {{ y = MatMul(a, b) }}", 21)
    for rows, depth, columns in [(1, 20, 101), (1, 477, 1), (13, 32, 1), (7, 3, 33), (2, 0, 1), (19, 5, 65)]:
        a, b = (RANDOM.integers(-9, 9, shape).astype(TYPES[name]) for shape in [(rows, depth), (depth, columns)])
        np.testing.assert_array_equal(product.run(None, {"a": a, "b": b})[0], a @ b)


@pytest.mark.parametrize("k", [-(2**63), -9, -2, 0, 3, 4, 5, 2**63 - 1])
def test_a_triangle_may_start_anywhere(k):
    x = np.ones((6, 5), np.float32)
    graph = "g (float[6, 5] x, int64 k) => (u, l) { u = Trilu(x, k) l = Trilu<upper = 0>(x, k) }"
    upper, lower = run(graph, x=x, k=np.array(k))
    near = np.clip(k, -10, 10)
    np.testing.assert_array_equal(upper, np.triu(x, near))
    np.testing.assert_array_equal(lower, np.tril(x, near))


@pytest.mark.parametrize(("action", "expected"), [("UPPER", ["AZ@[`{ 09", "ÉZ"]), ("LOWER", ["az@[`{ 09", "éz"])])
def test_only_letters_change_case(action, expected):
    graph = f'g (string[2] x) => (y) {{ y = StringNormalizer<case_change_action = "{action}">(x) }}'
    assert run(graph, x=np.array(["aZ@[`{ 09", "Éz"], object))[0].tolist() == expected
