"""Reads and writes ONNX test directories: model.onnx beside test_data_set_N/{input,output}_K.pb."""

from pathlib import Path
from typing import Any

import onnx
from numpy.typing import NDArray

Arrays = dict[str, NDArray[Any]]


def data_set(case: Path, index: int) -> Path:
    return case / f"test_data_set_{index}"


def write_arrays(folder: Path, role: str, arrays: Arrays) -> None:
    folder.mkdir(exist_ok=True)
    for index, (name, array) in enumerate(arrays.items()):
        onnx.save_tensor(onnx.numpy_helper.from_array(array, name), folder / f"{role}_{index}.pb")


def read_arrays(folder: Path, role: str) -> Arrays:
    count = len(list(folder.glob(f"{role}_*.pb")))
    tensors = [onnx.load_tensor(folder / f"{role}_{index}.pb") for index in range(count)]
    return {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in tensors}
