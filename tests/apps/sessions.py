import sys

from helpers import BUILD, execute, parse
from onnx import helper, numpy_helper

import jumar

EMULATED_PYTHON = BUILD / "bin/python"  # only a cross build has it
PYTHON = EMULATED_PYTHON if EMULATED_PYTHON.exists() else sys.executable


def session(graph, opset=25, **options):
    return jumar.InferenceSession(parse(graph, opset).SerializeToString(), **options)


def run(graph, **feed):
    return session(graph, 21).run(None, feed)


def in_new_process(graph, script):
    """Runs `script` with `session` ready, and gives what it printed. It must exit cleanly."""
    start = f"""if True:
        import asyncio, os, re, sys, threading, time, numpy as np, jumar
        model = {parse(graph).SerializeToString()!r}
        session = jumar.InferenceSession(model)"""
    result = execute(PYTHON, "-c", start + script, env={"PYTHONPATH": BUILD / "python"})
    assert "Traceback" not in result.stderr, result.stderr
    return result.stdout


def microsoft_session(operator, feed, weights, device="sim", **attributes):
    """Of one com.microsoft node. Its inputs are those of `feed`, and then `weights`, where None is an absent one."""
    names = ["" if array is None else f"w{i}" for i, array in enumerate(weights)]
    graph = helper.make_graph(
        [helper.make_node(operator, [*feed, *names], ["y"], domain="com.microsoft", **attributes)],
        operator,
        [helper.make_tensor_value_info(k, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape) for k, x in feed.items()],
        [helper.make_empty_tensor_value_info("y")],
        [numpy_helper.from_array(array, name) for name, array in zip(names, weights, strict=True) if name],
    )
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    model = helper.make_model(graph, ir_version=10, opset_imports=opsets)
    return jumar.InferenceSession(model.SerializeToString(), devices=[device], strict=True)
