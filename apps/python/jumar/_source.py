"""Where a model comes from. A session keeps this, so that it can load the model again in another process."""

import contextlib
import hashlib
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any

from jumar import _arrays, _core
from jumar._errors import Error

StrPath = str | os.PathLike[str]
Content = bytes | bytearray | memoryview
PathOrBytes = StrPath | Content


@dataclass
class LoadOptions:
    """The keyword arguments that say how a model is loaded. The others are keys of an options file."""

    plugins: Sequence[StrPath] = ()
    external_data: Mapping[str, Content] = field(default_factory=dict)
    external_data_folder: StrPath = ""
    dimensions: Mapping[str, int] = field(default_factory=dict)
    denoted_dimensions: Mapping[str, int] = field(default_factory=dict)
    initializers: Mapping[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        # These copies can be pickled, and do not follow the caller's later changes.
        self.plugins = list(self.plugins)
        self.external_data = {location: bytes(content) for location, content in self.external_data.items()}
        self.dimensions = dict(self.dimensions)
        self.denoted_dimensions = dict(self.denoted_dimensions)
        self.initializers = dict(self.initializers)
        if self.external_data_folder:
            self.external_data_folder = _absolute(self.external_data_folder)

    def for_core(self) -> _core.LoadOptions:
        options = _core.LoadOptions()
        for plugin in self.plugins:
            options.add_plugin(os.fsencode(plugin))
        for location, content in self.external_data.items():
            options.add_external_data(os.fsencode(location), bytes(content))
        for name, array in self.initializers.items():
            options.add_initializer(name, array)
        options.set_external_data_folder(os.fsencode(self.external_data_folder))
        options.dimensions = dict(self.dimensions)
        options.denoted_dimensions = dict(self.denoted_dimensions)
        return options


def split_options(options: Mapping[str, Any]) -> tuple[LoadOptions, dict[str, Any]]:
    """Sorts keyword arguments into those for loading and the rest. None leaves an option at its default."""
    load_names = {option.name for option in fields(LoadOptions)}
    given = {name: value for name, value in options.items() if value is not None}
    load_options = LoadOptions(**{name: value for name, value in given.items() if name in load_names})
    return load_options, {name: value for name, value in given.items() if name not in load_names}


def _absolute(path: StrPath) -> str:
    """Unlike os.path.abspath, it keeps "..", whose meaning depends on symbolic links."""
    name = os.fsdecode(path)
    return name if os.path.isabs(name) else os.path.join(os.getcwd(), name)


def _digest_of_model(path: str) -> bytes:
    """Of the file, and of the weights that exporters name after it."""
    digest = hashlib.sha256()
    for suffix in ("", ".data", "_data"):
        with contextlib.suppress(FileNotFoundError), open(f"{path}{suffix}", "rb") as file:
            while block := file.read(1 << 20):
                digest.update(block)
    return digest.digest()


class ModelSource:
    """A file's path or a model's bytes, with the options for loading it."""

    def __init__(self, model: PathOrBytes, options: LoadOptions) -> None:
        self.path_or_bytes = bytes(model) if isinstance(model, Content) else _absolute(model)
        self.options = options
        self._loaded_version: tuple[int, ...] | None = None
        self._pickled_digest: bytes | None = None

    def __getstate__(self) -> dict[str, Any]:
        """Another process reads the file for itself, and must be able to tell that it holds the same model."""
        if self._pickled_digest is None and not isinstance(self.path_or_bytes, bytes):
            self._pickled_digest = _digest_of_model(self.path_or_bytes)
        return vars(self)

    def load(self, session: _core.Session) -> _core.Model:
        self._check_is_pickled_model()
        self._loaded_version = self._file_version()
        if isinstance(self.path_or_bytes, bytes):
            model = session.load_bytes(self.path_or_bytes, self.options.for_core())
        else:
            model = session.load_file(os.fsencode(self.path_or_bytes), self.options.for_core())
        # Whatever the element types need is imported here, and not during the first request.
        for declared in [*model.inputs, *model.outputs]:
            if declared.dtype != "undefined":
                _arrays.dtype_named(declared.dtype)
        return model

    def has_changed(self) -> bool:
        """Whether the file was changed, replaced or deleted after it was loaded."""
        return self._file_version() != self._loaded_version

    def _check_is_pickled_model(self) -> None:
        """A copy on another machine may have another time, so then the contents decide."""
        if self._pickled_digest is None or isinstance(self.path_or_bytes, bytes) or not self.has_changed():
            return
        if _digest_of_model(self.path_or_bytes) != self._pickled_digest:
            path = self.path_or_bytes
            raise Error(f"'{path}' is missing, or is not the model that the session was pickled with", "unavailable")

    def _file_version(self) -> tuple[int, ...] | None:
        if isinstance(self.path_or_bytes, bytes):
            return None
        try:
            status = os.stat(self.path_or_bytes)
        except OSError:
            return None
        return status.st_size, status.st_mtime_ns
