"""Reads and writes ONNX test directories: model.onnx beside test_data_set_N/{input,output}_K.pb."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray

Arrays = dict[str, NDArray[Any]]


@dataclass(frozen=True)
class Tolerance:
    """A directory's data.json, with the meanings that `jumar check` gives it."""

    rtol: float = 1e-3
    atol: float = 1e-5
    by_norm: bool = False
    min_cosine: float | None = None

    @staticmethod
    def read(case: Path) -> "Tolerance":
        return Tolerance(**json.loads((case / "data.json").read_text()))

    def write(self, case: Path) -> None:
        stated = {name: value for name, value in asdict(self).items() if value is not None}
        (case / "data.json").write_text(json.dumps(stated))

    def allows(self, got: NDArray[Any], expected: NDArray[Any]) -> bool:
        got, expected = got.astype(np.float64), expected.astype(np.float64)
        if self.min_cosine is not None:
            lengths = np.linalg.norm(got, axis=-1) * np.linalg.norm(expected, axis=-1)
            return bool((np.vecdot(got, expected) / lengths >= self.min_cosine).all())
        if self.by_norm:
            return bool(np.linalg.norm(got - expected) <= self.atol + self.rtol * np.linalg.norm(expected))
        return bool(np.allclose(got, expected, self.rtol, self.atol, equal_nan=True))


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
