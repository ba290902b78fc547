"""A fast ONNX runtime and toolkit for CPUs, with the interface of `onnxruntime`."""

from sardonyx._native import __version__
from sardonyx.errors import SardonyxError
from sardonyx.options import GraphOptimizationLevel, SessionOptions
from sardonyx.session import InferenceSession

__all__ = ["GraphOptimizationLevel", "InferenceSession", "SardonyxError", "SessionOptions", "__version__"]
