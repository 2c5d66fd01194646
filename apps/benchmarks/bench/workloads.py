"""What is timed: data sets of the zoo's models and of the small graphs, in named groups."""

import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from bench.graphs import PATTERNS, SWEEP
from bench.irregular import IRREGULAR
from bench.memory_bound import HELD_OUT, MEMORY_BOUND
from case_files import data_set, read_arrays, write_arrays
from locations import GRAPHS, MODELS, ROOT
from zoo.recipe import record

RECIPES = PATTERNS | SWEEP | IRREGULAR | MEMORY_BOUND | HELD_OUT


@dataclass(frozen=True)
class Workload:
    case: Path
    data_sets: Sequence[int] = (0,)
    # Makes a larger batch, from this many copies of each recorded input and output.
    copies: int = 1

    def model(self) -> Path:
        return self.case / "model.onnx"

    def data(self) -> list[Path]:
        if self.copies == 1:
            return [data_set(self.case, index) for index in self.data_sets]
        return [self.case / f"{self.copies}_copies_of_{index}" for index in self.data_sets]

    def prepare(self) -> None:
        if not self.case.exists():
            self.record()
        for index, folder in zip(self.data_sets, self.data(), strict=True):
            if folder.exists():
                continue
            for role in ("input", "output"):
                arrays = read_arrays(data_set(self.case, index), role)
                write_arrays(folder, role, {name: np.concatenate([x] * self.copies) for name, x in arrays.items()})

    def record(self) -> None:
        if self.case.parent == GRAPHS:
            record(RECIPES[self.case.name], self.case)
        else:
            subprocess.run([ROOT / "scripts/zoo", "--no-check", self.case.name], check=True)


def models(*names: str) -> dict[str, Workload]:
    return {name: Workload(MODELS / name) for name in names}


def image_batches(names: list[str], batch: int) -> dict[str, Workload]:
    """An image model's second data set has four images."""
    return {f"{name}-b{batch}": Workload(MODELS / name, [1], copies=batch // 4) for name in names}


LIGHT_CONVOLUTIONAL = ["mobilenetv3", "efficientnet-b0", "regnety", "ghostnet", "mobilenetv2", "shufflenet"]
QUANTIZED_CONVOLUTIONAL = ["resnet50-quantized", "mobilenetv2-quantized", "resnet18-quantized", "shufflenet-quantized"]

GROUPS = {
    "padded": models("reranker", "reranker-optimized", "sentiment", "minilm-pooled", "e5-pooled"),
    "unpadded": {
        f"{name}-128": Workload(MODELS / name, [1]) for name in ("reranker", "sentiment", "minilm-pooled", "e5-pooled")
    },
    "convolutional": models(*LIGHT_CONVOLUTIONAL),
    "convolutional-32": image_batches(LIGHT_CONVOLUTIONAL, 32),
    "int8": models(*QUANTIZED_CONVOLUTIONAL)
    | image_batches(QUANTIZED_CONVOLUTIONAL, 8)
    | {
        "minilm-quantized": Workload(MODELS / "minilm-quantized", [1]),
        "minilm-quantized-b8": Workload(MODELS / "minilm-quantized", [4], copies=2),
    },
    "dense": models("resnet18", "resnet50", "inception-v3", "convnext-tiny", "vit", "bert")
    | {"minilm-512": Workload(MODELS / "minilm", [2])},
    "light": models("lstm", "piper", "mlp") | {"minilm-16": Workload(MODELS / "minilm")},
    "other": models("dinov2", "detr", "t5", "whisper-tiny", "wav2vec2", "forest")
    | {
        "minilm-128": Workload(MODELS / "minilm", [1]),
        "minilm-optimized": Workload(MODELS / "minilm-optimized", [1]),
        "gpt2": Workload(MODELS / "gpt2", range(1, 32)),
        "smollm2-decoder": Workload(MODELS / "smollm2-decoder", range(1, 32)),
    },
    "further": models("mpnet-pooled", "densenet121", "swin-tiny", "mpnet", "smollm2")
    | models("xception", "mixer", "poolformer", "pvt", "hrnet", "inception-v4")
    | models("resnest", "xcit", "tiny-vit", "dpn", "hgnet")
    | models("roberta-classifier", "mobilevit", "levit", "edgenext", "perceptron"),
    # First run after the kernels were tuned.
    "unseen": models("repvit", "efficientformer", "lraspp", "mnasnet-quantized"),
    "patterns": {name: Workload(GRAPHS / name) for name in PATTERNS},
    "memory-bound": {name: Workload(GRAPHS / name) for name in MEMORY_BOUND},
    "held-out": {name: Workload(GRAPHS / name) for name in HELD_OUT},
    "sweep-small": {name: Workload(GRAPHS / name) for name in SWEEP if name.endswith("-small")},
    "sweep-large": {name: Workload(GRAPHS / name) for name in SWEEP if name.endswith("-large")},
    "sweep-irregular": {name: Workload(GRAPHS / name) for name in IRREGULAR},
}
WORKLOADS = {name: workload for group in GROUPS.values() for name, workload in group.items()}
