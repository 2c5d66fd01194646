"""Whatever is wrong with a node's attributes, shapes, types or data, the caller gets a result or an error."""

import os
import random

import numpy as np
import onnx
import pytest
from onnx import AttributeProto, helper, numpy_helper
from peer_cases import CASES

import jumar

ROUNDS = int(os.environ.get("JUMAR_ROUNDS", "8"))
INTEGERS = [0, 1, 2, 3, -1, -2, 7, 2**40, 2**63 - 1, -(2**63)]
REALS = [0, -1, 1e30, -1e30, np.inf, -np.inf, np.nan]


def spoil_attribute(node, choose):
    attribute = choose(node.attribute)
    values = attribute.ints or attribute.floats or attribute.strings
    if choose(range(5)) == 0:
        node.attribute.remove(attribute)
    elif attribute.type == AttributeProto.INT:
        attribute.i = choose(INTEGERS)
    elif attribute.type == AttributeProto.FLOAT:
        attribute.f = choose(REALS)
    elif values and (attribute.strings or choose([True, False])):
        del values[choose([0, -1]) :]
    elif values:
        values[choose(range(len(values)))] = choose(INTEGERS if attribute.ints else REALS)


def spoiled_array(array, choose):
    kind = choose(["value", "value", "size", "size", "rank", "type"])
    if kind == "value" and array.dtype.kind in "fiu" and array.size:
        array = array.copy()
        array.flat[choose(range(array.size))] = np.array(choose(REALS if array.dtype.kind == "f" else INTEGERS)).astype(
            array.dtype
        )
        return array
    if kind == "size" and array.ndim and array.size:
        return array.take(np.arange(choose([0, 0, 1, 2, 9])), choose(range(array.ndim)), mode="wrap")
    if kind == "rank":
        return array[0, ...] if array.ndim and len(array) and choose([True, False]) else array[None]
    return np.ones(array.shape, choose(["f2", "f8", "i1", "i8", "?", "c8"])) if choose(range(6)) else array.astype(str)


@pytest.mark.parametrize("name", CASES)
def test_a_spoiled_node_runs_or_is_refused(name):
    for attempt in range(ROUNDS):
        choose = random.Random(f"{name} {attempt}").choice
        model = onnx.load_from_string(CASES[name].model)
        (node,) = model.graph.node
        weights = {tensor.name: numpy_helper.to_array(tensor) for tensor in model.graph.initializer}
        feed = dict(CASES[name].feed)
        for _ in range(choose([1, 1, 2])):
            key = choose([*feed, *weights])
            if node.attribute and choose([True, False]):
                spoil_attribute(node, choose)
            elif choose(range(8)) == 0:
                node.input[int(key[1:])] = ""
            else:
                arrays = feed if key in feed else weights
                arrays[key] = spoiled_array(arrays[key], choose)

        del model.graph.input[:], model.graph.initializer[:]
        for key, array in feed.items():
            dtype = helper.np_dtype_to_tensor_dtype(array.dtype)
            model.graph.input.append(helper.make_tensor_value_info(key, dtype, array.shape))
        model.graph.initializer.extend(numpy_helper.from_array(array, key) for key, array in weights.items())
        try:
            jumar.InferenceSession(model.SerializeToString(), threads=1).run(None, feed, timeout=20)
        except jumar.Error as error:
            assert error.code not in ("internal", "deadline_exceeded"), f"attempt {attempt}: {error}"
