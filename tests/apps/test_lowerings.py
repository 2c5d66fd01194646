"""Single operators with drawn attributes, against onnx.reference.

Each model has open sizes and runs on several data sets, so a guard that a lowering forgot gives a wrong result.
JUMAR_MODELS sets the number of models for each operator, and JUMAR_ORACLE=onnxruntime compares with that instead.
"""

import os
import random
from dataclasses import dataclass, field

import numpy as np
import pytest
from onnx import ValueInfoProto, helper, numpy_helper
from onnx.reference import ReferenceEvaluator
from onnx_cases import assert_all_pass, check, write_case

MODELS = int(os.environ.get("JUMAR_MODELS", "12"))
USE_RUNTIME = os.environ.get("JUMAR_ORACLE") == "onnxruntime"
DATA_SETS = 4
INT64_MAX = 2**63 - 1


@dataclass
class Fixed:
    """An input that is an initialiser."""

    array: np.ndarray


@dataclass
class Node:
    op_type: str
    inputs: list
    attributes: dict = field(default_factory=dict)
    opset: int = 21
    outputs: int = 1


class Draw:
    """`pick`, `number` and `weights` repeat in each data set of a model; `size` and `floats` vary."""

    def __init__(self, seed, data_set):
        self.model = random.Random(seed)
        self.data = np.random.default_rng([seed, data_set])

    def pick(self, *choices):
        return self.model.choice(choices)

    def number(self, low, high):
        return self.model.randint(low, high)

    def weights(self, *shape):
        return Fixed(np.random.default_rng(self.number(0, 999)).standard_normal(shape).astype(np.float32))

    def size(self, low=1, high=6):
        return int(self.data.integers(low, high + 1))

    def sizes(self, rank, low=1, high=6):
        return [self.size(low, high) for _ in range(rank)]

    def floats(self, *shape):
        return self.data.standard_normal(shape).astype(np.float32)

    def bytes(self, dtype, *shape):
        return self.data.integers(0, 256, shape).astype(dtype)

    def axes(self, rank, least=1):
        return [axis - self.pick(0, rank) for axis in self.model.sample(range(rank), self.number(least, rank))]


def ints(values):
    return np.array(values, np.int64)


def slice_(d):
    rank = d.number(1, 3)
    axes = d.axes(rank)
    fixed = d.pick(True, False)

    def bounds():
        values = [d.pick(d.number(-7, 7), d.number(-3, 3), INT64_MAX - 1, -INT64_MAX, 2**31) for _ in axes]
        return Fixed(ints(values)) if fixed else ints(d.sizes(len(axes), -7, 7))

    steps = [d.pick(1, 1, 2, 3, -1, -2) for _ in axes]
    # The reference takes a start before the beginning as NumPy does, and not as ONNX does, when it steps backwards.
    x = d.floats(*d.sizes(rank, 0, 6))
    starts, ends = bounds(), bounds()
    if not USE_RUNTIME and min(steps) < 0:
        starts = Fixed(ints([d.pick(-1, 0, 2, INT64_MAX) for _ in axes]))
    return Node("Slice", [x, starts, ends, Fixed(ints(axes)), Fixed(ints(steps))])


def pad(d):
    rank = d.number(1, 3)
    mode = d.pick("constant", "reflect", "edge", "wrap")
    pads = d.sizes(2 * rank, 0, 2 if USE_RUNTIME else 9)
    return Node("Pad", [d.floats(*d.sizes(rank, 3 if USE_RUNTIME else 1)), ints(pads)], {"mode": mode})


def reshape(d):
    a, b, c = d.sizes(3)
    shapes = [[a, b * c], [0, -1], [-1, c], [c, 0, a], [-1], [1, b, -1, 1], [a * b * c]]
    return Node("Reshape", [d.floats(a, b, c), ints(shapes[d.size(0, len(shapes) - 1)])])


def expand(d):
    shape = d.sizes(3, 0, 3)
    return Node("Expand", [d.floats(*[(size, 1)[d.size(0, 1)] for size in shape[1:]]), ints(shape)])


def tile(d):
    rank = d.number(1, 3)
    return Node("Tile", [d.floats(*d.sizes(rank, 1, 3)), ints(d.sizes(rank, 0, 3))])


def split(d):
    parts = d.number(1, 3)
    if d.pick(True, False):
        return Node("Split", [d.floats(d.size(), d.size(5, 11))], {"axis": -1, "num_outputs": parts}, outputs=parts)
    lengths = d.sizes(parts, 0, 3)
    return Node("Split", [d.floats(sum(lengths), d.size()), ints(lengths)], outputs=parts)


