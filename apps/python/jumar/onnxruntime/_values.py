"""OrtValue wraps what Jumar's own calls take and give: a NumPy array, a list, a dict or None."""

import ctypes
import math
import numbers
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jumar import _arrays, _core
from jumar._declarations import onnx_type_name
from jumar.onnxruntime._enums import OrtAllocatorType, OrtMemType
from jumar.onnxruntime._errors import translated


def require_cpu(device_type: str) -> None:
    if device_type.lower() != "cpu":
        raise RuntimeError(f"values must be on 'cpu', not '{device_type}'; Jumar copies them to the device as needed")


def dtype_of(element_type: Any) -> np.dtype[Any]:
    """`element_type` is a NumPy type, or a number from ONNX's TensorProto."""
    if isinstance(element_type, numbers.Integral):
        with translated():
            return _arrays.dtype_named(_core.dtype_name(int(element_type)))
    dtype: np.dtype[Any] = np.dtype(element_type)
    return dtype


def _require_plain_bytes(dtype: np.dtype[Any]) -> None:
    if dtype.kind in "OSUT" or (dtype.itemsize == 1 and dtype.name in _arrays.PACKED_BITS):
        raise RuntimeError(f"raw memory cannot be read as {dtype}; give a NumPy array of that type")


def array_at(address: int, element_type: Any, shape: Sequence[int]) -> NDArray[Any]:
    """An array over memory that the caller keeps alive."""
    dtype = dtype_of(element_type)
    _require_plain_bytes(dtype)
    if math.prod(shape) == 0:
        return np.empty(shape, dtype)
    if not address:
        raise RuntimeError("buffer_ptr is null")
    memory = (ctypes.c_char * (math.prod(shape) * dtype.itemsize)).from_address(address)
    return np.frombuffer(memoryview(memory), dtype).reshape(shape)


@dataclass(frozen=True)
class OrtMemoryInfo:
    name: str
    allocator_type: OrtAllocatorType
    device_id: int
    mem_type: OrtMemType


@dataclass(frozen=True)
class OrtDevice:
    """The host, which is where all values are."""

    @staticmethod
    def make(ort_device_name: str, device_id: int, vendor_id: int = -1) -> "OrtDevice":
        require_cpu(ort_device_name)
        return OrtDevice()

    def device_id(self) -> int:
        return 0

    def device_type(self) -> int:
        return 0


class OrtValue:
    """A value in host memory. A tensor shares its memory with the array that it is made from."""

    def __init__(self, content: Any, declared_type: str = "") -> None:
        self._content = content
        self._declared_type = declared_type

    @classmethod
    def ortvalue_from_numpy(
        cls, numpy_obj: NDArray[Any], /, device_type: str = "cpu", device_id: int = 0, vendor_id: int = -1
    ) -> "OrtValue":
        require_cpu(device_type)
        return cls(np.require(numpy_obj, requirements=["C", "ALIGNED"]))

    @classmethod
    def ortvalue_from_numpy_with_onnx_type(cls, data: NDArray[Any], /, onnx_element_type: int) -> "OrtValue":
        dtype = dtype_of(onnx_element_type)
        _require_plain_bytes(dtype)
        if dtype.itemsize != data.itemsize:
            raise RuntimeError(f"{data.dtype} cannot be read as {dtype}, whose elements have another size")
        return cls.ortvalue_from_numpy(data.view(dtype))

    @classmethod
    def ortvalue_from_shape_and_type(
        cls,
        shape: Sequence[int],
        element_type: Any,
        device_type: str = "cpu",
        device_id: int = 0,
        vendor_id: int = -1,
        memory_info: OrtMemoryInfo | None = None,
    ) -> "OrtValue":
        require_cpu(memory_info.name if memory_info else device_type)
        return cls(np.zeros(shape, dtype_of(element_type)))

    @classmethod
    def from_dlpack(cls, data: Any, /) -> "OrtValue":
        return cls(np.from_dlpack(data))

    def numpy(self) -> NDArray[Any]:
        if not isinstance(self._content, np.ndarray):
            raise RuntimeError("this OrtValue holds no tensor")
        return self._content

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return np.array(self.numpy(), dtype) if copy else np.asarray(self.numpy(), dtype)

    def __dlpack__(self, **options: Any) -> Any:
        return self.numpy().__dlpack__(**options)

    def __dlpack_device__(self) -> Any:
        return self.numpy().__dlpack_device__()

    def update_inplace(self, data: "NDArray[Any] | OrtValue") -> None:
        source, target = np.asarray(data), self.numpy()
        if source.size != target.size or source.dtype != target.dtype:
            raise RuntimeError(f"{source.dtype}{source.shape} does not fit an OrtValue of {target.dtype}{target.shape}")
        target[...] = source.reshape(target.shape)

    def data_ptr(self) -> int:
        return self.numpy().ctypes.data

    def shape(self) -> list[int]:
        return list(self.numpy().shape)

    def tensor_size_in_bytes(self) -> int:
        return self.numpy().nbytes

    def data_type(self) -> str:
        if not self.is_tensor():
            return self._declared_type
        return f"tensor({onnx_type_name(self._dtype_name())})"

    def element_type(self) -> int:
        number = _core.dtype_number(self._dtype_name())
        if number is None:
            raise RuntimeError(f"ONNX has no element type {self._dtype_name()}")
        return number

    def device_name(self) -> str:
        return "cpu"

    def has_value(self) -> bool:
        return self._content is not None

    def is_tensor(self) -> bool:
        return isinstance(self._content, np.ndarray)

    def is_tensor_sequence(self) -> bool:
        return isinstance(self._content, list) and all(isinstance(item, np.ndarray) for item in self._content)

    def is_sparse_tensor(self) -> bool:
        return False

    def _dtype_name(self) -> str:
        dtype = self.numpy().dtype
        return "string" if dtype.kind in "OSUT" else dtype.name


def copy_tensors(src: Sequence[OrtValue], dst: Sequence[OrtValue], stream: None = None) -> None:
    for source, target in zip(src, dst, strict=True):
        target.update_inplace(source)
