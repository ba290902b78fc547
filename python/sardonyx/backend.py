"""Sardonyx as a backend for the ONNX standard's test runner, `onnx.backend.test.BackendTest`."""

from collections.abc import Mapping
from typing import Any

from sardonyx.session import InferenceSession


class PreparedModel:
    """A session that takes its inputs by position too."""

    def __init__(self, session: InferenceSession) -> None:
        self._session = session

    def run(self, inputs: Any, **options: Any) -> list[Any]:
        if not isinstance(inputs, Mapping):
            declared = [*self._session.get_inputs(), *self._session.get_overridable_initializers()]
            values = inputs if isinstance(inputs, list | tuple) else [inputs]
            inputs = dict(zip([argument.name for argument in declared[: len(values)]], values, strict=True))
        return self._session.run(None, inputs)


def supports_device(device: str) -> bool:
    return device.partition(":")[0] == "CPU"


def is_compatible(model: Any, device: str = "CPU", **options: Any) -> bool:
    return supports_device(device)


def prepare(model: Any, device: str = "CPU", **options: Any) -> PreparedModel:
    if not supports_device(device):
        raise ValueError(f"Sardonyx has no {device} device")
    return PreparedModel(model if isinstance(model, InferenceSession) else InferenceSession(model))


def run_model(model: Any, inputs: Any, device: str = "CPU", **options: Any) -> list[Any]:
    return prepare(model, device).run(inputs)


run = run_model
