"""Compares the simulator's timing model with published measurements, and repeats its fit."""

import json
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from locations import MODELS, ROOT
from planning import jumar, print_heading, print_row

SIZES = [1024, 2048, 4096, 8192]
# zzc0721/torch-performance-test-data, issue 109
MATMUL_TFLOPS = {"float16": [98.1, 251.0, 314.5, 305.5], "float": [46.3, 76.9, 84.5, 80.4]}
# Ascend/ModelZoo-PyTorch, ACL_PyTorch/built-in: the model, its sizes, and samples a second by batch
TOKENS = ["sequence=512"]
MODEL_RATES: list[tuple[str, list[str], dict[int, float]]] = [
    ("resnet50", [], {64: 4250}),
    ("bert", TOKENS, {1: 177.8, 4: 221.8, 32: 218.5}),
    ("gpt2", [*TOKENS, "total=512", "past=0"], {1: 149, 8: 189}),
]
ELEMENTWISE = {"Add", "Sub", "Mul", "Div", "Pow", "Relu", "Gelu", "GeluTanh", "Tanh", "Cast", "Select"}


def explain(model: Path, device: str, *options: str) -> Any:
    return jumar("explain", str(model), "--no-run", "--device", device, *options)


def matmuls() -> None:
    print_heading("Type", "n", "Published, µs", "Modelled, µs", "Error")
    published, modelled = [], []
    with tempfile.TemporaryDirectory() as folder:
        model = Path(folder) / "matmul.onnx"
        for dtype, figures in MATMUL_TFLOPS.items():
            graph = f"g ({dtype}[n, n] x) => ({dtype}[n, n] y) {{ y = MatMul(x, x) }}"
            onnx.save(onnx.parser.parse_model('<ir_version: 10, opset_import: ["": 21]> ' + graph), model)
            for n, tflops in zip(SIZES, figures, strict=True):
                published.append(2e-6 * n**3 / tflops)
                modelled.append(explain(model, "sim:910b2", "--dim", f"n={n}")["modelled_us"])
                error = modelled[-1] / published[-1] - 1
                print_row(dtype, n, f"{published[-1]:,.1f}", f"{modelled[-1]:,.1f}", f"{error:+.0%}")

    # Each time is start + work / efficiency, so least squares on the relative error gives both.
    timing = json.loads((ROOT / "hal/profiles/910b2.json").read_text())["timing"]
    work = (np.array(modelled) - timing["cube_start_us"]) * timing["cube_efficiency"]
    terms = np.stack([np.ones_like(work), work], axis=1) / np.array(published)[:, None]
    start, slowness = np.linalg.lstsq(terms, np.ones_like(work))[0]
    print(f"\nThe best fit is cube_start_us = {start:.1f} and cube_efficiency = {1 / slowness:.2f}.\n")


def fused_us(tasks: list[dict[str, Any]]) -> float:
    """The tasks' time in sequence, without the elementwise ones that follow a kernel whose result only they read."""
    readers: dict[int, int] = {}
    for task in tasks:
        for source in set(task["reads"]):
            readers[source] = readers.get(source, 0) + 1
    kernels = {task["id"] for task in tasks if task["engine"] != "local"}
    return float(
        sum(
            task["duration_us"]
            for task in tasks
            if task["op"] not in ELEMENTWISE or not any(s in kernels and readers[s] == 1 for s in task["reads"])
        )
    )


def models() -> None:
    print_heading("Model", "Batch", "Published, ms", "Modelled, ms", "Ratio", "With tails fused, ms", "Ratio")
    for name, sizes, rates in MODEL_RATES:
        for batch, rate in rates.items():
            dims = [argument for size in [f"batch={batch}", *sizes] for argument in ("--dim", size)]
            plan = explain(MODELS / name / "model.onnx", "sim:310p3", "--precision", "fp16", "--streams", "1", *dims)
            published = 1e3 * batch / rate
            times = [plan["modelled_us"] / 1e3, fused_us(plan["slices"][0]["tasks"]) / 1e3]
            cells = [cell for ms in times for cell in (f"{ms:.1f}", f"{ms / published:.2f}")]
            print_row(name, batch, f"{published:.1f}", *cells)


if __name__ == "__main__":
    matmuls()
    models()
