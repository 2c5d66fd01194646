"""Makes `import onnxruntime` give jumar.onnxruntime."""

import importlib
import importlib.machinery
import importlib.metadata
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

from jumar import _core

_NAME = "onnxruntime"
_OWN_MODULES = ["", ".capi", ".capi._pybind_state", ".capi.onnxruntime_pybind11_state"]
_OWN_MODULES += [".capi.onnxruntime_inference_collection"]
# multiprocessing hands sys.path to the processes that it spawns. This folder on it makes them switch too.
_REDIRECT = str(Path(__file__).parent / "_redirect")


class _Distribution(importlib.metadata.Distribution):
    """Packages ask importlib.metadata whether ONNX Runtime is installed, and for its version."""

    def read_text(self, filename: str) -> str | None:
        if filename != "METADATA":
            return None
        return f"Metadata-Version: 2.1\nName: {_NAME}\nVersion: {_core.ORT_VERSION}\nSummary: {_core.ORT_BUILD_INFO}\n"

    def locate_file(self, path: Any) -> Path:
        return Path(__file__).parent.joinpath(path)


class _Finder(importlib.metadata.DistributionFinder):
    """Finds the real package's tools, such as onnxruntime.quantization, which are plain Python and run on Jumar."""

    def __init__(self) -> None:
        real = importlib.machinery.PathFinder.find_spec(_NAME, [path for path in sys.path if path != _REDIRECT])
        self._real_folders = list(real.submodule_search_locations or []) if real and real.origin else []

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> importlib.machinery.ModuleSpec | None:
        if name.rpartition(".")[0] != _NAME:
            return None
        return importlib.machinery.PathFinder.find_spec(name, self._real_folders)

    def find_distributions(self, context: Any = None) -> Iterable[importlib.metadata.Distribution]:
        if context is not None and context.name == _NAME:
            return [_Distribution()]
        return []


def install() -> None:
    """Makes later imports of `onnxruntime` give this module, whether or not the real one is installed."""
    if not any(isinstance(finder, _Finder) for finder in sys.meta_path):
        for name in [name for name in sys.modules if name.startswith(f"{_NAME}.")]:
            del sys.modules[name]
        sys.meta_path.insert(0, _Finder())
    if _REDIRECT not in sys.path:
        # The first entry is the program's own folder, which some programs read or replace.
        sys.path.insert(1, _REDIRECT)
    for suffix in _OWN_MODULES:
        sys.modules[_NAME + suffix] = importlib.import_module(f"jumar.{_NAME}{suffix}")
