"""ONNX Runtime's Python interface, on Jumar.

Write `import jumar.onnxruntime as onnxruntime`, or call install() before the first `import onnxruntime`.
"""

from jumar._core import ModelMetadata
from jumar._declarations import NodeArg
from jumar.onnxruntime._absent import LoraAdapter, ModelCompiler, SparseTensor
from jumar.onnxruntime._binding import IOBinding
from jumar.onnxruntime._enums import (
    ExecutionMode,
    ExecutionOrder,
    GraphOptimizationLevel,
    OrtAllocatorType,
    OrtExecutionProviderDevicePolicy,
    OrtMemType,
)
from jumar.onnxruntime._environment import (
    OrtArenaCfg,
    create_and_register_allocator,
    disable_telemetry_events,
    enable_telemetry_events,
    get_build_info,
    get_version_string,
    has_collective_ops,
    preload_dlls,
    print_debug_info,
    set_default_logger_callback,
    set_default_logger_severity,
    set_default_logger_verbosity,
    set_global_thread_pool_sizes,
    set_seed,
)
from jumar.onnxruntime._install import install
from jumar.onnxruntime._options import RunOptions, SessionOptions
from jumar.onnxruntime._providers import get_all_providers, get_available_providers, get_device
from jumar.onnxruntime._session import InferenceSession
from jumar.onnxruntime._values import OrtDevice, OrtMemoryInfo, OrtValue, copy_tensors

__all__ = [
    "ExecutionMode",
    "ExecutionOrder",
    "GraphOptimizationLevel",
    "IOBinding",
    "InferenceSession",
    "LoraAdapter",
    "ModelCompiler",
    "ModelMetadata",
    "NodeArg",
    "OrtAllocatorType",
    "OrtArenaCfg",
    "OrtDevice",
    "OrtExecutionProviderDevicePolicy",
    "OrtMemType",
    "OrtMemoryInfo",
    "OrtValue",
    "RunOptions",
    "SessionOptions",
    "SparseTensor",
    "copy_tensors",
    "create_and_register_allocator",
    "disable_telemetry_events",
    "enable_telemetry_events",
    "get_all_providers",
    "get_available_providers",
    "get_build_info",
    "get_device",
    "get_version_string",
    "has_collective_ops",
    "install",
    "preload_dlls",
    "print_debug_info",
    "set_default_logger_callback",
    "set_default_logger_severity",
    "set_default_logger_verbosity",
    "set_global_thread_pool_sizes",
    "set_seed",
]

__version__ = get_version_string()

# Programs reach these as attributes, without importing them. They import the names above, so they come last.
from jumar.onnxruntime.capi import _pybind_state, onnxruntime_inference_collection  # noqa: F401
