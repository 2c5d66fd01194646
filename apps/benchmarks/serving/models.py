"""The models that are served, their inputs, and their requests as bytes."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime

from locations import MODELS

Arrays = dict[str, Any]

IDENTITY = "g (float[N, 1] x) => (float[N, 1] y) { y = Identity(x) }"
JOIN = "g (string[N] a, string[N] b) => (string[N] joined) { joined = StringConcat(a, b) }"
RUNNING_SUM = "g (float[N, 2] x, float[N, 2] s) => (float[N, 2] y, float[N, 2] t) { y = Add(x, s) t = Identity(y) }"
OUTPUTS = {"minilm": "last_hidden_state", "pooled": "output"}
DATATYPES = {"float32": "FP32", "int64": "INT64", "object": "BYTES"}


def times(factor: int) -> str:
    return f"g (float[N, 2] x) => (float[N, 2] y) <float k = {{{factor}}}> {{ y = Mul(x, k) }}"


def add_version(repository: Path, name: str, source: str | Path, version: int = 1) -> None:
    """`source` is a model's file, or a graph in ONNX's text syntax."""
    file = repository / name / str(version) / "model.onnx"
    file.parent.mkdir(parents=True)
    if isinstance(source, Path):
        file.symlink_to(source)
    else:
        onnx.save(onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 21]> {source}'), file)


def add_running_sum(repository: Path) -> None:
    add_version(repository, "sum", RUNNING_SUM)
    (repository / "sum/options.yaml").write_text("variables: [{name: s, input: s, output: t}]")


def zoo_file(name: str) -> Path:
    file = MODELS / name / "model.onnx"
    if not file.exists():
        raise SystemExit(f"run `scripts/zoo {name}` first")
    return file


def sentence(tokens: int, random: np.random.Generator) -> Arrays:
    ids = random.integers(1000, 30000, (1, tokens))
    return {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}


def expected_output(file: Path, inputs: Arrays) -> Any:
    return onnxruntime.InferenceSession(file).run(None, inputs)[0]


def post(model: str, body: bytes, headers: str = "") -> bytes:
    head = f"POST /v2/models/{model}/infer HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(body)}\r\n{headers}\r\n"
    return head.encode() + body


def describe(name: str, array: Any) -> dict[str, Any]:
    return {"name": name, "datatype": DATATYPES[array.dtype.name], "shape": array.shape}


def json_request(model: str, inputs: Arrays, **parameters: object) -> bytes:
    tensors = [describe(name, array) | {"data": array.ravel().tolist()} for name, array in inputs.items()]
    return post(model, json.dumps({"inputs": tensors, "parameters": parameters}).encode())


def binary_request(model: str, inputs: Arrays) -> bytes:
    tensors = [
        describe(name, array) | {"parameters": {"binary_data_size": array.nbytes}} for name, array in inputs.items()
    ]
    output = {"name": OUTPUTS.get(model.partition("-")[0], "y"), "parameters": {"binary_data": True}}
    text = json.dumps({"inputs": tensors, "outputs": [output]}).encode()
    data = b"".join(array.tobytes() for array in inputs.values())
    return post(model, text + data, f"Inference-Header-Content-Length: {len(text)}\r\n")
