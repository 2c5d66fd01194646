"""ONNX Runtime's exception classes. As there, they have no base in common but Exception."""

import contextlib
from collections.abc import Iterator

from jumar import _core
from jumar._errors import Error

__all__ = [
    "DeviceReset",
    "EPFail",
    "EngineError",
    "Fail",
    "InvalidArgument",
    "InvalidGraph",
    "InvalidProtobuf",
    "ModelLoadCanceled",
    "ModelLoaded",
    "ModelRequiresCompilation",
    "NoModel",
    "NoSuchFile",
    "NotFound",
    "NotImplemented",
    "RuntimeException",
]


class Fail(Exception): ...


class InvalidArgument(Exception): ...


class NoSuchFile(Exception): ...


class InvalidProtobuf(Exception): ...


class NotImplemented(Exception): ...


class InvalidGraph(Exception): ...


class EPFail(Exception): ...


# Jumar raises none of these, but programs name them in `except` clauses.
class NoModel(Exception): ...


class EngineError(Exception): ...


class RuntimeException(Exception): ...


class ModelLoaded(Exception): ...


class ModelLoadCanceled(Exception): ...


class ModelRequiresCompilation(Exception): ...


class NotFound(Exception): ...


class DeviceReset(Exception): ...


_STATUSES: dict[int, tuple[str, type[Exception]]] = {
    1: ("FAIL", Fail),
    2: ("INVALID_ARGUMENT", InvalidArgument),
    3: ("NO_SUCHFILE", NoSuchFile),
    7: ("INVALID_PROTOBUF", InvalidProtobuf),
    9: ("NOT_IMPLEMENTED", NotImplemented),
    10: ("INVALID_GRAPH", InvalidGraph),
    11: ("EP_FAIL", EPFail),
}


def translate(error: Error) -> Exception:
    """The exception that ONNX Runtime raises for the same kind of failure, with Jumar's message."""
    status = _core.ort_status_of(str(error).encode(errors="backslashreplace").decode(), error.code)
    name, exception = _STATUSES[status]
    return exception(f"[ONNXRuntimeError] : {status} : {name} : {error}")


@contextlib.contextmanager
def translated() -> Iterator[None]:
    try:
        yield
    except Error as error:
        raise translate(error) from None


def unsupported(feature: str, advice: str = "") -> Exception:
    message = f"Jumar does not support {feature}"
    return translate(Error(f"{message}; {advice}" if advice else message, "unsupported"))
