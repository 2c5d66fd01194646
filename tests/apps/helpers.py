import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import onnx
import pytest

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("JUMAR_BUILD", ROOT / "build/release"))

AFFINE = "g (float[N, 3] x, float[3] b) => (float[N, 3] y, float[N, 3] z) { [add] y = Add(x, b) [relu] z = Relu(y) }"
ENDLESS = """g (float[2] x) => (float[2] y) <bool go = {1}> {
    y = Loop("", go, x) <body = body (int64 i, bool c, float[2] v) => (bool d, float[2] w) {
        d = Identity(c) w = Neg(v)
    }>
}"""


def parse(graph, opset=25):
    opsets = f'["": {opset}, "ai.onnx.ml": 3, "com.microsoft": 1, "com.example": 1]'
    return onnx.parser.parse_model(f"<ir_version: 13, opset_import: {opsets}> {graph}")


def execute(*command, status=0, **options):
    result = subprocess.run([str(word) for word in command], capture_output=True, text=True, timeout=300, **options)
    assert result.returncode == status, result.stdout + result.stderr
    return result


def cli(*arguments, **options):
    return execute(BUILD / "bin/jumar", *arguments, **options)


def cli_json(*arguments, **options):
    return json.loads(cli(*arguments, "--json", **options).stdout)


def system_program(name):
    """A program outside Jumar's environment. CI installs it; elsewhere a test that lacks it is skipped."""
    path = shutil.which(name, path=os.defpath)
    if not path:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{name} is not installed")
    return path


def code_blocks(page, language):
    blocks = re.findall(rf"^```{language}\n(.*?)^```", (ROOT / "docs" / page).read_text(), re.DOTALL | re.MULTILINE)
    assert blocks
    return blocks
