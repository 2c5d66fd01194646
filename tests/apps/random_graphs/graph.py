"""A graph that is evaluated while it is built, on several data sets at once.

A size is a tuple with one entry for each data set, so it is symbolic exactly where those differ. Beside each value run
two shadows, in which every rounded result is pushed in opposite directions. Their distance from the value is its
tolerance, and a node that magnifies it (a tie, a step, a pole) is refused.

A fifth of the graphs are unrounded: their float64 values stand for float16 ones. Inputs and constants are exact in
float16, but what is computed from them is rounded only by a Cast, and may be far outside float16's range.
"""

import random
from dataclasses import dataclass, field

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper
from onnx.reference import ReferenceEvaluator

from .corrections import CORRECTIONS

DATA_SETS = 3
OPSET = 23
# Well above each type's rounding, to allow for another order of sums and for approximated functions.
NOISE = {np.dtype("float16"): 4e-3, np.dtype("float32"): 2e-5, np.dtype("float64"): 1e-7}
EXACT = {
    *("Abs", "Ceil", "Clip", "Concat", "DepthToSpace", "Expand", "Flatten", "Floor", "Gather", "GatherElements"),
    *("Identity", "Max", "MaxPool", "Min", "Neg", "Pad", "Range", "ReduceMax", "ReduceMin", "Relu", "Reshape", "Round"),
    *("Sign", "Slice", "SpaceToDepth", "Split", "Squeeze", "Tile", "TopK", "Transpose", "Trilu", "Unsqueeze", "Where"),
    *("Compress", "ConstantOfShape", "ScatterND"),
}
SUMS = {"Conv", "ConvTranspose", "CumSum", "Einsum", "Gemm", "MatMul", "ReduceMean", "ReduceSum"}
LARGEST_HALF = 65504
# An output that these make from a float16 input is stored as float16, as a cache is, and later nodes read that.
STORES = {"Concat", "ScatterND", "Where"}


class Unfit(Exception):
    """The step does not apply here, or has no one right result."""


def require(condition):
    if not condition:
        raise Unfit


def as_half(array):
    """Rounds float64 to float16's values."""
    return array.astype(np.float16).astype(np.float64) if array.dtype == np.float64 else array


def fixed(size):
    return (size,) * DATA_SETS if isinstance(size, int) else size


def is_fixed(size):
    return len(set(size)) == 1


@dataclass(eq=False)
class Value:
    name: str
    runs: list  # for each data set: the value, then its shadows
    constant: bool = False
    hidden: bool = False  # inside a subgraph
    unrounded: bool = False  # of its graph
    node: onnx.NodeProto | None = None
    operands: list = field(default_factory=list)
    tolerances: dict = field(default_factory=dict)  # by data set, once they have been needed

    @property
    def arrays(self):
        return [run[0] for run in self.runs]

    @property
    def dtype(self):
        return self.runs[0][0].dtype

    @property
    def declared(self):
        """Its type in the model."""
        return np.dtype(np.float16) if self.unrounded and self.dtype == np.float64 else self.dtype

    @property
    def noise(self):
        return NOISE[np.dtype(np.float32) if self.declared != self.dtype else self.dtype]

    def stored(self, data_set):
        return self.arrays[data_set].astype(self.declared)

    @property
    def shape(self):
        return list(zip(*(array.shape for array in self.arrays), strict=True))

    @property
    def rank(self):
        return self.runs[0][0].ndim

    @property
    def is_float(self):
        return self.dtype.kind == "f"

    @property
    def is_finite(self):
        return all(np.isfinite(array).all() for array in self.arrays)

    def tolerance(self, data_set):
        if data_set not in self.tolerances:
            self.tolerances[data_set] = self.measure_tolerance(data_set)
        return self.tolerances[data_set]

    def measure_tolerance(self, data_set):
        value, *shadows = self.runs[data_set]
        if value is shadows[0] or not value.size:
            return 0
        last_place = np.finfo(self.declared).eps if self.declared != self.dtype else 0
        value = value.astype(np.float64)
        spread = np.nan_to_num(np.maximum(*(np.abs(shadow - value) for shadow in shadows)))
        # Disturbances may cancel in one element, even in the only one.
        return 4 * (spread + spread.mean()) + (self.noise + last_place) * np.nan_to_num(np.abs(value), posinf=0)

    def info(self):
        sizes = [size[0] if is_fixed(size) else "_".join(["n", *map(str, size)]) for size in self.shape]
        return helper.make_tensor_value_info(self.name, helper.np_dtype_to_tensor_dtype(self.declared), sizes)


