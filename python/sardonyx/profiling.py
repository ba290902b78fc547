"""Where the time of a run goes, and tuning for this machine."""

import html
import json
import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from sardonyx import _profile
from sardonyx.cpu import Region
from sardonyx.session import InferenceSession

__all__ = ["Profile", "Tuned", "profile", "tune_kernels", "tune_model"]


class Profile:
    """One run, taken apart. It prints as a screen of text, and shows as a page in a notebook.

    Its records have the fields that `sardonyx profile --json` prints.
    """

    def __init__(self, native: _profile.Profile) -> None:
        self._native = native
        data = self.to_dict()
        self.wall_time_ns: int = data["wall_time_ns"]
        self.nodes: list[dict[str, Any]] = data["nodes"]
        self.operators: list[dict[str, Any]] = data["operators"]
        self.kernels: list[dict[str, Any]] = data["kernels"]
        self.regions: list[Region] = [Region(**region) for region in data["regions"]]
        self.dropped_events: int = data["dropped_events"]
        self.verdicts: list[dict[str, Any]] = data["verdicts"]

    def to_dict(self) -> dict[str, Any]:
        """Everything that was recorded."""
        data: dict[str, Any] = json.loads(self._native.json())
        return data

    def to_trace(self) -> str:
        """The run in Chrome's trace event format, which Perfetto opens."""
        return self._native.trace()

    def to_html(self) -> str:
        """One self-contained page."""
        return self._native.html()

    def __repr__(self) -> str:
        return self._native.text()

    def _repr_html_(self) -> str:
        page, style = html.escape(self.to_html()), "width: 100%; height: 700px; border: 0"
        return f'<iframe title="Profile" sandbox="allow-scripts" style="{style}" srcdoc="{page}"></iframe>'


def profile(
    session: InferenceSession, input_feed: Mapping[str, Any], *, runs: int = 5, capacity: int = 100_000
) -> Profile:
    """Runs once to warm up and then `runs` times, and describes the run of median length.

    `capacity` is the most calls, and the most parallel regions, that are kept of a run.
    """
    return Profile(_profile.Profile(session._session, dict(input_feed), runs, capacity))


@dataclass(frozen=True)
class Tuned:
    """What tuning found."""

    threads: int
    speedup: float
    settings: list[tuple[str, int, int]]
    """The name, the default and the best value of each setting."""


def tune_model(
    session: InferenceSession, input_feed: Mapping[str, Any], *, path: str | os.PathLike[str] | None = None
) -> Tuned:
    """Tunes for a model, and stores the result in the tuning file for processes that start afterwards."""
    return Tuned(*_profile.tune_model(session._session, dict(input_feed), path))


def tune_kernels(*, threads: int = 0, path: str | os.PathLike[str] | None = None) -> Tuned:
    """Like `tune_model`, for a mix of matrix products. Zero threads is as many as the process may use."""
    return Tuned(*_profile.tune_kernels(threads, path))
