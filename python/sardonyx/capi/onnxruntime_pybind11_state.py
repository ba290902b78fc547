"""Where `onnxruntime` keeps its exceptions and native classes."""

from typing import Any

from sardonyx import *
from sardonyx import SessionOptions, _alias
from sardonyx.errors import *
from sardonyx.values import OrtValueVector  # noqa: F401

get_default_session_options = SessionOptions


def __getattr__(name: str) -> Any:
    """The real package's `quantization` rounds weights with native functions, which it still gets from there."""
    if name.startswith("quantize_"):
        return lambda *arguments: getattr(_alias.real_extension(), name)(*arguments)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