class Graph:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.numbers = np.random.default_rng(seed)
        self.values = []
        self.has_specials = self.chance(0.25)
        self.unrounded = self.chance(0.2)
        self.has_outliers = self.chance(0.15)
        # Large enough for several tiles and threads, and for Winograd's method to pay.
        self.is_large = self.chance(0.08)
        self.most_elements = 300_000 if self.is_large else 30_000
        self.symbols = [self.new_symbol() for _ in range(2)]

    def chance(self, probability):
        return self.random.random() < probability

    def pick(self, *choices):
        return self.random.choice(choices)

    def new_symbol(self):
        sizes = [self.pick(1, 1, 2, 3, 4, 5, 7, 8, 17) for _ in range(DATA_SETS)]
        if self.chance(0.15):
            sizes[self.random.randrange(DATA_SETS)] = 0
        return tuple(sizes)

    def size(self):
        if self.is_large and self.chance(0.5):
            return self.pick(*map(fixed, [64, 100, 129, 256, 385, 1030]), (130, 1, 513))
        return self.pick(*self.symbols) if self.chance(0.3) else fixed(self.pick(1, 2, 3, 4, 5, 8, 16, 17, 32, 33, 67))

    def draw(self, shape, dtype):
        if dtype.kind == "f":
            return np.asarray(self.numbers.standard_normal(shape), dtype)
        low, high = {"b": (0, 2), "u": (0, 20), "i": (-9, 10)}[dtype.kind]
        return np.asarray(self.numbers.integers(low, high, shape)).astype(dtype)

    def add(self, arrays, **fields):
        runs = [[as_half(array) if self.unrounded else array] * 3 for array in arrays]
        self.values.append(Value(f"v{len(self.values)}", runs, unrounded=self.unrounded, **fields))
        return self.values[-1]

    def input(self, shape, dtype):
        shapes = [[fixed(size)[index] for size in shape] for index in range(DATA_SETS)]
        require(max(np.prod(shape) for shape in shapes) <= self.most_elements)
        arrays = [self.draw(shape, np.dtype(dtype)) for shape in shapes]
        if dtype == np.float64 and self.unrounded and self.chance(0.5):
            for array in arrays:
                array *= 300  # so that squares and products overflow float16
        elif np.dtype(dtype).kind == "f" and shape and self.has_outliers and self.chance(0.5):
            for array in arrays:
                array[..., ::7] *= 1000
        last = arrays[-1].reshape(-1)
        if self.has_specials and last.dtype.kind == "f" and last.size and self.chance(0.5):
            last[self.numbers.integers(0, last.size, 2)] = self.numbers.choice([np.nan, np.inf, -np.inf, 0], 2)
        return self.add(arrays)

    def constant(self, array, dtype=None):
        return self.add([np.asarray(array, dtype)] * DATA_SETS, constant=True)

    def weight(self, shape, dtype, scale=1):
        """A constant, as a rule; an input where the shape is symbolic, and now and then besides."""
        if not all(is_fixed(fixed(size)) for size in shape) or self.chance(0.1):
            return self.input(shape, dtype)
        array = self.draw([fixed(size)[0] for size in shape], np.dtype(dtype))
        return self.constant(array * scale if array.dtype.kind == "f" else array, dtype)

    def node(self, op_type, *operands, outputs=1, **attributes):
        """An operand that is a list holds int64; a number takes the type of the first operand that is a value."""
        dtype = next(x.dtype for x in operands if isinstance(x, Value))
        operands = [
            x if x is None or isinstance(x, Value) else self.constant(x, np.int64 if isinstance(x, list) else dtype)
            for x in operands
        ]
        names = [f"v{len(self.values) + i}" for i in range(outputs)]
        node = helper.make_node(op_type, [x.name if x else "" for x in operands], names, names[0], **attributes)
        operands = [x for x in operands if x]
        runs = self.evaluate(node, operands)
        if self.unrounded and attributes.get("to") == TensorProto.DOUBLE:
            node.attribute[0].i = TensorProto.FLOAT16
        results = [
            Value(
                name,
                [[lane[i] for lane in run] for run in runs],
                unrounded=self.unrounded,
                node=node,
                operands=operands,
            )
            for i, name in enumerate(names)
        ]
        for result in results:
            if result.is_float and op_type not in EXACT:
                self.disturb(result, result.noise)
            has_huge_terms = self.unrounded or self.has_outliers or op_type == "ReduceSum"
            if result.is_float and op_type in SUMS and has_huge_terms:
                self.allow_for_cancellation(result)
            if result.declared != result.dtype and op_type in STORES:
                require(all((np.nan_to_num(np.abs(array), posinf=0) < LARGEST_HALF).all() for array in result.arrays))
                self.disturb(result, np.finfo(np.float16).eps)
            require(all(array.size <= self.most_elements for array in result.arrays))
            require_stable(result)
        self.values += results
        return results[0] if outputs == 1 else results

    def adopt(self, op_type, explicit, captured, runs, **attributes):
        """A node with one output that the caller has evaluated."""
        name = f"v{len(self.values)}"
        node = helper.make_node(op_type, [x.name if x else "" for x in explicit], [name], name, **attributes)
        self.values.append(
            Value(name, runs, unrounded=self.unrounded, node=node, operands=[x for x in explicit if x] + captured)
        )
        return self.values[-1]

    def evaluate(self, node, operands):
        reference = ReferenceEvaluator(node, opsets={"": OPSET}, new_ops=CORRECTIONS)
        runs = []
        for data_set in range(DATA_SETS):
            lanes = []
            for lane in range(3):
                feed = {x.name: x.runs[data_set][lane] for x in operands}
                if lane and all(feed[x.name] is x.runs[data_set][0] for x in operands):
                    lanes.append(lanes[0])
                    continue
                try:
                    lanes.append(self.compute(reference, node, feed))
                except (ValueError, IndexError, TypeError, RuntimeError, ArithmeticError) as error:
                    raise Unfit from error
            runs.append(lanes)
        require(all(len({lane[i].ndim for run in runs for lane in run}) == 1 for i in range(len(node.output))))
        return runs

    def compute(self, reference, node, feed):
        """Float16 is computed in float64, and rounded afterwards."""
        if node.op_type == "Cast":
            if self.unrounded and node.attribute[0].i != TensorProto.FLOAT:
                feed = {name: as_half(x) for name, x in feed.items()}
            (y,) = map(np.asarray, reference.run(None, feed))
            return [as_half(y) if self.unrounded else y]
        halves = {name: x.astype(np.float64) for name, x in feed.items() if x.dtype == np.float16}
        results = [np.asarray(y) for y in reference.run(None, feed | halves)]
        # Past float16's range, the host goes on with the true value and an NPU may have infinity.
        require(
            not halves
            or all((np.abs(y[np.isfinite(y)]) < LARGEST_HALF).all() for y in results if y.dtype == np.float64)
        )
        return [y.astype(np.float16) if halves and y.dtype == np.float64 else y for y in results]

    def disturb(self, value, noise):
        for run in value.runs:
            require(run[1].shape == run[0].shape == run[2].shape)
            size = np.nan_to_num(np.abs(run[0].astype(np.float64)), posinf=0)
            # A sum's error follows its terms' size, not its own, and the other results hint at that.
            push = noise * (size + 0.1 + 0.25 * (size.mean() if size.size else 0))
            push = push * self.numbers.uniform(0.5, 1.5, size.shape) * self.numbers.choice([-1, 1], size.shape)
            run[1:] = [np.asarray(run[1] + push, value.dtype), np.asarray(run[2] - push, value.dtype)]

    def allow_for_cancellation(self, value):
        """Pushes a sum's shadows further, by a few of the last places of the sum of its terms' sizes."""
        reference = ReferenceEvaluator(value.node, opsets={"": OPSET}, new_ops=CORRECTIONS)
        last_place = np.finfo(np.float64 if value.declared == np.float64 else np.float32).eps
        for data_set, run in enumerate(value.runs):
            feed = {x.name: x.arrays[data_set] for x in value.operands}
            sizes = {name: np.abs(x.astype(np.float64)) for name, x in feed.items() if x.dtype.kind == "f"}
            error = 4 * last_place * np.nan_to_num(reference.run(None, feed | sizes)[0], posinf=0)
            run[1:] = [np.asarray(shadow + np.copysign(error, shadow - run[0]), value.dtype) for shadow in run[1:]]

    @property
    def visible(self):
        return [value for value in self.values if not value.hidden]

    def leaves(self):
        used = {x for value in self.visible for x in value.operands}
        return [value for value in self.visible if value.node and value not in used]


