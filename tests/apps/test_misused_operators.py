"""Whatever is wrong with a node's attributes, shapes, types or data, the caller gets a result or an error."""

import os
import random

import onnx
import pytest
from mutations import change_attribute, change_edges, change_input
from onnx import helper, numpy_helper
from peer_cases import CASES

import jumar

ROUNDS = int(os.environ.get("JUMAR_ROUNDS", "8"))


@pytest.mark.parametrize("name", CASES)
def test_a_spoiled_node_runs_or_is_refused(name):
    for attempt in range(ROUNDS):
        chance = random.Random(f"{name} {attempt}")
        model = onnx.load_from_string(CASES[name].model)
        (node,) = model.graph.node
        weights = {tensor.name: numpy_helper.to_array(tensor) for tensor in model.graph.initializer}
        arrays = weights | CASES[name].feed
        for _ in range(chance.choice([1, 1, 2])):
            chance.choice([change_attribute, change_attribute, change_input, change_input, change_edges])(
                chance, node, arrays
            )
        feed, weights = ({key: arrays[key] for key in keys} for keys in (CASES[name].feed, weights))

        del model.graph.input[:], model.graph.initializer[:]
        for key, array in feed.items():
            dtype = helper.np_dtype_to_tensor_dtype(array.dtype)
            model.graph.input.append(helper.make_tensor_value_info(key, dtype, array.shape))
        model.graph.initializer.extend(numpy_helper.from_array(array, key) for key, array in weights.items())
        try:
            jumar.InferenceSession(model.SerializeToString(), threads=1).run(None, feed, timeout=20)
        except jumar.Error as error:
            assert error.code not in ("internal", "deadline_exceeded"), f"attempt {attempt}: {error}"
