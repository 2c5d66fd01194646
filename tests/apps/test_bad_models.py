"""Corpus cases with one thing changed at random. Each must run or be refused, with no crash, hang or broken invariant.

JUMAR_MODELS sets how many, and JUMAR_SEED which.
"""

import os
import random
import resource
from pathlib import Path

import numpy as np
import onnx
from mutations import change_attribute, change_edges, change_input
from onnx_cases import check, write_case

NODE_CASES = Path(onnx.__file__).parent / "backend/test/data/node"
MODELS = int(os.environ.get("JUMAR_MODELS", "1500"))
ADDRESS_SPACE = 4 << 30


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