def require_stable(value):
    for exact, *shadows in value.runs:
        for shadow in shadows:
            if shadow is exact:
                continue
            require(shadow.shape == exact.shape)
            if not value.is_float:
                require(np.array_equal(shadow, exact))
                continue
            slack = 0.1 if value.dtype == np.float16 else 0.02
            if (np.abs(shadow - exact) <= slack).all():  # the usual case, and far quicker than allclose
                continue
            # Beside huge neighbours, a small element may be off by more.
            typical = np.nan_to_num(np.abs(exact.astype(np.float64)), posinf=0).mean() if exact.size else 0
            require(np.allclose(shadow, exact, rtol=slack, atol=slack * max(1, typical / 100), equal_nan=True))
        # Far from overflow, which another order of operations may meet or miss.
        limit = 1e4 if value.dtype == np.float16 else 1e12 if value.declared != value.dtype else 1e7
        require(not (np.isfinite(exact) & (np.abs(exact.astype(np.float64)) > limit)).any())


@dataclass
class Model:
    """The part of a graph that computes `outputs`, with the values in `cuts` as inputs."""

    outputs: list
    cuts: frozenset = frozenset()

    @property
    def values(self):
        found, pending = set(), list(self.outputs)
        while pending:
            value = pending.pop()
            if value not in found:
                found.add(value)
                pending += [] if value in self.cuts else value.operands
        return sorted(found, key=lambda value: int(value.name[1:]))

    @property
    def computed(self):
        return [value for value in self.values if value.node and value not in self.cuts]

    @property
    def inputs(self):
        return [value for value in self.values if value in self.cuts or not (value.node or value.constant)]

    def proto(self):
        graph = helper.make_graph(
            {value.node.name: value.node for value in self.computed}.values(),
            "random",
            [value.info() for value in self.inputs],
            [helper.make_empty_tensor_value_info(value.name) for value in self.outputs],
            [numpy_helper.from_array(value.stored(0), value.name) for value in self.values if value.constant],
        )
        return helper.make_model(graph, ir_version=11, opset_imports=[helper.make_opsetid("", OPSET)])
