"""Loading and running a model."""

import copy
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar

from sardonyx import _alias, _background, _native, errors
from sardonyx.binding import IOBinding
from sardonyx.devices import OrtDevice, OrtEpDevice, OrtMemoryInfo
from sardonyx.options import RunOptions, SessionOptions, warn_of_unknown
from sardonyx.providers import CPU, Providers, check_providers
from sardonyx.state import State
from sardonyx.values import OrtValue, OrtValueVector

# The further arguments of ONNX Runtime's sessions, which mean nothing here.
_IGNORED_ARGUMENTS = ["disabled_optimizers", "enable_fallback", "read_config_from_model"]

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
        for name in (name for name in kwargs if name not in _IGNORED_ARGUMENTS):
            warn_of_unknown(
                "InferenceSession",
                name,
                ["sess_options", "providers", "provider_options", *_IGNORED_ARGUMENTS],
            )
        is_path = isinstance(path_or_bytes, str | os.PathLike)
        self._model_path = os.fsdecode(path_or_bytes) if is_path else None
        self._model_bytes = None if is_path else _serialized(path_or_bytes)
        self._absolute_path = os.path.abspath(self._model_path or "")
        source, flag = self._model_path or self._model_bytes or b"", (sess_options or options)._cancel
        self._session = _native.Session(source, options._resolved(), flag)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_session"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        options = self._sess_options._resolved() | {"optimized_model_path": None}
        self._session = _native.Session(self._model_bytes or self._absolute_path, options, None)

    def run(
        self,
        output_names: Iterable[str] | None,
        input_feed: Mapping[str, Any],
        run_options: RunOptions | None = None,
    ) -> list[Any]:
        """Computes the named outputs and no others, or all of them.

        Contiguous arrays are read in place, and other Python threads run meanwhile.
        """
        feed = input_feed if type(input_feed) is dict else dict(input_feed)
        return self._session.run(
            _listed(output_names), feed, run_options._resolved() if run_options else None
        )

    def run_async(
        self,
        output_names: Iterable[str] | None,
        input_feed: Mapping[str, Any],
        callback: Callable[[list[Any], _UserData, str], object],
        user_data: _UserData,
        run_options: RunOptions | None = None,
    ) -> None:
        """Runs on one of a few shared threads, which then calls `callback(outputs, user_data, error_message)`."""
        names, feed = _listed(output_names), dict(input_feed)

        def work() -> None:
            try:
                outputs, message = self.run(names, feed, run_options), ""
            except (errors.SardonyxError, TypeError) as error:
                outputs, message = [], str(error)
            callback(outputs, user_data, message)

        _background.submit(work)

    def run_with_ort_values(
        self,
        output_names: Iterable[str] | None,
        input_dict_ort_values: Mapping[str, OrtValue],
        run_options: RunOptions | None = None,
    ) -> list[OrtValue]:
        feed = {name: value._value for name, value in input_dict_ort_values.items()}
        return [OrtValue(output) for output in self.run(output_names, feed, run_options)]

    def run_with_ortvaluevector(
        self,
        run_options: RunOptions | None,
        feed_names: Sequence[str],
        feeds: OrtValueVector,
        fetch_names: Sequence[str],
        fetches: OrtValueVector,
        fetch_devices: Sequence[OrtDevice],
    ) -> None:
        """Writes the outputs into the values in `fetches`, and adds those for which it has none."""
        binding = IOBinding()
        for name, value in zip(feed_names, feeds, strict=True):
            binding.bind_ortvalue_input(name, value)
        binding._targets = dict.fromkeys(fetch_names) | dict(zip(fetch_names, fetches, strict=False))
        self.run_with_iobinding(binding, run_options)
        fetches[:] = binding.get_outputs()

    def create_ortvalue_from_shape_and_type(
        self,
        shape: Sequence[int],
        element_type: Any,
        device_type: str,
        device_id: int = 0,
        vendor_id: int = -1,
    ) -> OrtValue:
        return OrtValue.ortvalue_from_shape_and_type(shape, element_type, device_type)

    def io_binding(self) -> IOBinding:
        return IOBinding(self)

    def run_with_iobinding(self, iobinding: IOBinding, run_options: RunOptions | None = None) -> None:
        if not iobinding._targets:
            raise errors.InvalidArgument("no output is bound")
        iobinding._run(self._session, run_options._resolved() if run_options else None)

    def carry(self, pairs: Mapping[str, str]) -> State:
        """Starts a series of runs in which each output in `pairs` becomes that input of the next run.

        Where the model appends to the input, as to a key/value cache, a run copies none of it.
        """
        return State(_native.State(self._session, list(pairs.items())))

    def end_profiling(self) -> str:
        """Stops recording runs, and gives the name of the trace file that it writes.

        The name is empty unless `SessionOptions.enable_profiling` was set. Under the alias the file is a bare
        array of events, as ONNX Runtime's tools expect; otherwise it has them under `traceEvents`.
        """
        return os.fsdecode(self._session.end_profiling(_alias.is_active()) or "")

    def get_profiling_start_time_ns(self) -> int:
        return self._session.profiling_start_ns()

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

    # Clients read these attributes of ONNX Runtime's sessions, private though they are.
    _inputs_meta = cached_property(get_inputs)
    _outputs_meta = cached_property(get_outputs)
    _overridable_initializers = cached_property(get_overridable_initializers)
    _model_meta = cached_property(get_modelmeta)

    @cached_property
    def _providers(self) -> list[str]:
        return self.get_providers()

    @cached_property
    def _provider_options(self) -> dict[str, dict[str, str]]:
        return self.get_provider_options()

    @property
    def _sess(self) -> "InferenceSession":
        return self

    def get_input_memory_infos(self) -> list[OrtMemoryInfo]:
        return [OrtMemoryInfo() for _ in self._session.inputs()]

    def get_output_memory_infos(self) -> list[OrtMemoryInfo]:
        return [OrtMemoryInfo() for _ in self._session.outputs()]

    def get_input_epdevices(self) -> list[OrtEpDevice]:
        return [OrtEpDevice() for _ in self._session.inputs()]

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

    def set_ep_dynamic_options(self, options: Mapping[str, str]) -> None:
        """Accepted and ignored."""

    def release_captured_graph(self, graph_annotation_id: int = 0) -> None:
        """Only a GPU captures graphs."""

    def get_tuning_results(self) -> list[Any]:
        """Only a GPU's providers have any. `sardonyx.profiling` tunes Sardonyx."""
        return []

    def set_tuning_results(self, results: Sequence[Any], *, error_on_invalid: bool = False) -> None:
        if results and error_on_invalid:
            raise errors.InvalidArgument("the results are for a provider that Sardonyx does not have")


def _listed(names: Iterable[str] | None) -> Sequence[str] | None:
    # A lone string is left to be refused, rather than taken as its letters.
    return names if names is None or isinstance(names, (list, str)) else list(names)


def _serialized(model: Any) -> bytes:
    if isinstance(model, bytes | bytearray | memoryview):
        return bytes(model)
    if not hasattr(model, "SerializeToString"):
        raise TypeError(f"a model is a path, bytes or an onnx.ModelProto, not a {type(model).__name__}")
    return bytes(model.SerializeToString())
