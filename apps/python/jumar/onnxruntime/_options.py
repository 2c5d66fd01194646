"""SessionOptions and RunOptions only collect values. apps/bindings/onnxruntime.cpp decides what they mean."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from jumar import _core
from jumar._errors import Error
from jumar._source import LoadOptions, StrPath
from jumar.onnxruntime import _environment
from jumar.onnxruntime._enums import (
    ExecutionMode,
    ExecutionOrder,
    GraphOptimizationLevel,
    OrtExecutionProviderDevicePolicy,
)
from jumar.onnxruntime._errors import translate, unsupported
from jumar.onnxruntime._providers import Providers, get_available_providers
from jumar.onnxruntime._values import OrtValue


@dataclass(slots=True, eq=False)
class SessionOptions:
    intra_op_num_threads: int = 0
    use_per_session_threads: bool = True
    logid: str = ""
    log_severity_level: int = -1
    # Setting either of these is an error when the session is made.
    enable_profiling: bool = False
    optimized_model_filepath: str = ""
    # These only tune ONNX Runtime.
    inter_op_num_threads: int = 0
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    execution_order: ExecutionOrder = ExecutionOrder.DEFAULT
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    log_verbosity_level: int = 0
    profile_file_prefix: str = "onnxruntime_profile_"
    use_deterministic_compute: bool = False

    _config: dict[str, str] = field(default_factory=dict, repr=False)
    _providers: Providers = field(default_factory=dict, repr=False)
    _selection_policy: int = field(default=0, repr=False)
    _dimensions: dict[str, int] = field(default_factory=dict, repr=False)
    _denoted_dimensions: dict[str, int] = field(default_factory=dict, repr=False)
    _initializers: dict[str, Any] = field(default_factory=dict, repr=False)
    _external_data: dict[str, bytes] = field(default_factory=dict, repr=False)

    def add_session_config_entry(self, key: str, value: str) -> None:
        self._config[key] = value

    def get_session_config_entry(self, key: str) -> str:
        if key not in self._config:
            raise RuntimeError(f"the session options have no entry '{key}'")
        return self._config[key]

    def add_free_dimension_override_by_name(self, name: str, size: int) -> None:
        self._dimensions[name] = size

    def add_free_dimension_override_by_denotation(self, denotation: str, size: int) -> None:
        self._denoted_dimensions[denotation] = size

    def add_initializer(self, name: str, value: OrtValue) -> None:
        self._initializers[name] = value.numpy()

    def add_external_initializers(self, names: Sequence[str], values: Sequence[OrtValue]) -> None:
        for name, value in zip(names, values, strict=True):
            self.add_initializer(name, value)

    def add_external_initializers_from_files_in_memory(
        self, names: Sequence[str], buffers: Sequence[Any], lengths: Sequence[int]
    ) -> None:
        for name, buffer, length in zip(names, buffers, lengths, strict=True):
            self._external_data[name] = bytes(memoryview(buffer).cast("B")[:length])

    def add_provider(self, name: str, options: Mapping[str, str]) -> None:
        if name not in get_available_providers():
            raise translate(Error(f"the provider '{name}' is not available", "invalid_argument"))
        self._providers[name] = dict(options)

    def has_providers(self) -> bool:
        return bool(self._providers)

    def set_provider_selection_policy(self, policy: OrtExecutionProviderDevicePolicy) -> None:
        self._selection_policy = int(policy)

    def register_custom_ops_library(self, path: StrPath) -> None:
        raise unsupported("ONNX Runtime's custom operators", "jumar.InferenceSession takes Jumar's own as `plugins`")


def settings_of(options: SessionOptions, providers: Providers) -> _core.OrtSettings:
    threads = options.intra_op_num_threads if options.use_per_session_threads else _environment.state.global_threads
    settings = _core.OrtSettings(threads, bool(options.enable_profiling), os.fspath(options.optimized_model_filepath))
    settings.selection_policy = options._selection_policy
    for key, value in options._config.items():
        settings.set_config(key, os.fsencode(value))
    for name, provider_options in providers.items():
        settings.add_provider(name, provider_options)
    return settings


def load_options_of(options: SessionOptions) -> LoadOptions:
    return LoadOptions(
        external_data=options._external_data,
        external_data_folder=os.fsdecode(settings_of(options, {}).external_data_folder()),
        dimensions=options._dimensions,
        denoted_dimensions=options._denoted_dimensions,
        initializers=options._initializers,
    )


class RunOptions:
    """Setting `terminate` cancels every run that uses these options, from any thread, until it is cleared."""

    def __init__(self) -> None:
        self.log_severity_level = -1
        self.log_verbosity_level = 0
        self.logid = ""
        self.only_execute_path_to_fetches = False
        self._config: dict[str, str] = {}
        self._stop = _core.StopFlag()

    @property
    def terminate(self) -> bool:
        return self._stop.is_set

    @terminate.setter
    def terminate(self, value: bool) -> None:
        self._stop.is_set = bool(value)

    def add_run_config_entry(self, key: str, value: str) -> None:
        self._config[key] = value

    def get_run_config_entry(self, key: str) -> str:
        if key not in self._config:
            raise RuntimeError(f"the run options have no entry '{key}'")
        return self._config[key]

    def add_active_adapter(self, adapter: object) -> None:
        raise unsupported("LoRA adapter files", "pass the adapter's weights as inputs")
