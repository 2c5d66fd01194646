"""Classes that programs name in type annotations, but that cannot be used with Jumar."""

from typing import Any

from jumar.onnxruntime._errors import unsupported


class _Absent:
    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        raise unsupported(f"ONNX Runtime's {type(self).__name__}")


class SparseTensor(_Absent): ...


class LoraAdapter(_Absent): ...


class ModelCompiler(_Absent): ...
