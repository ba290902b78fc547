"""Loading, optimising, cutting and saving models. `load` and `save` take the arguments of `onnx`'s."""

import os
from collections.abc import Mapping, Sequence
from importlib import import_module
from typing import IO, Any, Protocol, TypeAlias

from sardonyx._tools import Model, Node
from sardonyx.context import Context
from sardonyx.errors import InvalidArgument

__all__ = ["Model", "Node", "extract", "load", "optimize", "save"]

_TEXT_EXTENSIONS = {
    ".json",
    ".onnxjson",
    ".onnxtext",
    ".onnxtxt",
    ".pbtxt",
    ".prototxt",
    ".textproto",
    ".txtpb",
}


class Serializable(Protocol):
    """A `Model` or an `onnx.ModelProto`."""

    def SerializeToString(self) -> bytes: ...


ModelLike: TypeAlias = Serializable | str | os.PathLike[str] | bytes


def as_model(model: ModelLike) -> Model:
    """A `Model` from itself, an `onnx.ModelProto`, a path or the bytes of a file."""
    if isinstance(model, Model):
        return model
    if isinstance(model, str | os.PathLike):
        return Model._load(model)
    return Model._parse(model if isinstance(model, bytes) else model.SerializeToString(), None)


def _like(given: ModelLike, result: Model) -> Any:
    """`result` as an `onnx.ModelProto` if `given` is one."""
    parse = getattr(given, "FromString", None)
    return parse(result.SerializeToString()) if parse else result


def _is_text(format: str | None, f: object) -> bool:
    """Whether the format, or without one the file's extension, is one of the text forms of `onnx`."""
    if format is not None:
        return format != "protobuf"
    name = f if isinstance(f, str | os.PathLike) else getattr(f, "name", None)
    return isinstance(name, str | os.PathLike) and os.path.splitext(name)[1] in _TEXT_EXTENSIONS


def _onnx() -> Any:
    try:
        return import_module("onnx")
    except ImportError:
        raise InvalidArgument("text formats need the `onnx` package; only 'protobuf' is built in") from None


def load(
    f: IO[bytes] | str | os.PathLike[str], format: str | None = None, load_external_data: bool = True
) -> Model:
    """Maps a model file, whose weights are read on use.

    Without `load_external_data`, external files need not be present, and saving keeps the references to them.
    """
    name = f if isinstance(f, str | os.PathLike) else getattr(f, "name", None)
    folder = os.path.dirname(os.path.abspath(name)) if isinstance(name, str | os.PathLike) else None
    if _is_text(format, f):
        model = Model._parse(_onnx().load(f, format, load_external_data=False).SerializeToString(), folder)
    else:
        model = Model._load(f) if isinstance(f, str | os.PathLike) else Model._parse(f.read(), folder)
    model._take_external_data(load_external_data and folder is not None)
    return model


def save(
    proto: Serializable | bytes,
    f: IO[bytes] | str | os.PathLike[str],
    format: str | None = None,
    *,
    save_as_external_data: bool = False,
    all_tensors_to_one_file: bool = True,
    location: str | None = None,
    size_threshold: int = 1024,
    convert_attribute: bool = False,
) -> None:
    """Saves a model atomically. One above 2 GiB gets a file of external data without being asked.

    A text format is written by the `onnx` package, with the weights in it.
    """
    model = as_model(proto)
    if _is_text(format, f):
        if save_as_external_data:
            raise InvalidArgument("external data can be saved only with the format 'protobuf'")
        _onnx().save(_onnx().load_from_string(model.SerializeToString()), f, format)
    elif isinstance(f, str | os.PathLike):
        external = (location or f"{os.path.basename(f)}.data") if all_tensors_to_one_file else ""
        model._save(f, external if save_as_external_data else None, size_threshold, convert_attribute)
    elif save_as_external_data:
        raise InvalidArgument("external data needs a path to save beside, not an open file")
    else:
        f.write(model.SerializeToString())


def optimize(
    model: ModelLike, dims: Mapping[str, int] | None = None, *, context: Context | None = None
) -> Any:
    """A smaller, equivalent, standard model, with the input dimensions in `dims` fixed.

    The result is an `onnx.ModelProto` if `model` is one, and otherwise a `Model`.
    """
    return _like(model, as_model(model)._optimize(dict(dims or {}), context._context if context else None))


def extract(
    model: ModelLike, inputs: Sequence[str], outputs: Sequence[str], *, context: Context | None = None
) -> Any:
    """The part of a model that computes the values `outputs` from the values `inputs`, typed like `optimize`'s."""
    return _like(model, as_model(model)._extract(inputs, outputs, context._context if context else None))
