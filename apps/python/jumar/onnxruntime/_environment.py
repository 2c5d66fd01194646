"""What ONNX Runtime keeps for the whole process: its logger, its shared thread pool and its version."""

import logging
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from jumar import _core
from jumar.onnxruntime._errors import unsupported

LogCallback = Callable[[int, str, str, str, str], None]

_SEVERITIES = {logging.DEBUG: 0, logging.INFO: 1, logging.WARNING: 2}
_SEVERITY_LETTERS = "VIWEF"


@dataclass
class _State:
    log_severity: int = _SEVERITIES[logging.WARNING]
    log_callback: LogCallback | None = None
    global_threads: int = 0


state = _State()


def log(session_severity: int, logid: str, level: int, line: str) -> None:
    """A session's log sink. A negative severity follows the default one."""
    severity = _SEVERITIES[level]
    if severity < (session_severity if session_severity >= 0 else state.log_severity):
        return
    if state.log_callback:
        state.log_callback(severity, "jumar", logid, "", line)
    else:
        print(f"[{_SEVERITY_LETTERS[severity]}:jumar:{logid}] {line}", file=sys.stderr)


def set_default_logger_severity(severity: int) -> None:
    if not 0 <= severity < len(_SEVERITY_LETTERS):
        raise RuntimeError(f"a severity is from 0 (verbose) to 4 (fatal), not {severity}")
    state.log_severity = severity


def set_default_logger_callback(callback: LogCallback | None, severity: int = 2) -> None:
    if callback is not None:
        set_default_logger_severity(severity)
    state.log_callback = callback


def set_default_logger_verbosity(level: int) -> None:
    """Jumar's log has one level of verbosity."""


def set_global_thread_pool_sizes(intra_op_num_threads: int = 0, inter_op_num_threads: int = 0) -> None:
    """Each session without `use_per_session_threads` gets this many threads. Sessions do not share them."""
    state.global_threads = intra_op_num_threads


def set_seed(seed: int) -> None:
    raise unsupported("a seed for the whole process", "give the model's random operators a `seed` attribute")


def get_version_string() -> str:
    return _core.ORT_VERSION


def get_build_info() -> str:
    return _core.ORT_BUILD_INFO


def print_debug_info() -> None:
    print(get_build_info())
    for device in _core.list_devices():
        print(f"{device['name']}: {device['reason'] or device['description']}")


def has_collective_ops() -> bool:
    return False


def enable_telemetry_events() -> None:
    """Jumar sends no telemetry."""


def disable_telemetry_events() -> None:
    """Jumar sends no telemetry."""


def preload_dlls(cuda: bool = True, cudnn: bool = True, msvc: bool = True, directory: str | None = None) -> None:
    """Jumar uses none of these libraries."""


class OrtArenaCfg:
    """Jumar plans its own memory, so an arena's settings have no effect."""

    def __init__(self, *settings: Any) -> None:
        pass


def create_and_register_allocator(*settings: Any) -> None:
    """Jumar plans its own memory, so a shared allocator has no effect."""