def range_(d):
    dtype = d.pick(np.int64, np.int32, np.float32)
    return Node("Range", [np.array(value, dtype) for value in (*d.sizes(2, -9, 9), d.pick(1, 2, -1, -3))])


def reduce(d):
    op_type = "Reduce" + d.pick("Sum", "Mean", "Max", "Min", "Prod", "L1", "L2", "LogSumExp", "SumSquare")
    rank = d.number(1, 4)
    return Node(op_type, [d.floats(*d.sizes(rank, 1, 4)), Fixed(ints(d.axes(rank, 0)))], {"keepdims": d.pick(0, 1)})


def indices_into(d, size, shape):
    return d.data.integers(-size, size, shape)


def gather_elements(d):
    rank = d.number(1, 3)
    axis = d.number(0, rank - 1)
    shape = d.sizes(rank)
    picked = list(shape)
    picked[axis] = d.size()
    return Node("GatherElements", [d.floats(*shape), indices_into(d, shape[axis], picked)], {"axis": axis})


def scatter_elements(d):
    node = gather_elements(d)
    attributes = node.attributes | {"reduction": d.pick("add", "mul", "min", "max")}
    return Node("ScatterElements", [*node.inputs, d.floats(*node.inputs[1].shape)], attributes)


def gather_nd(d):
    batch, width, rest = d.number(0, 1), d.number(1, 2), d.number(0, 1)
    shape = d.sizes(batch + width + rest)
    picked = shape[:batch] + d.sizes(d.number(1, 2))
    indices = np.stack([indices_into(d, size, picked) for size in shape[batch : batch + width]], -1)
    return Node("GatherND", [d.floats(*shape), indices], {"batch_dims": batch})


def einsum(d):
    equation = d.pick(
        "ij,jk", "bij,bkj->bki", "abc,cd,de->ea", "ii->i", "iji->j", "i,j->ji", "ij,ij->", "...ij,...j->...i",
        "aB,Bc", "abcd,adbe->ec", "ij,k->k", "...i->i...",
    )  # fmt: skip
    sizes = {letter: d.size(1, 4) for letter in "abcdeijkB."}
    terms = equation.split("->")[0].replace("...", "..").split(",")
    return Node("Einsum", [d.floats(*[sizes[letter] for letter in term]) for term in terms], {"equation": equation})


def gemm(d):
    m, k, n = d.sizes(3)
    attributes = {
        "transA": d.pick(0, 1),
        "transB": d.pick(0, 1),
        "alpha": d.pick(1.0, 0.5),
        "beta": d.pick(1.0, 0.0, 2.0),
    }
    a, b = d.floats(m, k), d.floats(k, n)
    c = d.floats(*d.pick((), (n,), (m, 1), (m, n)))
    return Node("Gemm", [a.T if attributes["transA"] else a, b.T if attributes["transB"] else b, c], attributes)


def window(d, rank, dilations=(1, 1, 2)):
    kernel = [d.number(1, 3) for _ in range(rank)]
    attributes = {"kernel_shape": kernel, "strides": [d.number(1, size) for size in kernel]}
    auto_pad = d.pick("NOTSET", "NOTSET", "SAME_UPPER", "SAME_LOWER")
    if auto_pad != "NOTSET":
        return attributes | {"auto_pad": auto_pad}
    pads = [d.number(0, size - 1) for size in kernel * 2]
    return attributes | {"pads": pads, "dilations": [d.pick(*dilations) for _ in kernel]}


def conv(d):
    rank, groups, inputs, outputs = d.number(1, 3), d.pick(1, 1, 2), d.pick(1, 3, 8), d.pick(1, 2, 9)
    attributes = window(d, rank) | {"group": groups}
    if "auto_pad" in attributes and not USE_RUNTIME:
        del attributes["auto_pad"]  # the reference pads by the wrong axes
    x = d.floats(d.size(1, 2), groups * inputs, *d.sizes(rank, 5, 8))
    w = d.weights(groups * outputs, inputs, *attributes["kernel_shape"])
    return Node("Conv", [x, w, d.weights(groups * outputs)], attributes)


