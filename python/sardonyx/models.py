"""Loading, optimising, converting, cutting, merging and saving models.

`load` and `save` take the arguments of `onnx`'s.
"""

import os
from collections.abc import Mapping, Sequence
from importlib import import_module
from pathlib import Path
from typing import IO, Any, Protocol, TypeAlias

from sardonyx import _tools
from sardonyx._tools import Model, Node, ValueInfo
from sardonyx.context import Context
from sardonyx.errors import InvalidArgument

__all__ = [
    "Model",
    "Node",
    "ValueInfo",
    "convert",
    "extract",
    "from_text",
    "load",
    "merge",
    "optimize",
    "save",
    "to_text",
]

# The formats of `onnx`, by extension. The built-in ones are `protobuf` and `onnxtxt`.
_FORMATS = {
    ".json": "json",
    ".onnxjson": "json",
    ".onnxtext": "onnxtxt",
    ".onnxtxt": "onnxtxt",
    ".pbtxt": "textproto",
    ".prototxt": "textproto",
    ".textproto": "textproto",
    ".txtpb": "textproto",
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


def _format_of(f: object) -> str:
    """The format that a file's extension stands for."""
    name = f if isinstance(f, str | os.PathLike) else getattr(f, "name", None)
    extension = os.path.splitext(name)[1] if isinstance(name, str | os.PathLike) else ""
    return _FORMATS.get(extension.lower(), "protobuf")


def _onnx() -> Any:
    try:
        return import_module("onnx")
    except ImportError:
        raise InvalidArgument(
            "this format needs the `onnx` package; 'protobuf' and 'onnxtxt' do not"
        ) from None


def load(
    f: IO[bytes] | str | os.PathLike[str], format: str | None = None, load_external_data: bool = True
) -> Model:
    """Maps a model file, whose weights are read on use.

    Without `load_external_data`, external files need not be present, and saving keeps the references to them.
    """
    name = f if isinstance(f, str | os.PathLike) else getattr(f, "name", None)
    folder = os.path.dirname(os.path.abspath(name)) if isinstance(name, str | os.PathLike) else None
    format = format or _format_of(f)
    if format not in ("protobuf", "onnxtxt"):
        model = Model._parse(_onnx().load(f, format, load_external_data=False).SerializeToString(), folder)
    elif isinstance(f, str | os.PathLike) and format == _format_of(f):
        model = Model._load(f)
    else:
        data = Path(f).read_bytes() if isinstance(f, str | os.PathLike) else f.read()
        model = (
            Model._parse(data, folder) if format == "protobuf" else Model._from_text(data.decode(), folder)
        )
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

    A text format has the weights in it. Those other than `onnxtxt` are written by the `onnx` package.
    """
    model, format = as_model(proto), format or _format_of(f)
    if format != "protobuf":
        if save_as_external_data:
            raise InvalidArgument("external data can be saved only with the format 'protobuf'")
        data = model.SerializeToString()
        if format == "onnxtxt":
            _write(f, to_text(data).encode())
        else:
            _onnx().save(_onnx().load_from_string(data), f, format)
    elif isinstance(f, str | os.PathLike) and _format_of(f) != "onnxtxt":
        external = (location or f"{os.path.basename(f)}.data") if all_tensors_to_one_file else ""
        model._save(f, external if save_as_external_data else None, size_threshold, convert_attribute)
    elif save_as_external_data:
        raise InvalidArgument("external data needs the path of a binary model to save beside")
    else:
        _write(f, model.SerializeToString())


def _write(f: IO[bytes] | str | os.PathLike[str], data: bytes) -> None:
    if isinstance(f, str | os.PathLike):
        Model._write(f, data)
    else:
        f.write(data)


def from_text(text: str) -> Model:
    """Parses a model in ONNX's text syntax. An error gives the line and column of the fault."""
    return Model._from_text(text, None)


def to_text(model: ModelLike) -> str:
    """A model in ONNX's text syntax, with all its weights but those in external files."""
    return as_model(model)._to_text()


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


def convert(
    model: ModelLike,
    opset: int | None = None,
    *,
    dims: Mapping[str, int] | None = None,
    dynamic: Mapping[str, Mapping[int, str]] | None = None,
    rename: Mapping[str, str] | None = None,
    context: Context | None = None,
) -> Any:
    """The same model in another opset, with other dimensions or with other names, typed like `optimize`'s.

    `dims` fixes sizes, and `dynamic` opens and names axes of inputs, as in `{"image": {0: "batch"}}`. Both use the
    names from before `rename`.
    """
    axes = [(name, axis, dim) for name, own in (dynamic or {}).items() for axis, dim in own.items()]
    native = context._context if context else None
    return _like(
        model, _tools.convert(as_model(model), opset, dict(dims or {}), axes, dict(rename or {}), native)
    )


def merge(
    first: ModelLike,
    second: ModelLike,
    connections: Mapping[str, str] | Sequence[tuple[str, str]] = (),
    *,
    context: Context | None = None,
) -> Any:
    """A model that runs `first`, and then `second` on its results, typed like `optimize`'s.

    `connections` pairs outputs of the first with inputs of the second. Without any, those of one name are joined, or
    else the only output and the only input.
    """
    pairs = list(connections.items() if isinstance(connections, Mapping) else connections)
    return _like(
        first, _tools.merge(as_model(first), as_model(second), pairs, context._context if context else None)
    )
