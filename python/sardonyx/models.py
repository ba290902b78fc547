"""Loading, optimising, cutting and saving models. `load` and `save` take the arguments of `onnx`'s."""

import os
from collections.abc import Mapping, Sequence
from typing import IO, Any, Protocol, TypeAlias

from sardonyx._tools import Model, Node
from sardonyx.context import Context
from sardonyx.errors import InvalidArgument

__all__ = ["Model", "Node", "extract", "load", "optimize", "save"]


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


def _require_protobuf(format: str | None) -> None:
    if format not in (None, "protobuf"):
        raise InvalidArgument(f"only the format 'protobuf' is supported, not {format!r}")


def load(
    f: IO[bytes] | str | os.PathLike[str], format: str | None = None, load_external_data: bool = True
) -> Model:
    """Maps a model file. Weights, external ones too, are read on use whatever `load_external_data` says."""
    _require_protobuf(format)
    if isinstance(f, str | os.PathLike):
        return Model._load(f)
    name = getattr(f, "name", None)
    return Model._parse(f.read(), os.path.dirname(os.path.abspath(name)) if isinstance(name, str) else None)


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

    Tensors in attributes are treated like initializers, whatever `convert_attribute` says.
    """
    _require_protobuf(format)
    model = as_model(proto)
    if isinstance(f, str | os.PathLike):
        external = (location or f"{os.path.basename(f)}.data") if all_tensors_to_one_file else ""
        model._save(f, external if save_as_external_data else None, size_threshold)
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
