"""Compares the simulator's timing model with published measurements, and repeats its fit."""

import json
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from locations import MODELS, ROOT
from reports import print_heading, print_row, report

SIZES = [1024, 2048, 4096, 8192]
# https://github.com/zzc0721/torch-performance-test-data/issues/109
MATMUL_TFLOPS = {"float16": [98.1, 251.0, 314.5, 305.5], "float": [46.3, 76.9, 84.5, 80.4]}
# Ascend/ModelZoo-PyTorch, ACL_PyTorch/built-in: the model, its sizes, and samples a second by batch
TOKENS = ["sequence=512"]
MODEL_RATES: list[tuple[str, list[str], dict[int, float]]] = [
    ("resnet50", [], {64: 4250}),
    ("bert", TOKENS, {1: 177.8, 4: 221.8, 32: 218.5}),
    ("gpt2", [*TOKENS, "total=512", "past=0"], {1: 149, 8: 189}),
]


def explain(model: Path, device: str, *options: str) -> Any:
    return report("explain", str(model), "--no-run", "--device", device, *options)


def matmuls() -> bool:
    """Whether each that the card's speed decides is within 25%."""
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

    # The first row is the time of PyTorch's launch on the host, so it says nothing of the card.
    on_card, modelled_on_card = np.array(published[1:]), np.array(modelled[1:])
    # Each time is start + work / efficiency, and least squares on the relative error gives the efficiency.
    timing = json.loads((ROOT / "hal/ascend/profiles/910b2.json").read_text())["timing"]
    work = (modelled_on_card - timing["cube_start_us"]) * timing["cube_efficiency"]
    (slowness,) = np.linalg.lstsq((work / on_card)[:, None], 1 - timing["cube_start_us"] / on_card)[0]
    print(f"\nThe best fit is cube_efficiency = {1 / slowness:.2f}.\n")
    return bool(np.allclose(modelled_on_card, on_card, rtol=0.25, atol=0))


def models() -> bool:
    """Whether each is within a factor of 2 without layout conversions, which the published graphs did not make."""
    print_heading(
        "Model", "Batch", "Published, ms", "Modelled, ms", "Ratio", "Without conversions", "With `fuse: false`"
    )
    profile = json.loads((ROOT / "hal/ascend/profiles/310p3.json").read_text())
    profile["timing"]["converts_layouts"] = False
    close = True
    with tempfile.TemporaryDirectory() as folder:
        unconverted = Path(folder) / "310p3.json"
        unconverted.write_text(json.dumps(profile))
        variants = [["sim:310p3"], [f"sim:{unconverted}"], ["sim:310p3", "--no-fuse"]]
        for name, sizes, rates in MODEL_RATES:
            for batch, rate in rates.items():
                dims = [argument for size in [f"batch={batch}", *sizes] for argument in ("--dim", size)]
                options = ["--precision", "fp16", "--streams", "1", *dims]
                model = MODELS / name / "model.onnx"
                times = [explain(model, device, *more, *options)["modelled_us"] / 1e3 for device, *more in variants]
                published = 1e3 * batch / rate
                ratios = [time / published for time in times]
                print_row(name, batch, f"{published:.1f}", f"{times[0]:.1f}", *(f"{ratio:.2f}" for ratio in ratios))
                close &= 0.5 <= ratios[1] <= 2
    return close


if __name__ == "__main__":
    sys.exit(0 if all([matmuls(), models()]) else 1)