def conv_transpose(d):
    rank, inputs, outputs = d.number(1, 2), d.number(1, 3), d.number(1, 3)
    groups = d.pick(1, 2) if USE_RUNTIME else 1
    attributes = window(d, rank) | {"group": groups}
    if USE_RUNTIME and "pads" in attributes:
        attributes["output_padding"] = [d.number(0, stride - 1) for stride in attributes["strides"]]
    x = d.floats(d.size(1, 2), groups * inputs, *d.sizes(rank, 4, 7))
    w = d.weights(groups * inputs, outputs, *attributes["kernel_shape"])
    return Node("ConvTranspose", [x, w, d.weights(groups * outputs)], attributes)


def pool(d):
    op_type, rank = d.pick("MaxPool", "AveragePool", "LpPool"), d.number(1, 3)
    attributes = window(d, rank)
    if not USE_RUNTIME:
        # With pads or ceil_mode, the reference's pools disagree with the specification in many ways.
        attributes = {name: attributes[name] for name in ("kernel_shape", "strides")}
    elif "pads" in attributes:
        attributes["ceil_mode"] = d.pick(0, 1)
    if op_type == "AveragePool":
        attributes["count_include_pad"] = d.pick(0, 1)
    return Node(op_type, [d.floats(*d.sizes(2, 1, 3), *d.sizes(rank, 5, 8))], attributes, opset=22)


def resize(d):
    mode = d.pick("nearest", "linear", "cubic")
    mappings = ["half_pixel", "asymmetric", "pytorch_half_pixel", "half_pixel_symmetric", "align_corners"]
    attributes = {"mode": mode, "coordinate_transformation_mode": d.pick(*mappings)}
    if mode == "nearest":
        attributes["nearest_mode"] = d.pick("round_prefer_floor", "round_prefer_ceil", "floor", "ceil")
    else:
        attributes["antialias"] = d.pick(0, 0, 1)
        attributes["exclude_outside"] = d.pick(0, 1) if mode == "cubic" else 0
    # Powers of two keep the positions exact, so that both sides break ties alike.
    shape = [d.size(1, 2), 2, *[2 ** d.size(3, 4) if mode == "nearest" else d.size(5, 12) for _ in range(2)]]
    # With align_corners, ONNX Runtime rounds the scaled length, which ONNX's own tests do not.
    if d.pick(True, False) and not (USE_RUNTIME and "align_corners" in attributes.values()):
        scales = [d.pick(0.25, 0.5, 1, 2, 4) if mode == "nearest" else d.pick(0.5, 0.75, 1, 1.37, 2) for _ in range(2)]
        return Node("Resize", [d.floats(*shape), None, Fixed(np.array([1, 1, *scales], np.float32))], attributes)
    sizes = [2 ** d.size(1, 5) if mode == "nearest" else d.size(2, 20) for _ in range(2)]
    return Node("Resize", [d.floats(*shape), None, None, ints(shape[:2] + sizes)], attributes)


def normalization(d):
    shape = [d.size(), 4, *d.sizes(d.number(1, 2), 3, 6)]
    x = d.floats(*shape)
    axis = d.number(1, len(shape) - 1)
    return d.pick(
        Node("InstanceNormalization", [x, d.weights(4), d.weights(4)]),
        Node("GroupNormalization", [x, d.weights(4), d.weights(4)], {"num_groups": d.pick(1, 2, 4)}),
        Node("LayerNormalization", [x, d.floats(*shape[axis:]), d.floats(*shape[axis:])], {"axis": axis}, outputs=3),
        Node("RMSNormalization", [x, d.floats(*shape[axis:])], {"axis": axis}, opset=23),
        Node("LogSoftmax", [x], {"axis": axis}),
    )


