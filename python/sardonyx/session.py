"""Loading and running a model."""

import copy
import os
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from sardonyx import _native, errors
from sardonyx.binding import IOBinding, OrtValue
from sardonyx.options import GraphOptimizationLevel, RunOptions, SessionOptions
from sardonyx.providers import CPU, Providers, check_providers
from sardonyx.state import State

_UserData = TypeVar("_UserData")


@dataclass(frozen=True)
class NodeArg:
    """An input or output as the model declares it."""

    name: str
    type: str
    """Such as `tensor(float)` or `seq(map(int64,tensor(float)))`."""
    shape: list[int | str | None]


@dataclass(frozen=True)
class ModelMetadata:
    """What a model says about itself."""

    producer_name: str
    graph_name: str
    domain: str
    description: str
    graph_description: str
    version: int
    custom_metadata_map: dict[str, str]


class InferenceSession:
    """A model that is ready to run on inputs of any size, from any number of threads.

    It pickles as its path or bytes and its options, and keeps working after `fork`.
    """

    def __init__(
        self,
        path_or_bytes: str | os.PathLike[str] | bytes | Any,
        sess_options: SessionOptions | None = None,
        providers: Providers | None = None,
        provider_options: Sequence[dict[Any, Any]] | None = None,
        **kwargs: Any,
    ) -> None:
        """Loads a model from a path, from the bytes of its file, or from an `onnx.ModelProto`."""
        options = self._sess_options = copy.copy(sess_options) or SessionOptions()
        check_providers(providers, provider_options, options.log_severity_level)
        is_path = isinstance(path_or_bytes, str | os.PathLike)
        self._model_path = os.fsdecode(path_or_bytes) if is_path else None
        self._model_bytes = None if is_path else _serialized(path_or_bytes)
        self._absolute_path = os.path.abspath(self._model_path or "")
        self._keeps_feed = options.enable_profiling
        self._last_feed: dict[str, Any] | None = None
        self._load(source := self._model_path or self._model_bytes or b"")
        if options.optimized_model_filepath:
            from sardonyx import models

            models.save(models.optimize(source, context=options.context), options.optimized_model_filepath)

    def _load(self, source: str | bytes) -> None:
        options = self._sess_options
        self._session = _native.Session(
            source,
            threads=max(options.intra_op_num_threads, 0),
            optimize=options.graph_optimization_level != GraphOptimizationLevel.ORT_DISABLE_ALL,
            strict=options.strict_dim_names,
            copy=options.copy_files,
            timeout=options.load_timeout,
            context=options.context._context if options.context else None,
        )

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_session"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._load(self._model_bytes or self._absolute_path)

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: RunOptions | None = None,
    ) -> list[Any]:
        """Computes the named outputs, or all of them.

        Contiguous arrays are read in place, and other Python threads run meanwhile.
        """
        feed = input_feed if type(input_feed) is dict else dict(input_feed)
        if self._keeps_feed:
            self._last_feed = dict(feed)
        if run_options is None:
            return self._session.run(output_names, feed, None)
        outputs = self._session.run(output_names, feed, run_options._limits())
        if run_options._entries.get("memory.enable_memory_arena_shrinkage"):
            self.release_memory()
        return outputs

    def run_async(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        callback: Callable[[list[Any], _UserData, str], object],
        user_data: _UserData,
        run_options: RunOptions | None = None,
    ) -> None:
        """Runs on another thread, which then calls `callback(outputs, user_data, error_message)`."""

        def work(feed: dict[str, Any]) -> None:
            try:
                outputs, message = self.run(output_names, feed, run_options), ""
            except (errors.SardonyxError, TypeError) as error:
                outputs, message = [], str(error)
            callback(outputs, user_data, message)

        threading.Thread(target=work, args=[dict(input_feed)], name="sardonyx-run").start()

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Mapping[str, OrtValue],
        run_options: RunOptions | None = None,
    ) -> list[OrtValue]:
        feed = {name: value._value for name, value in input_dict_ort_values.items()}
        return [OrtValue(output) for output in self.run(output_names, feed, run_options)]

    def io_binding(self) -> IOBinding:
        return IOBinding(self)

    def run_with_iobinding(self, iobinding: IOBinding, run_options: RunOptions | None = None) -> None:
        if not iobinding._targets:
            raise errors.InvalidArgument("no output is bound")
        iobinding._deliver(self.run(list(iobinding._targets), iobinding._inputs, run_options))

    def carry(self, pairs: Mapping[str, str]) -> State:
        """Starts a series of runs in which each output in `pairs` becomes that input of the next run.

        Where the model appends to the input, as to a key/value cache, a run copies none of it.
        """
        return State(_native.State(self._session, list(pairs.items())))

    def end_profiling(self) -> str:
        """Profiles the inputs of the last run, and gives the name of the trace file that it writes.

        The name is empty unless `SessionOptions.enable_profiling` was set and the session has run since.
        """
        feed, self._last_feed, self._keeps_feed = self._last_feed, None, False
        if feed is None:
            return ""
        from sardonyx.profiling import profile

        path = Path(f"{self._sess_options.profile_file_prefix}_{time.strftime('%Y-%m-%d_%H-%M-%S')}.json")
        path.write_text(profile(self, feed, runs=1).to_trace(), encoding="utf-8")
        return str(path)

    def release_memory(self) -> None:
        """Gives the memory of past runs back to the system."""
        self._session.release_memory()

    def get_inputs(self) -> list[NodeArg]:
        return [NodeArg(*fields) for fields in self._session.inputs()]

    def get_outputs(self) -> list[NodeArg]:
        return [NodeArg(*fields) for fields in self._session.outputs()]

    def get_overridable_initializers(self) -> list[NodeArg]:
        return [NodeArg(*fields) for fields in self._session.overridable_inputs()]

    def get_modelmeta(self) -> ModelMetadata:
        return ModelMetadata(*self._session.metadata())

    def get_session_options(self) -> SessionOptions:
        return self._sess_options

    def get_providers(self) -> list[str]:
        return [CPU]

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return {CPU: {}}

    def set_providers(
        self, providers: Providers | None = None, provider_options: Sequence[dict[Any, Any]] | None = None
    ) -> None:
        check_providers(providers, provider_options, self._sess_options.log_severity_level)

    def disable_fallback(self) -> None:
        """Accepted and ignored."""

    def enable_fallback(self) -> None:
        """Accepted and ignored."""


def _serialized(model: Any) -> bytes:
    if isinstance(model, bytes | bytearray | memoryview):
        return bytes(model)
    if not hasattr(model, "SerializeToString"):
        raise TypeError(f"a model is a path, bytes or an onnx.ModelProto, not a {type(model).__name__}")
    return bytes(model.SerializeToString())
