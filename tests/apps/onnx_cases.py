"""Writes ONNX test directories and runs `jumar check` on them."""

import json
import subprocess

import onnx
from helpers import BUILD


def check(*arguments, **options):
    """The report of each case, by its name."""
    command = [BUILD / "bin/jumar", "check", "--json", *arguments]
    result = subprocess.run(command, capture_output=True, text=True, timeout=800, **options)
    assert result.returncode in (0, 1) and result.stdout, f"exit status {result.returncode}: {result.stderr}"
    return {case["name"]: case for case in json.loads(result.stdout)["cases"]}


def assert_all_pass(reports):
    failures = [f"{name}: {case['status']}: {case['error']}" for name, case in reports.items() if "error" in case]
    assert not failures, f"{len(failures)} of {len(reports)} failed:\n" + "\n".join(failures[:40])


def write_case(folder, model, data_sets):
    """Each data set is a pair: the inputs by name, and the outputs in order."""
    folder.mkdir(parents=True)
    onnx.save(model, folder / "model.onnx")
    for number, (inputs, outputs) in enumerate(data_sets):
        data_set = folder / f"test_data_set_{number}"
        data_set.mkdir()
        for index, (name, array) in enumerate(inputs.items()):
            onnx.save_tensor(onnx.numpy_helper.from_array(array, name), data_set / f"input_{index}.pb")
        for index, array in enumerate(outputs):
            onnx.save_tensor(onnx.numpy_helper.from_array(array), data_set / f"output_{index}.pb")
