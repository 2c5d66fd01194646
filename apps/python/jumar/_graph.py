import asyncio
import contextlib
import json
from collections.abc import Mapping, Sequence
from typing import Any

from jumar import _core, _options
from jumar._declarations import NodeArg, describe
from jumar._host import SessionHost
from jumar._source import ModelSource, PathOrBytes, split_options
from jumar._state import State

Feed = Mapping[str, Any]


class Graph:
    """A model in a session. Several threads and tasks may use it at once."""

    def __init__(self, host: SessionHost, id: str) -> None:
        self._host = host
        self.id = id

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Feed,
        run_options: None = None,
        *,
        timeout: float | None = None,
        into: Feed | None = None,
        priority: int = 0,
        state: State | None = None,
    ) -> list[Any]:
        """Runs once and gives the named outputs, or all of them if none is named. Ctrl-C cancels it.

        `timeout` is in seconds. `into` maps names of outputs to the arrays that they are written to. Among
        waiting requests, a higher `priority` goes first. `state` says whose variables the request uses.
        """
        if run_options is not None:
            raise TypeError("run_options must be None; jumar.onnxruntime takes ONNX Runtime's RunOptions")
        handle = state._handle if state else None
        return self._host.graph(self.id).run(output_names, input_feed, timeout, into, None, priority, handle)

    async def run_async(
        self,
        output_names: Sequence[str] | None,
        input_feed: Feed,
        *,
        timeout: float | None = None,
        into: Feed | None = None,
        priority: int = 0,
        state: State | None = None,
    ) -> list[Any]:
        """As `run`, without blocking the event loop. Cancelling the task cancels the request."""
        loop = asyncio.get_running_loop()
        ended: asyncio.Future[tuple[list[Any], BaseException | None]] = loop.create_future()

        def on_end(outputs: list[Any], error: BaseException | None) -> None:
            with contextlib.suppress(RuntimeError):  # the loop was closed, so nobody waits
                loop.call_soon_threadsafe(ended.set_result, (outputs, error))

        graph = self._host.graph(self.id)
        handle = state._handle if state else None
        request = _core.submit(graph, output_names, input_feed, timeout, into, None, priority, handle, on_end)
        try:
            outputs, error = await asyncio.shield(ended)
        except asyncio.CancelledError:
            request.cancel()
            await asyncio.shield(ended)  # only then may the caller change its arrays
            raise
        if error is not None:
            raise error
        return outputs

    def load(self, input_feed: Feed | None = None) -> None:
        """Compiles and loads the plan for inputs like these, or for the declared shapes, and runs nothing."""
        self._host.graph(self.id).load(input_feed)

    def replace(self, model: PathOrBytes, **options: Any) -> None:
        """Switches to another model once it is compiled. Requests that have started finish on the old one.

        Without graph options, the graph keeps those that it has. If the new model fails, the old one stays.
        """
        load_options, graph_options = split_options(options)
        encoded = _options.encode(graph_options) if graph_options else None
        self._host.replace(self.id, ModelSource(model, load_options), encoded)

    def get_inputs(self) -> list[NodeArg]:
        graph = self._host.graph(self.id)
        return describe((declared for declared in graph.model.inputs if not declared.has_default), graph.input_names)

    def get_overridable_initializers(self) -> list[NodeArg]:
        graph = self._host.graph(self.id)
        return describe((declared for declared in graph.model.inputs if declared.has_default), graph.input_names)

    def get_outputs(self) -> list[NodeArg]:
        graph = self._host.graph(self.id)
        return describe(graph.model.outputs, graph.output_names)

    def get_modelmeta(self) -> _core.ModelMetadata:
        return self._host.graph(self.id).model.metadata

    def explain(self, input_feed: Feed | None = None) -> dict[str, Any]:
        """Runs once and gives the plan, as `jumar explain --json` does. Without inputs, it gives the plans so far."""
        plan: dict[str, Any] = json.loads(self._host.graph(self.id).explain(input_feed))
        return plan

    def counters(self) -> dict[str, Any]:
        """What the graph has done since it was added or replaced, such as "succeeded" and "compiles"."""
        return self._host.graph(self.id).counters()

    def profile(self) -> list[dict[str, Any]]:
        """The measured time of each task in the session, slowest first. It needs the option `profile=True`."""
        return self._host.graph(self.id).profile()
