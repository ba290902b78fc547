"""Options for making a session and for running it."""

from __future__ import annotations

import json
import os
import warnings
from collections.abc import Iterable, Mapping, Sequence
from enum import IntEnum
from typing import TYPE_CHECKING, Any

from sardonyx import _native
from sardonyx.providers import check_providers, defaults

if TYPE_CHECKING:
    from sardonyx.context import Context
    from sardonyx.devices import OrtEpDevice
    from sardonyx.values import OrtValue


class GraphOptimizationLevel(IntEnum):
    """How far a model is rewritten. Every level but the first turns on all rewrites."""

    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(IntEnum):
    """Accepted and ignored: nodes run one after another, each on all the threads."""

    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class ExecutionOrder(IntEnum):
    """Accepted and ignored."""

    DEFAULT = 0
    PRIORITY_BASED = 1
    MEMORY_EFFICIENT = 2


def warn_of_unknown(what: str, name: str, known: Iterable[str]) -> None:
    """Warns, on behalf of its caller's caller, that an option has no effect because there is none of its name."""
    from difflib import get_close_matches

    hint = "".join(f"; did you mean `{nearest}`?" for nearest in get_close_matches(name, list(known), n=1))
    warnings.warn(f"{what} has no option `{name}`, so it is ignored{hint}", stacklevel=3)


class _Options:
    """Options are attributes, whose defaults are on the class. Collections are replaced, never changed, so
    that a shallow copy is independent."""

    _entries: Mapping[str, str] = {}

    def __init__(self) -> None:
        self._cancel = _native.Cancel()

    def __setattr__(self, name: str, value: Any) -> None:
        # A subclass may keep what it likes.
        if name[0] != "_" and not hasattr(self, name) and type(self).__module__ == __name__:
            warn_of_unknown(type(self).__name__, name, (own for own in dir(self) if own[0] != "_"))
        super().__setattr__(name, value)

    def _set_cancelled(self, cancelled: bool) -> None:
        if cancelled:
            self._cancel.cancel()
        elif self._cancel.is_cancelled():
            self._cancel = _native.Cancel()

    def _add_entry(self, key: str, value: str) -> None:
        if warning := _native.misspelling(key):
            warnings.warn(warning, stacklevel=3)
        self._entries = {**self._entries, key: _entry_text(value)}

    def _entry(self, key: str) -> str:
        if key not in self._entries:
            raise RuntimeError(f"there is no configuration entry {key!r}")
        return self._entries[key]


def _entry_text(value: Any) -> str:
    if isinstance(value, str | os.PathLike):
        return os.fsdecode(value)
    return json.dumps(list(value)) if isinstance(value, Iterable) else str(int(value))


