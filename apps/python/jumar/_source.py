"""Where a model comes from. A session keeps this, so that it can load the model again in another process."""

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


class ModelSource:
    """A file's path or a model's bytes, with the options for loading it."""

    def __init__(self, model: PathOrBytes, options: LoadOptions) -> None:
        self.path_or_bytes = bytes(model) if isinstance(model, Content) else _absolute(model)
        self.options = options
        self._loaded_version: tuple[int, ...] | None = None
        self._digest: str | None = None

    def load(self, session: _core.Session) -> _core.Model:
        """Every load after the first, as in another process, must find the same graph and weights."""
        version = self._file_version()
        if isinstance(self.path_or_bytes, bytes):
            model = session.load_bytes(self.path_or_bytes, self.options.for_core())
        else:
            model = session.load_file(os.fsencode(self.path_or_bytes), self.options.for_core())
            self._check_digest(model.digest())
        self._loaded_version = version
        # Whatever the element types need is imported here, and not during the first request.
        for declared in [*model.inputs, *model.outputs]:
            if declared.dtype != "undefined":
                _arrays.dtype_named(declared.dtype)
        return model

    def has_changed(self) -> bool:
        """Whether the file was changed, replaced or deleted after it was loaded."""
        return self._file_version() != self._loaded_version

    def _check_digest(self, digest: str) -> None:
        if self._digest not in (None, digest):
            path = os.fsdecode(self.path_or_bytes)
            reason = "it or its weights have changed, or another version of Jumar read it"
            raise Error(f"'{path}' is not the model that the session was pickled with: {reason}", "unavailable")
        self._digest = digest

    def _file_version(self) -> tuple[int, ...] | None:
        if isinstance(self.path_or_bytes, bytes):
            return None
        try:
            status = os.stat(self.path_or_bytes)
        except OSError:
            return None
        return status.st_size, status.st_mtime_ns
