"""A fast ONNX runtime and toolkit for CPUs, with the interface of `onnxruntime`."""

from importlib import import_module
from importlib.util import find_spec
from typing import Any

from sardonyx._native import Dim, TensorSpec, __version__
from sardonyx.context import Context
from sardonyx.errors import SardonyxError
from sardonyx.operators import Operator
from sardonyx.options import GraphOptimizationLevel, SessionOptions
from sardonyx.session import InferenceSession

__all__ = [
    "Context",
    "Dim",
    "GraphOptimizationLevel",
    "InferenceSession",
    "Operator",
    "SardonyxError",
    "SessionOptions",
    "TensorSpec",
    "__version__",
]


def __getattr__(name: str) -> Any:
    """Imports a submodule when it is first used, which keeps `import sardonyx` quick."""
    if name.isidentifier() and not name.startswith("_") and find_spec(f"sardonyx.{name}"):
        return import_module(f"sardonyx.{name}")
    raise AttributeError(f"module 'sardonyx' has no attribute {name!r}")
