"""A fast ONNX runtime and toolkit for CPUs, with the interface of `onnxruntime`."""

from importlib import import_module
from importlib.util import find_spec
from typing import Any

from sardonyx._alias import alias_onnxruntime
from sardonyx._native import Dim, TensorSpec, __version__
from sardonyx.binding import IOBinding, OrtValue
from sardonyx.context import Context, Rewrite
from sardonyx.errors import SardonyxError
from sardonyx.models import Model, Node, convert, extract, load, merge, optimize, save
from sardonyx.operators import Operator
from sardonyx.options import ExecutionMode, ExecutionOrder, GraphOptimizationLevel, RunOptions, SessionOptions
from sardonyx.providers import (
    disable_telemetry_events,
    enable_telemetry_events,
    get_all_providers,
    get_available_providers,
    get_device,
    preload_dlls,
    set_default_logger_severity,
    set_default_logger_verbosity,
)
from sardonyx.quantization import compare, quantize
from sardonyx.session import InferenceSession, ModelMetadata, NodeArg
from sardonyx.state import State

__all__ = [
    "Context",
    "Dim",
    "ExecutionMode",
    "ExecutionOrder",
    "GraphOptimizationLevel",
    "IOBinding",
    "InferenceSession",
    "Model",
    "ModelMetadata",
    "Node",
    "NodeArg",
    "Operator",
    "OrtValue",
    "Rewrite",
    "RunOptions",
    "SardonyxError",
    "SessionOptions",
    "State",
    "TensorSpec",
    "__version__",
    "alias_onnxruntime",
    "compare",
    "convert",
    "disable_telemetry_events",
    "enable_telemetry_events",
    "extract",
    "get_all_providers",
    "get_available_providers",
    "get_device",
    "load",
    "merge",
    "optimize",
    "preload_dlls",
    "quantize",
    "save",
    "set_default_logger_severity",
    "set_default_logger_verbosity",
]


def __getattr__(name: str) -> Any:
    """Imports a submodule when it is first used, which keeps `import sardonyx` quick."""
    if name.isidentifier() and not name.startswith("_") and find_spec(f"sardonyx.{name}"):
        return import_module(f"sardonyx.{name}")
    raise AttributeError(f"module 'sardonyx' has no attribute {name!r}")
