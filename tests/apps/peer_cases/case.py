import zlib
from dataclasses import dataclass

import numpy as np
from onnx import helper, numpy_helper

CASES = {}

# RandomState's streams never change. Each case reseeds it for the next, so an edit disturbs one other case at most.
random = np.random.RandomState(0)


@dataclass
class Case:
    model: bytes
    feed: dict
    atol: float
    unspecified: dict  # For an output's index, a mask of the elements that may hold anything.

    def specified(self, outputs):
        """The outputs, with zeros in place of the unspecified elements."""
        return [np.where(self.unspecified[i], 0, y) if i in self.unspecified else y for i, y in enumerate(outputs)]


@dataclass
class Weight:
    """An input that is an initialiser."""

    array: np.ndarray


def floats(*shape, scale=1.0):
    return np.asarray(random.standard_normal(shape) * scale, np.float32)


def integers(low, high, *shape, dtype=np.int64):
    return np.asarray(random.randint(low, high, shape), dtype)


def weight(*shape, scale=0.5):
    return Weight(floats(*shape, scale=scale))


def case(name, operator, inputs, outputs=1, *, version=21, atol=2e-5, unspecified=None, types=(), **attributes):
    """`outputs` is a count, or the indices of those that are wanted. An input of None is absent.

    `types` declares the outputs' element types, where ONNX Runtime cannot infer them.
    """
    domain, _, op_type = operator.rpartition(".")
    wanted = range(outputs) if isinstance(outputs, int) else outputs
    input_names = ["" if x is None else f"x{i}" for i, x in enumerate(inputs)]
    output_names = [f"y{i}" if i in wanted else "" for i in range(max(wanted) + 1)]
    named = [(key, x) for key, x in zip(input_names, inputs, strict=True) if key]
    feed = {key: np.asarray(x) for key, x in named if not isinstance(x, Weight)}
    results = [helper.make_empty_tensor_value_info(key) for key in output_names if key]
    for result, element_type in zip(results, types, strict=False):
        result.type.tensor_type.elem_type = element_type
    graph = helper.make_graph(
        [helper.make_node(op_type, input_names, output_names, domain=domain, **attributes)],
        name,
        [helper.make_tensor_value_info(k, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape) for k, x in feed.items()],
        results,
        [numpy_helper.from_array(np.asarray(x.array), key) for key, x in named if isinstance(x, Weight)],
    )
    versions = {"": version, "com.microsoft": 1, "ai.onnx.ml": 3}
    model = helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid(*v) for v in versions.items()])
    assert name not in CASES
    CASES[name] = Case(model.SerializeToString(), feed, atol, unspecified or {})
    random.seed(zlib.crc32(name.encode()))
