"""Options for making a session and for running it."""

from __future__ import annotations

from enum import IntEnum
from typing import TYPE_CHECKING, NoReturn

from sardonyx import _native, errors

if TYPE_CHECKING:
    from sardonyx.context import Context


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


def _entry(entries: dict[str, str], key: str) -> str:
    if key not in entries:
        raise RuntimeError(f"there is no configuration entry {key!r}")
    return entries[key]


class SessionOptions:
    """How to make an `InferenceSession`."""

    def __init__(self) -> None:
        self.intra_op_num_threads: int = 0
        """The threads that one run uses; 0 is as many as the process may use."""
        self.graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
        self.optimized_model_filepath: str = ""
        """Where to save an optimised, standard copy of the model."""
        self.enable_profiling: bool = False
        """Whether each run's inputs are kept for `InferenceSession.end_profiling`."""
        self.profile_file_prefix: str = "onnxruntime_profile_"
        self.log_severity_level: int = -1
        """From 3 up, the warning about an absent provider is not given."""
        self.context: Context | None = None
        """Where operators come from, if not only the built-in ones."""
        self.strict_dim_names: bool = False
        """Whether it is an error, not a warning, for input axes of one name to differ in size."""
        self.copy_files: bool = False
        """Whether the model's files are read into memory, not mapped, so that they may change afterwards."""
        self.load_timeout: float | None = None
        """The seconds after which loading ends with an error."""

        # The rest is accepted and ignored.
        self.enable_cpu_mem_arena: bool = True
        self.enable_mem_pattern: bool = True
        self.enable_mem_reuse: bool = True
        self.execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
        self.execution_order: ExecutionOrder = ExecutionOrder.DEFAULT
        self.inter_op_num_threads: int = 0
        self.log_verbosity_level: int = 0
        self.logid: str = ""
        self.use_deterministic_compute: bool = False
        self.use_per_session_threads: bool = True
        self._entries: dict[str, str] = {}

    def add_session_config_entry(self, key: str, value: str) -> None:
        """Kept for `get_session_config_entry`, and otherwise ignored."""
        self._entries[key] = value

    def get_session_config_entry(self, key: str) -> str:
        return _entry(self._entries, key)

    def add_free_dimension_override_by_name(self, name: str, size: int) -> None:
        """Accepted and ignored: one plan serves every size."""

    def add_free_dimension_override_by_denotation(self, denotation: str, size: int) -> None:
        """Accepted and ignored: one plan serves every size."""

    def register_custom_ops_library(self, path: str) -> NoReturn:
        raise errors.NotImplemented(
            f"{path} is built for ONNX Runtime; give a sardonyx.Context its operators"
        )


class RunOptions:
    """What can vary from one run to the next, besides the inputs."""

    def __init__(self) -> None:
        self.timeout: float | None = None
        """The seconds after which each run ends with an error."""
        self.memory_limit: int | None = None
        """The most bytes that a run's intermediate values and outputs may take at once."""

        # The rest is accepted and ignored.
        self.log_severity_level: int = -1
        self.log_verbosity_level: int = 0
        self.logid: str = ""
        self.only_execute_path_to_fetches: bool = False
        self._entries: dict[str, str] = {}
        self._cancel = _native.Cancel()

    @property
    def terminate(self) -> bool:
        """Set it, from any thread, to end with an error the runs that use these options."""
        return self._cancel.is_cancelled()

    @terminate.setter
    def terminate(self, terminate: bool) -> None:
        if terminate:
            self._cancel.cancel()
        elif self.terminate:
            self._cancel = _native.Cancel()

    def _limits(self) -> _native._Limits:
        return self._cancel, self.timeout, self.memory_limit

    def add_run_config_entry(self, key: str, value: str) -> None:
        """`memory.enable_memory_arena_shrinkage` gives memory back after the run. Others are ignored."""
        self._entries[key] = value

    def get_run_config_entry(self, key: str) -> str:
        return _entry(self._entries, key)
