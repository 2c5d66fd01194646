"""Runs ONNX models on Ascend NPUs, or on a simulated NPU that computes on the CPU."""

from jumar._core import ModelMetadata, __version__, list_devices
from jumar._declarations import NodeArg
from jumar._errors import Error
from jumar._graph import Graph
from jumar._session import InferenceSession, Session
from jumar._state import State

__all__ = [
    "Error",
    "Graph",
    "InferenceSession",
    "ModelMetadata",
    "NodeArg",
    "Session",
    "State",
    "__version__",
    "list_devices",
]