def quantize(d):
    dtype, axis, block = d.pick(np.uint8, np.int8), d.number(0, 2), d.pick(0, 2, 3)
    shape = d.sizes(3, 4, 7)
    parameters = [-(-size // block) if i == axis else size for i, size in enumerate(shape)] if block else [shape[axis]]
    scale, zero_point = (np.abs(d.floats(*parameters)) + 0.5) / 100, d.bytes(dtype, *parameters)
    attributes = {"axis": axis, "block_size": block}
    return d.pick(
        Node("QuantizeLinear", [d.floats(*shape), scale, zero_point], attributes),
        Node("DequantizeLinear", [d.bytes(dtype, *shape), scale, zero_point], attributes),
    )


def matmul_integer(d):
    m, k, n = d.sizes(3, 1, 9)
    dtype = d.pick(np.uint8, np.int8)
    a, b = d.bytes(np.uint8, *d.pick((), (2,)), m, k) // 2, d.bytes(dtype, k, n)
    return Node("MatMulInteger", [a, b, d.bytes(np.uint8), d.bytes(dtype, *d.pick((), (n,)))])


def attention(d):
    batch, groups, members, size = d.size(1, 3), d.number(1, 2), d.number(1, 3), d.pick(4, 16)
    length, past = d.size(), d.pick(0, 1) * d.size()
    q, k, v = (d.floats(batch, heads, length, size) for heads in (groups * members, groups, groups))
    mask = d.floats(*d.pick((), (batch, 1), (batch, groups * members)), length, past + length)
    caches = [d.floats(batch, groups, past, size) if past else None for _ in range(2)]
    # ONNX Runtime 1.26 disagrees with the reference where a cap meets a mask.
    attributes = {"is_causal": d.pick(0, 1), "softcap": 0.0 if USE_RUNTIME else d.pick(0.0, 0.0, 2.0)}
    return Node("Attention", [q, k, v, d.pick(mask, None), *caches], attributes, opset=23, outputs=3)


def affine_grid(d):
    axes, batch = d.number(2, 3), d.size(1, 2)
    size = ints([batch, 1, *d.sizes(axes, 2, 5)])
    return Node("AffineGrid", [d.floats(batch, axes, axes + 1), size], {"align_corners": d.pick(0, 1)})


def causal_conv(d):
    batch, channels, taps = d.size(1, 2), d.pick(1, 20), d.number(1, 4)
    inputs = [d.floats(batch, channels, d.size()), d.weights(channels, 1, taps), d.pick(None, d.weights(channels))]
    past = d.pick(None, d.floats(batch, channels, taps - 1))
    return Node("CausalConvWithState", [*inputs, past], {"activation": d.pick("none", "silu")}, opset=27, outputs=2)


def loss(d):
    batch, classes, rest = d.size(1, 3), d.size(2, 4), d.sizes(d.number(0, 2), 1, 3)
    inputs = [d.floats(batch, classes, *rest), d.data.integers(0, classes, [batch, *rest])]
    attributes = {"reduction": d.pick("none", "sum", "mean")}
    return Node(d.pick("NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss"), inputs, attributes)


GENERATORS = [
    slice_, pad, reshape, expand, tile, split, range_, reduce, gather_elements, scatter_elements, gather_nd, einsum,
    gemm, conv, conv_transpose, pool, resize, normalization, quantize, matmul_integer, attention, affine_grid, loss,
]  # fmt: skip
if not USE_RUNTIME:
    GENERATORS.append(causal_conv)  # its opset is newer than ONNX Runtime 1.26


def feeds_of(node):
    given = enumerate(node.inputs)
    return {f"x{i}": np.array(x, order="C") for i, x in given if x is not None and not isinstance(x, Fixed)}


def model_of(node):
    names = ["" if x is None else f"x{i}" for i, x in enumerate(node.inputs)]
    outputs = [f"y{i}" for i in range(node.outputs)]
    # ONNX's shape inference takes a Resize's sizes of open length for none.
    fixed_length = "x3" if node.op_type == "Resize" else None
    graph = helper.make_graph(
        [helper.make_node(node.op_type, names, outputs, **node.attributes)],
        "case",
        [
            helper.make_tensor_value_info(
                name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape if name == fixed_length else [None] * x.ndim
            )
            for name, x in feeds_of(node).items()
        ],
        [ValueInfoProto(name=name) for name in outputs],
        [numpy_helper.from_array(x.array, f"x{i}") for i, x in enumerate(node.inputs) if isinstance(x, Fixed)],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", node.opset)], ir_version=10)


def oracle_for(model):
    if not USE_RUNTIME:
        return ReferenceEvaluator(model)
    import onnxruntime

    return onnxruntime.InferenceSession(model.SerializeToString())


@pytest.mark.parametrize("generator", GENERATORS, ids=lambda generator: generator.__name__)
def test_operator_agrees_with_the_oracle(generator, tmp_path):
    for seed in range(MODELS):
        nodes = [generator(Draw(seed, data_set)) for data_set in range(DATA_SETS)]
        model = model_of(nodes[0])
        oracle = oracle_for(model)
        data_sets = [(feeds, map(np.asarray, oracle.run(None, feeds))) for feeds in map(feeds_of, nodes)]
        write_case(tmp_path / f"{nodes[0].op_type}_{seed}", model, data_sets)
    assert_all_pass(check(tmp_path, "--atol", "1e-4"))
