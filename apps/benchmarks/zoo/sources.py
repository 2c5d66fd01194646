"""Where model files come from: the Hugging Face hub, or one of PyTorch's two exporters."""

import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any, Protocol

import torch
from huggingface_hub import hf_hub_download

from case_files import Arrays

# Tensor name -> axis -> the symbol for its length.
Axes = dict[str, dict[int, str]]


class Adapter(torch.nn.Module):
    """Gives a model a signature of plain tensors."""

    def __init__(self, model: torch.nn.Module, call: Callable[..., Any]) -> None:
        super().__init__()
        self.model = model
        self.call = call
        self.eval()

    def forward(self, *tensors: torch.Tensor) -> Any:
        return self.call(self.model, *tensors)


class Exporter(Protocol):
    def __call__(self, model: Adapter, example: Arrays, outputs: list[str], axes: Axes, path: Path) -> None: ...


def _export(model: Adapter, example: Arrays, outputs: list[str], path: Path, **options: Any) -> None:
    tensors = tuple(torch.from_numpy(array) for array in example.values())
    with torch.no_grad():
        torch.onnx.export(model, tensors, str(path), input_names=list(example), output_names=outputs, **options)


def torchscript(model: Adapter, example: Arrays, outputs: list[str], axes: Axes, path: Path, opset: int = 17) -> None:
    _export(model, example, outputs, path, dynamo=False, dynamic_axes=axes, opset_version=opset)


def dynamo(model: Adapter, example: Arrays, outputs: list[str], axes: Axes, path: Path) -> None:
    shapes = (tuple(axes.get(name, {}) for name in example),)
    _export(model, example, outputs, path, dynamo=True, dynamic_shapes=shapes, verbose=False)


def download(repository: str, file: str) -> Callable[[Path], None]:
    def save(path: Path) -> None:
        shutil.copyfile(hf_hub_download(repository, file), path)

    return save
