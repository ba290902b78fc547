"""Execution providers, of which Sardonyx has one, and the process-wide settings."""

import warnings
from collections.abc import Sequence
from typing import Any

CPU = "CPUExecutionProvider"
Providers = Sequence[str | tuple[str, dict[Any, Any]]]

_ERRORS_ONLY = 3
_default_severity = 2


def get_available_providers() -> list[str]:
    return [CPU]


def get_all_providers() -> list[str]:
    return [CPU]


def get_device() -> str:
    return "CPU"


def set_default_logger_severity(severity: int) -> None:
    """From 3 up, the warning about an absent provider is not given."""
    global _default_severity
    _default_severity = severity


def set_default_logger_verbosity(verbosity: int) -> None:
    """Accepted and ignored."""


def disable_telemetry_events() -> None:
    """Sardonyx has no telemetry."""


def enable_telemetry_events() -> None:
    """Sardonyx has no telemetry."""


def preload_dlls(*arguments: Any, **options: Any) -> None:
    """Sardonyx loads no libraries."""


def check_providers(providers: Providers | None, options: Sequence[Any] | None, severity: int) -> None:
    """Warns of each provider that falls back to the CPU."""
    if isinstance(providers, str):
        raise ValueError("providers must be a list of names or of (name, options) pairs")  # noqa: TRY004
    if providers and options and len(providers) != len(options):
        raise ValueError("providers and provider_options must have the same length")
    names = [provider if isinstance(provider, str) else provider[0] for provider in providers or ()]
    if (severity if severity >= 0 else _default_severity) < _ERRORS_ONLY:
        for name in (name for name in names if name != CPU):
            warnings.warn(f"Sardonyx has no {name}; the model runs on the CPU", stacklevel=3)
