"""Execution providers, of which Sardonyx has one, and the process-wide settings."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from sardonyx import _native

CPU = "CPUExecutionProvider"
Providers = str | Sequence[str | tuple[str, dict[Any, Any]]]
LogCallback = Callable[[int, str, str, str, str], object]

_ERRORS_ONLY = 3


@dataclass
class _Defaults:
    """What a session takes from the process when it is made."""

    severity: int = 2
    log_callback: LogCallback | None = None
    shared_threads: int = 0
    seed: int | None = None

    def severity_for(self, own: int) -> int:
        return own if own >= 0 else self.severity


defaults = _Defaults()


def get_available_providers() -> list[str]:
    return [CPU]


def get_all_providers() -> list[str]:
    return [CPU]


def get_device() -> str:
    return "CPU"


def get_version_string() -> str:
    """The release of ONNX Runtime whose interface Sardonyx follows."""
    return _native.ORT_VERSION


def get_build_info() -> str:
    return _native.BUILD_INFO


def print_debug_info() -> None:
    print(get_build_info())


def has_collective_ops() -> bool:
    return False


def set_default_logger_severity(severity: int) -> None:
    """From 3 up, later sessions give no warnings."""
    defaults.severity = severity


def set_default_logger_callback(callback: LogCallback | None, severity: int = 2) -> None:
    """Sends the messages of later sessions to `callback(severity, category, id, place, message)`."""
    defaults.log_callback = callback
    if callback is not None:
        defaults.severity = severity


def set_default_logger_verbosity(verbosity: int) -> None:
    """Accepted and ignored."""


def set_global_thread_pool_sizes(intra_op_num_threads: int = 0, inter_op_num_threads: int = 0) -> None:
    """Sets the threads of later sessions whose options switch `use_per_session_threads` off."""
    defaults.shared_threads = intra_op_num_threads


def set_seed(seed: int) -> None:
    """Seeds the random operators of later sessions, where the model does not."""
    defaults.seed = seed


def disable_telemetry_events() -> None:
    """Sardonyx has no telemetry."""


def enable_telemetry_events() -> None:
    """Sardonyx has no telemetry."""


def preload_dlls(*arguments: Any, **options: Any) -> None:
    """Sardonyx loads no libraries."""


def check_providers(providers: Providers | None, options: Sequence[Any] | None, severity: int) -> None:
    """Warns of each provider that falls back to the CPU."""
    listed = [providers] if isinstance(providers, str) else list(providers or ())
    if listed and options and len(listed) != len(options):
        raise ValueError("providers and provider_options must have the same length")
    names = [provider if isinstance(provider, str) else provider[0] for provider in listed]
    if defaults.severity_for(severity) < _ERRORS_ONLY:
        for name in (name for name in names if name != CPU):
            warnings.warn(f"Sardonyx has no {name}; the model runs on the CPU", stacklevel=3)
