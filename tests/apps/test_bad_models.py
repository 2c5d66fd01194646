"""Corpus cases with one thing changed at random. Each must run or be refused, with no crash, hang or broken invariant.

JUMAR_MODELS sets how many, and JUMAR_SEED which.
"""

import os
import random
import resource
from pathlib import Path

import numpy as np
import onnx
from onnx import AttributeProto
from onnx_cases import check, write_case

NODE_CASES = Path(onnx.__file__).parent / "backend/test/data/node"
MODELS = int(os.environ.get("JUMAR_MODELS", "1500"))
INTEGERS = [0, 1, -1, 2, 3, -5, 7, 33, 2**40, -(2**40), 2**63 - 1, -(2**63)]
FLOATS = [0, -1, 1e-30, 1e30, np.inf, np.nan]
ADDRESS_SPACE = 4 << 30


def change_attribute(chance, node, inputs):
    if not node.attribute:
        return change_input(chance, node, inputs)
    attribute = chance.choice(node.attribute)
    values = attribute.ints or attribute.floats or attribute.strings
    if chance.random() < 0.15:
        node.attribute.remove(attribute)
    elif attribute.type == AttributeProto.INT:
        attribute.i = chance.choice(INTEGERS)
    elif attribute.type == AttributeProto.FLOAT:
        attribute.f = chance.choice(FLOATS)
    elif attribute.ints and chance.random() < 0.7:
        attribute.ints[chance.randrange(len(values))] = chance.choice(INTEGERS)
    elif values and chance.random() < 0.5:
        values.pop()
    elif values:
        values.append(values[0])


def change_input(chance, node, inputs):
    if not inputs:
        return
    name = chance.choice(list(inputs))
    x = inputs[name]
    kind = chance.choice(["rank", "size", "value", "value", "type"])
    if not x.size:
        return
    if kind == "value" and x.dtype.kind in "if":
        x = x.copy()
        x.flat[chance.randrange(x.size)] = np.array(chance.choice(INTEGERS if x.dtype.kind == "i" else FLOATS)).astype(
            x.dtype
        )
    elif kind == "type":
        x = np.ones(x.shape, chance.choice([np.bool_, np.int8, np.int64, np.float16, np.float64, np.complex64]))
    elif kind == "rank" or not x.ndim:
        x = np.resize(x, chance.choice([(), (x.size,), (1, *x.shape), x.shape[1:]]))
    else:
        shape = list(x.shape)
        axis = chance.randrange(x.ndim)
        shape[axis] = chance.choice([0, 1, shape[axis] + 1])
        x = np.resize(x, shape)
    inputs[name] = x


def change_edges(chance, node, inputs):
    edges = chance.choice([node.input, node.input, node.output])
    if edges and chance.random() < 0.6:
        edges[chance.randrange(len(edges))] = ""
    else:
        edges.append(chance.choice([*inputs, ""]) if edges is node.input else "extra")


def cases_by_operator():
    cases = {}
    for folder in sorted(NODE_CASES.iterdir()):
        model = onnx.load(folder / "model.onnx")
        if len(model.graph.node) == 1 and all(value.type.HasField("tensor_type") for value in model.graph.input):
            cases.setdefault(model.graph.node[0].op_type, []).append(folder)
    del cases["Loop"]  # a change may rightly make it endless
    return list(cases.values())


def test_changed_models_run_or_are_refused(tmp_path):
    chance = random.Random(os.environ.get("JUMAR_SEED", "0"))
    operators = cases_by_operator()
    for number in range(MODELS):
        folder = chance.choice(chance.choice(operators))
        model = onnx.load(folder / "model.onnx")
        inputs = {
            value.name: onnx.numpy_helper.to_array(onnx.load_tensor(folder / f"test_data_set_0/input_{index}.pb"))
            for index, value in enumerate(model.graph.input)
        }
        with np.errstate(all="ignore"):
            chance.choice([change_attribute, change_attribute, change_input, change_input, change_edges])(
                chance, model.graph.node[0], inputs
            )
        for value in model.graph.input:
            value.ClearField("type")
        write_case(tmp_path / f"{number}_{folder.name}", model, [(inputs, [np.zeros(0)])])

    def limit_memory():
        resource.setrlimit(resource.RLIMIT_AS, (ADDRESS_SPACE, ADDRESS_SPACE))

    reports = check(tmp_path, "--threads", "2", preexec_fn=limit_memory)
    assert not [
        f"{name}: {case['error']}" for name, case in reports.items() if "a bug in Jumar" in case.get("error", "")
    ]
    assert MODELS / 4 < sum(case["status"] == "refused" for case in reports.values()) < MODELS
