"""Symbolic shape inference, with the interface of `onnx.shape_inference`.

Element types are always checked and values always propagated, so `check_type` and `data_prop` change nothing.
Without `strict_mode`, a node that cannot run leaves its outputs as they were declared.
"""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

from sardonyx import _shapes

if TYPE_CHECKING:
    import onnx

__all__ = ["infer_shapes", "infer_shapes_path"]


def infer_shapes(
    model: onnx.ModelProto | bytes,
    check_type: bool = False,
    strict_mode: bool = False,
    data_prop: bool = False,
) -> onnx.ModelProto:
    """A copy of `model` with every shape that can be inferred in its `value_info` and outputs."""
    import onnx

    if isinstance(model, str | os.PathLike):
        raise TypeError("infer_shapes takes a ModelProto or bytes; use infer_shapes_path for a file")
    data = model if isinstance(model, bytes) else model.SerializeToString()
    return onnx.load_model_from_string(_shapes.annotate(data, None, strict_mode))


def infer_shapes_path(
    model_path: str | os.PathLike[str],
    output_path: str | os.PathLike[str] = "",
    check_type: bool = False,
    strict_mode: bool = False,
    data_prop: bool = False,
) -> None:
    """Infers from file to file, by default in place. External weights are neither read nor copied."""
    _shapes.annotate(os.fspath(model_path), os.fspath(output_path) or os.fspath(model_path), strict_mode)
