"""A model's inputs and outputs, in ONNX Runtime's notation."""

from collections.abc import Iterable
from dataclasses import dataclass

from jumar import _core

_ONNX_TYPE_NAMES = {
    "float32": "float",
    "float64": "double",
    "float4_e2m1fn": "float4e2m1",
    "float8_e8m0fnu": "float8e8m0",
}


@dataclass(frozen=True)
class NodeArg:
    """An input or output. An axis is a size, a symbol such as "batch", or None."""

    name: str
    type: str
    shape: list[int | str | None]


def onnx_type_name(dtype: str) -> str:
    """ONNX's name for an element type that NumPy calls `dtype`."""
    return _ONNX_TYPE_NAMES.get(dtype, dtype.replace("_", ""))


def _type_of(declared: _core.ValueInfo) -> str:
    text = f"tensor({onnx_type_name(declared.dtype)})"
    for container in reversed(declared.containers):
        if container.kind == _core.ValueKind.MAP:
            text = f"map({onnx_type_name(container.key)},{text})"
        elif container.kind == _core.ValueKind.SEQUENCE:
            text = f"seq({text})"
        else:
            text = f"optional({text})"
    return text


def _axis_of(dimension: _core.Dimension) -> int | str | None:
    if dimension.size >= 0:
        return dimension.size
    return dimension.symbol or None


def describe(declarations: Iterable[_core.ValueInfo], names: Iterable[str]) -> list[NodeArg]:
    """Describes those of `declarations` that `names` lists."""
    wanted = set(names)
    return [
        NodeArg(declared.name, _type_of(declared), [_axis_of(dimension) for dimension in declared.shape or []])
        for declared in declarations
        if declared.name in wanted
    ]