class SessionOptions(_Options):
    """How to make an `InferenceSession`."""

    intra_op_num_threads: int = 0
    """The threads that one run uses; 0 is one for each physical core that the process may use."""
    use_per_session_threads: bool = True
    """If this is off, the number of threads is that of `set_global_thread_pool_sizes`."""
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    optimized_model_filepath: str = ""
    """Where to save an optimised, standard copy of the model."""
    enable_profiling: bool = False
    """Whether runs are recorded for `InferenceSession.end_profiling`."""
    profile_file_prefix: str = "onnxruntime_profile_"
    log_severity_level: int = -1
    """From 3 up, warnings are not given. The default is that of `set_default_logger_severity`."""
    logid: str = ""
    context: Context | None = None
    """Where operators come from, if not only the built-in ones."""
    load_timeout: float | None = None
    """The seconds after which loading ends with an error."""

    # Each of these is also the configuration entry `sardonyx.NAME`, which wins if both are set.
    strict_dim_names: bool = False
    """Whether it is an error, not a warning, for input axes of one name to differ in size."""
    copy_files: bool = False
    """Whether the model's files are read into memory, not mapped, so that they may change afterwards."""
    skip_padding: bool | None = None
    """Whether padding is left out even where an output shows it. `None` follows `SARDONYX_SKIP_PADDING`."""
    last_token_only: Sequence[str] = ()
    """The outputs, such as a language model's logits, of which only the last token is computed."""
    half_precision_cache: bool = False
    """Whether a `State` keeps float32 keys and values as float16."""
    cache: str | os.PathLike[str] | None = None
    """The folder in which packed weights are kept between starts. `None` follows `SARDONYX_CACHE`."""
    cache_limit: int | None = None
    """The most bytes that this folder may hold. `None` follows `SARDONYX_CACHE_LIMIT`."""

    # The rest is accepted and ignored.
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    execution_order: ExecutionOrder = ExecutionOrder.DEFAULT
    inter_op_num_threads: int = 0
    log_verbosity_level: int = 0
    use_deterministic_compute: bool = False

    _sizes_by_name: tuple[tuple[str, int], ...] = ()
    _sizes_by_denotation: tuple[tuple[str, int], ...] = ()
    _shared_initializers: tuple[tuple[str, OrtValue], ...] = ()
    _external_initializers: tuple[tuple[str, OrtValue], ...] = ()
    _external_files: tuple[tuple[str, bytes], ...] = ()
    _libraries: tuple[str, ...] = ()
    _has_providers = False

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_cancel"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _cancel=_native.Cancel())

    def add_session_config_entry(self, key: str, value: str) -> None:
        """Most of ONNX Runtime's entries are only kept for `get_session_config_entry`."""
        self._add_entry(key, value)

    def get_session_config_entry(self, key: str) -> str:
        return self._entry(key)

    def add_free_dimension_override_by_name(self, name: str, size: int) -> None:
        """Fixes the size of the input axes of this name."""
        self._sizes_by_name += ((name, size),)

    def add_free_dimension_override_by_denotation(self, denotation: str, size: int) -> None:
        """Fixes the size of the input axes of this denotation, such as `DATA_BATCH`."""
        self._sizes_by_denotation += ((denotation, size),)

    def add_initializer(self, name: str, value: OrtValue) -> None:
        """Replaces the initializer of this name, if the model has one, with a copy of `value`."""
        self._shared_initializers += ((name, value),)

    def add_external_initializers(self, names: Sequence[str], values: Sequence[OrtValue]) -> None:
        """Replaces initializers, whose external files then need not exist, with copies of `values`."""
        self._external_initializers += tuple(zip(names, values, strict=True))

    def add_external_initializers_from_files_in_memory(
        self, names: Sequence[str], contents: Sequence[Any], lengths: Sequence[int]
    ) -> None:
        """Gives the contents of the external files that the model calls `names`."""
        for name, buffer, length in zip(names, contents, lengths, strict=True):
            is_whole = isinstance(buffer, bytes) and len(buffer) == length
            self._external_files += (
                (name, buffer if is_whole else bytes(memoryview(buffer).cast("B")[:length])),
            )

    def register_custom_ops_library(self, path: str | os.PathLike[str]) -> None:
        """Loads a library of operators that was built for ONNX Runtime."""
        _native.check_library(library := os.fsdecode(path))
        self._libraries += (library,)

    def set_load_cancellation_flag(self, cancel: bool) -> None:
        """Set it, from any thread, to end with an error the loads that use these options."""
        self._set_cancelled(cancel)

    def add_provider(self, name: str, options: Mapping[str, str]) -> None:
        """Warns unless the provider is the CPU's."""
        check_providers(name, None, self.log_severity_level)
        self._has_providers = True

    def add_provider_for_devices(self, devices: Sequence[OrtEpDevice], options: Mapping[str, str]) -> None:
        self._has_providers = True

    def set_provider_selection_policy(self, policy: int) -> None:
        """Every policy chooses the CPU."""
        self._has_providers = True

    def set_provider_selection_policy_delegate(self, delegate: object) -> None:
        """There is nothing to choose from, so `delegate` is never called."""
        self._has_providers = True

    def has_providers(self) -> bool:
        return self._has_providers

    def _resolved(self) -> dict[str, Any]:
        """What the native session is made with."""
        own = {name: getattr(self, name) for name in _native.OWN_OPTIONS}
        entries = {f"sardonyx.{name}": _entry_text(value) for name, value in own.items() if value is not None}
        threads = self.intra_op_num_threads if self.use_per_session_threads else defaults.shared_threads
        return {
            "threads": max(threads or self.intra_op_num_threads, 0),
            "disables_rewrites": self.graph_optimization_level == GraphOptimizationLevel.ORT_DISABLE_ALL,
            "optimized_model_path": self.optimized_model_filepath or None,
            "profile_prefix": self.profile_file_prefix if self.enable_profiling else None,
            "entries": {**entries, **self._entries},
            "sizes_by_name": self._sizes_by_name,
            "sizes_by_denotation": self._sizes_by_denotation,
            "shared_initializers": self._shared_initializers,
            "external_initializers": self._external_initializers,
            "external_files": self._external_files,
            "seed": defaults.seed,
            "libraries": self._libraries,
            "context": self.context._context if self.context else None,
            "log_level": defaults.severity_for(self.log_severity_level),
            "log_id": self.logid,
            "log_callback": defaults.log_callback,
            "timeout": self.load_timeout,
        }


class LoraAdapter:
    """Tensors that replace the defaults of a model's inputs in the runs that activate it."""

    _adapter: _native.Adapter | None = None

    def Load(self, file_path: str | os.PathLike[str]) -> None:
        """Reads an `.onnx_adapter` file."""
        self._adapter = _native.Adapter(os.fsdecode(file_path))


class RunOptions(_Options):
    """What can vary from one run to the next, besides the inputs."""

    timeout: float | None = None
    """The seconds after which each run ends with an error."""
    memory_limit: int | None = None
    """The most bytes that a run's intermediate values and outputs may take at once."""

    # The rest is accepted and ignored.
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    only_execute_path_to_fetches: bool = False

    _adapters: tuple[_native.Adapter, ...] = ()

    @property
    def terminate(self) -> bool:
        """Set it, from any thread, to end with an error the runs that use these options."""
        return self._cancel.is_cancelled()

    @terminate.setter
    def terminate(self, terminate: bool) -> None:
        self._set_cancelled(terminate)

    def add_run_config_entry(self, key: str, value: str) -> None:
        """`memory.enable_memory_arena_shrinkage` gives memory back after the run. Others are ignored."""
        self._add_entry(key, value)

    def get_run_config_entry(self, key: str) -> str:
        return self._entry(key)

    def add_active_adapter(self, adapter: LoraAdapter) -> None:
        if adapter._adapter is None:
            raise ValueError("the adapter has not been loaded")
        self._adapters += (adapter._adapter,)

    def _resolved(self) -> _native._RunOptions:
        return self._cancel, self.timeout, self.memory_limit, dict(self._entries), self._adapters
