from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from jumar.onnxruntime._values import OrtValue, array_at, require_cpu

if TYPE_CHECKING:
    from jumar.onnxruntime._session import InferenceSession


class IOBinding:
    """Inputs and outputs that stay the same from run to run. Their memory is read and written in place."""

    def __init__(self, session: "InferenceSession") -> None:
        self._session = session
        self._input_names = {
            argument.name for argument in session.get_inputs() + session.get_overridable_initializers()
        }
        self._inputs: dict[str, Any] = {}
        self._outputs: dict[str, OrtValue] = {}  # the latest results, in the order of binding
        self._buffers: dict[str, NDArray[Any]] = {}  # for the outputs that the caller gave memory

    def bind_cpu_input(self, name: str, arr_on_cpu: Any) -> None:
        if name not in self._input_names:
            raise RuntimeError(f"the model has no input '{name}'")
        self._inputs[name] = arr_on_cpu

    def bind_input(
        self, name: str, device_type: str, device_id: int, element_type: Any, shape: Sequence[int], buffer_ptr: int
    ) -> None:
        require_cpu(device_type)
        self.bind_cpu_input(name, array_at(buffer_ptr, element_type, shape))

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        self.bind_cpu_input(name, ortvalue._content)

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: Any = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        """Without `buffer_ptr`, each run allocates the output."""
        require_cpu(device_type)
        if buffer_ptr is None:
            self._outputs[name] = OrtValue(None)
            self._buffers.pop(name, None)
        elif element_type is None or shape is None:
            raise ValueError("an output with buffer_ptr needs its element_type and its shape")
        else:
            self.bind_ortvalue_output(name, OrtValue(array_at(buffer_ptr, element_type, shape)))

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        self._buffers[name] = ortvalue.numpy()
        self._outputs[name] = ortvalue

    def get_outputs(self) -> list[OrtValue]:
        return list(self._outputs.values())

    def copy_outputs_to_cpu(self) -> list[Any]:
        return [value.numpy().copy() if value.is_tensor() else value._content for value in self._outputs.values()]

    def clear_binding_inputs(self) -> None:
        self._inputs.clear()

    def clear_binding_outputs(self) -> None:
        self._outputs.clear()
        self._buffers.clear()

    def synchronize_inputs(self) -> None:
        """Host memory needs no waiting for."""

    def synchronize_outputs(self) -> None:
        """A run returns only when its outputs are complete."""

    def _separate_buffers(self) -> dict[str, NDArray[Any]]:
        """The buffers that a run may write directly. One that is also an input is filled after the run instead."""
        inputs = [value for value in self._inputs.values() if isinstance(value, np.ndarray)]
        return {
            name: buffer
            for name, buffer in self._buffers.items()
            if not any(np.may_share_memory(buffer, array) for array in inputs)
        }

    def _store(self, results: Sequence[OrtValue]) -> None:
        for name, result in zip(self._outputs, results, strict=True):
            buffer = self._buffers.get(name)
            if buffer is None:
                self._outputs[name] = result
            elif result._content is not buffer:
                self._outputs[name].update_inplace(result)
