"""Runs ONNX models on Ascend NPUs, or on a simulated NPU that computes on the CPU."""

from jumar._core import ModelMetadata, __version__
from jumar._errors import Error
from jumar._session import InferenceSession, NodeArg

__all__ = ["Error", "InferenceSession", "ModelMetadata", "NodeArg", "__version__"]
