import asyncio
import json
import os
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

from jumar import _core

StrPath = str | os.PathLike[str]

_ONNX_TYPE_NAMES = {
    "float32": "float",
    "float64": "double",
    "float4_e2m1fn": "float4e2m1",
    "float8_e8m0fnu": "float8e8m0",
}
_CONTAINERS = {
    _core.ValueKind.TENSOR: "{}",
    _core.ValueKind.SEQUENCE: "seq({})",
    _core.ValueKind.OPTIONAL: "optional({})",
    _core.ValueKind.MAP: "map({})",
}


@dataclass(frozen=True)
class NodeArg:
    """An input or output. An axis is a size, a symbol such as "batch", or None."""

    name: str
    type: str
    shape: list[int | str | None]


def _describe(declared: Iterable[_core.ValueInfo], names: list[str]) -> list[NodeArg]:
    def node_arg(info: _core.ValueInfo) -> NodeArg:
        element = _ONNX_TYPE_NAMES.get(info.dtype, info.dtype.replace("_", ""))
        shape = [axis.size if axis.size >= 0 else axis.symbol or None for axis in info.shape or []]
        return NodeArg(info.name, _CONTAINERS[info.kind].format(f"tensor({element})"), shape)

    wanted = set(names)
    return [node_arg(info) for info in declared if info.name in wanted]


class InferenceSession:
    """One model, ready to run. Several threads and tasks may use it at once.

    `options` are the keys of an options file, such as `threads=4`, `precision="bf16"` or `cache_dir="cache"`.
    `providers` is accepted so that code written for ONNX Runtime runs; `device` decides where the model runs.
    """

    def __init__(
        self,
        path_or_bytes: StrPath | bytes,
        *,
        device: str | None = None,
        plugins: Sequence[StrPath] = (),
        providers: object = None,
        **options: Any,
    ) -> None:
        libraries = [os.fspath(plugin) for plugin in plugins]
        if device is not None:
            options["devices"] = [device]
        model = path_or_bytes if isinstance(path_or_bytes, bytes) else os.fspath(path_or_bytes)
        self._runner = _core.Runner(model, libraries, json.dumps(options, default=os.fspath, ensure_ascii=False))
        self._model = self._runner.model
        self._waiters = ThreadPoolExecutor(thread_name_prefix="jumar")

    def run(
        self, output_names: Sequence[str] | None, input_feed: dict[str, Any], *, timeout: float | None = None
    ) -> list[Any]:
        """Runs once and gives the named outputs, or all for None. `timeout` is in seconds. Ctrl-C cancels."""
        return self._runner.run(output_names, input_feed, timeout)

    async def run_async(
        self, output_names: Sequence[str] | None, input_feed: dict[str, Any], *, timeout: float | None = None
    ) -> list[Any]:
        """As `run`, without blocking the event loop. Cancelling the task cancels the request."""
        pending = self._runner.submit(output_names, input_feed, timeout)
        ended = asyncio.get_running_loop().run_in_executor(self._waiters, pending.wait)
        try:
            await asyncio.shield(ended)
        except asyncio.CancelledError:
            pending.cancel()
            await ended  # only then may the caller change its arrays
            raise
        return pending.results()

    def get_inputs(self) -> list[NodeArg]:
        return _describe((info for info in self._model.inputs if not info.has_default), self._runner.inputs)

    def get_overridable_initializers(self) -> list[NodeArg]:
        return _describe((info for info in self._model.inputs if info.has_default), self._runner.inputs)

    def get_outputs(self) -> list[NodeArg]:
        return _describe(self._model.outputs, self._runner.outputs)

    def get_modelmeta(self) -> _core.ModelMetadata:
        return self._model.metadata

    def explain(self, input_feed: dict[str, Any]) -> dict[str, Any]:
        """Runs once and gives the plan, as `jumar explain --json` does."""
        plan: dict[str, Any] = json.loads(self._runner.explain(input_feed))
        return plan

    def set_variable(self, name: str, value: Any) -> None:
        """Copies `value` to the device, for a name in the option `variables`, after the requests already started."""
        self._runner.set_variable(name, value)

    def get_variable(self, name: str) -> Any:
        """A copy of the variable, after the requests already started."""
        return self._runner.variable(name)

    def close(self) -> None:
        """Cancels unfinished requests and frees the threads and the memory. Dropping the session does so too."""
        self._runner.close()
        self._waiters.shutdown()

    def __enter__(self) -> "InferenceSession":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
