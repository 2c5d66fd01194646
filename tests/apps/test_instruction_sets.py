import os
import platform
import re

import numpy as np
import onnx
import pytest
from helpers import BUILD, cli_json, execute, parse, system_program

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="these are x86's instruction sets")

SSE2 = os.environ | {"JUMAR_SIMD": "SSE2"}


def instructions_by_target(source):
    listing = execute(system_program("objdump"), "-dC", BUILD / f"hal/CMakeFiles/jumar_hal.dir/{source}.o").stdout
    found = {}
    for function in listing.split("\n\n"):
        if target := re.search(r"::N_(\w+)::", function.partition("\n")[0]):
            found.setdefault(target[1], set()).update(re.findall(r"vpdpbusd|vdpbf16ps", function))
    return found


def test_each_target_has_its_dot_products():
    products = instructions_by_target("cpu/matmul/product.cpp")
    assert products == {"AVX3": {"vpdpbusd", "vdpbf16ps"}, "AVX2": {"vpdpbusd"}, "SSE2": set()}
    rounded = instructions_by_target("cpu/matmul/rounded_matmul.cpp")
    assert rounded == {"AVX3": {"vpdpbusd"}, "AVX2": {"vpdpbusd"}, "SSE2": set()}


def test_devices_names_the_instruction_set():
    devices = {device["name"]: device for device in cli_json("devices", env=SSE2)["devices"]}
    assert devices["cpu"]["description"].endswith("SSE2")


def test_bf16_precision_keeps_float32_without_instructions_for_it(save):
    model = parse("g (float[8, 64] x) => (y) { y = MatMul(x, w) }")
    weights = np.random.default_rng(0).normal(size=(64, 64)).astype(np.float32)
    model.graph.initializer.append(onnx.numpy_helper.from_array(weights, "w"))
    run = ["run", save(model)]
    assert cli_json(*run, "--precision", "bf16", env=SSE2) == cli_json(*run, env=SSE2)
