from typing import Any

import numpy as np

_NUMPY_NAMES = {"float": "float32", "double": "float64"}


def _element_name(ort_type: str) -> str:
    if not ort_type.startswith("tensor("):
        raise ValueError(f"{ort_type} is not a tensor type")
    name = ort_type.removeprefix("tensor(").removesuffix(")")
    return _NUMPY_NAMES.get(name, name)


class TypeHelper:
    """Converts a NodeArg's type, such as "tensor(float)"."""

    @staticmethod
    def ort_type_to_numpy_type(ort_type: str) -> Any:
        return np.dtype(_element_name(ort_type)).type

    @staticmethod
    def ort_type_to_torch_type(ort_type: str) -> Any:
        import torch

        return getattr(torch, _element_name(ort_type))
