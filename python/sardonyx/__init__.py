"""A fast ONNX runtime and toolkit for CPUs, with the interface of `onnxruntime`."""

from importlib import import_module
from importlib.util import find_spec
from typing import Any

from sardonyx._alias import alias_onnxruntime
from sardonyx._native import Dim, TensorSpec, __version__
from sardonyx.binding import IOBinding, SessionIOBinding
from sardonyx.context import Context, Rewrite
from sardonyx.devices import (
    OrtAllocatorType,
    OrtArenaCfg,
    OrtDevice,
    OrtDeviceMemoryType,
    OrtDeviceVendorId,
    OrtEpDevice,
    OrtExecutionProviderDevicePolicy,
    OrtHardwareDevice,
    OrtHardwareDeviceType,
    OrtMemoryInfo,
    OrtMemoryInfoDeviceType,
    OrtMemType,
    create_and_register_allocator,
    create_and_register_allocator_v2,
    get_ep_devices,
)
from sardonyx.errors import SardonyxError
from sardonyx.models import Model, Node, convert, extract, load, merge, optimize, save
from sardonyx.operators import Operator
from sardonyx.options import (
    ExecutionMode,
    ExecutionOrder,
    GraphOptimizationLevel,
    LoraAdapter,
    RunOptions,
    SessionOptions,
)
from sardonyx.providers import (
    disable_telemetry_events,
    enable_telemetry_events,
    get_all_providers,
    get_available_providers,
    get_build_info,
    get_device,
    get_version_string,
    has_collective_ops,
    preload_dlls,
    print_debug_info,
    set_default_logger_callback,
    set_default_logger_severity,
    set_default_logger_verbosity,
    set_global_thread_pool_sizes,
    set_seed,
)
from sardonyx.quantization import compare, quantize
from sardonyx.session import InferenceSession, ModelMetadata, NodeArg
from sardonyx.state import State
from sardonyx.values import OrtValue, copy_tensors

__all__ = [
    "Context",
    "Dim",
    "ExecutionMode",
    "ExecutionOrder",
    "GraphOptimizationLevel",
    "IOBinding",
    "InferenceSession",
    "LoraAdapter",
    "Model",
    "ModelMetadata",
    "Node",
    "NodeArg",
    "Operator",
    "OrtAllocatorType",
    "OrtArenaCfg",
    "OrtDevice",
    "OrtDeviceMemoryType",
    "OrtDeviceVendorId",
    "OrtEpDevice",
    "OrtExecutionProviderDevicePolicy",
    "OrtHardwareDevice",
    "OrtHardwareDeviceType",
    "OrtMemType",
    "OrtMemoryInfo",
    "OrtMemoryInfoDeviceType",
    "OrtValue",
    "Rewrite",
    "RunOptions",
    "SardonyxError",
    "SessionIOBinding",
    "SessionOptions",
    "State",
    "TensorSpec",
    "__version__",
    "alias_onnxruntime",
    "compare",
    "convert",
    "copy_tensors",
    "create_and_register_allocator",
    "create_and_register_allocator_v2",
    "disable_telemetry_events",
    "enable_telemetry_events",
    "extract",
    "get_all_providers",
    "get_available_providers",
    "get_build_info",
    "get_device",
    "get_ep_devices",
    "get_version_string",
    "has_collective_ops",
    "load",
    "merge",
    "optimize",
    "preload_dlls",
    "print_debug_info",
    "quantize",
    "save",
    "set_default_logger_callback",
    "set_default_logger_severity",
    "set_default_logger_verbosity",
    "set_global_thread_pool_sizes",
    "set_seed",
]


def __getattr__(name: str) -> Any:
    """Imports a submodule when it is first used, which keeps `import sardonyx` quick."""
    if name.isidentifier() and not name.startswith("_") and find_spec(f"sardonyx.{name}"):
        return import_module(f"sardonyx.{name}")
    raise AttributeError(f"module 'sardonyx' has no attribute {name!r}")
