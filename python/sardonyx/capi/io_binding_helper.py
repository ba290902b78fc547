"""The part of `onnxruntime.transformers.io_binding_helper` that running a model needs, for the alias to
offer when the real package is not installed."""

from importlib import import_module
from typing import Any

from sardonyx import InferenceSession
from sardonyx._arrays import ELEMENT_TYPES, numpy_type, type_name

_NAMES = {f"tensor({spelling})": name for name, (_, spelling) in ELEMENT_TYPES.items()}


def _name(ort_type: str) -> str:
    if ort_type not in _NAMES:
        raise ValueError(f"{ort_type} is not a type of tensor")
    return _NAMES[ort_type]


def _types(session: InferenceSession) -> dict[str, str]:
    return {value.name: value.type for value in [*session.get_inputs(), *session.get_outputs()]}


class TypeHelper:
    """Converts between the element types of ONNX, NumPy and PyTorch."""

    @staticmethod
    def get_input_type(ort_session: InferenceSession, name: str) -> str:
        return _types(ort_session)[name]

    get_output_type = get_input_type

    @staticmethod
    def ort_type_to_onnx_type(ort_type: str) -> int:
        return ELEMENT_TYPES[_name(ort_type)][0]

    @staticmethod
    def ort_type_to_numpy_type(ort_type: str) -> Any:
        return numpy_type(_name(ort_type)).type

    @staticmethod
    def ort_type_to_torch_type(ort_type: str) -> Any:
        return getattr(import_module("torch"), _name(ort_type))

    @staticmethod
    def numpy_type_to_torch_type(numpy_type: Any) -> Any:
        return getattr(import_module("torch"), type_name(numpy_type))

    @staticmethod
    def torch_type_to_numpy_type(torch_type: Any) -> Any:
        return numpy_type(str(torch_type).removeprefix("torch.")).type

    @staticmethod
    def get_io_numpy_type_map(ort_session: InferenceSession) -> dict[str, Any]:
        return {name: TypeHelper.ort_type_to_numpy_type(own) for name, own in _types(ort_session).items()}
