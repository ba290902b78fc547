"""The processor, the kernels that are chosen for it, and a record of parallel regions."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from sardonyx import _profile

__all__ = [
    "FEATURES",
    "FeatureSet",
    "Kernel",
    "Processor",
    "Region",
    "Selector",
    "collect_regions",
    "counting",
    "kernels",
    "set_counting",
]

FEATURES: tuple[str, ...] = tuple(_profile.feature_names())
"""The name of every feature. Its position is its bit number, which never changes."""


class FeatureSet:
    """A set of instruction-set extensions, by name."""

    def __init__(self, names: Iterable[str] = ()) -> None:
        self._bits = 0
        for name in names:
            self.add(name)

    @property
    def bits(self) -> int:
        """The set as a mask."""
        return self._bits

    def add(self, name: str) -> None:
        """Adds a feature."""
        if name not in FEATURES:
            raise ValueError(f"unknown feature `{name}`")
        self._bits |= 1 << FEATURES.index(name)

    def has(self, name: str) -> bool:
        """Whether the feature is in the set."""
        return self.intersects([name])

    def contains_all(self, names: Iterable[str]) -> bool:
        """Whether all of these features are in the set."""
        return not FeatureSet(names).bits & ~self.bits

    def intersects(self, names: Iterable[str]) -> bool:
        """Whether any of these features is in the set."""
        return bool(FeatureSet(names).bits & self.bits)

    def __iter__(self) -> Iterator[str]:
        return (name for bit, name in enumerate(FEATURES) if self.bits >> bit & 1)

    def __len__(self) -> int:
        return self.bits.bit_count()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, FeatureSet) and self.bits == other.bits

    def __repr__(self) -> str:
        return f"FeatureSet({list(self)})"


@dataclass(frozen=True, kw_only=True)
class Processor:
    """A description of a processor. What cannot be known is `None`."""

    architecture: str | None = None
    vendor: str | None = None
    family: int | None = None
    model: int | None = None
    stepping: int | None = None
    microarchitecture: str | None = None
    features: FeatureSet = field(default_factory=FeatureSet, hash=False)
    cache_line_bytes: int | None = None
    l1_data_bytes: int | None = None
    l2_bytes: int | None = None
    l3_bytes: int | None = None
    physical_cores: int | None = None
    logical_cores: int | None = None

    @staticmethod
    def current() -> Processor:
        """This machine's processor, detected once per process."""
        return Processor.from_json(_profile.processor(False))

    @staticmethod
    def detect() -> Processor:
        """Detects this machine's processor afresh."""
        return Processor.from_json(_profile.processor(True))

    @staticmethod
    def from_json(text: str) -> Processor:
        """Reads what `to_json` or `sardonyx cpu --json` wrote."""
        fields = json.loads(text)
        return Processor(**fields | {"features": FeatureSet(fields.get("features", ()))})

    def to_json(self) -> str:
        """The fields as a JSON object."""
        return _to_json(self)


@dataclass(frozen=True, kw_only=True)
class Selector:
    """A pattern that a processor may match. Whatever is unset matches all."""

    architecture: str | None = None
    vendor: str | None = None
    family: int | None = None
    models: Sequence[int] = ()
    microarchitecture: str | None = None
    required_features: Sequence[str] | FeatureSet = ()
    excluded_features: Sequence[str] | FeatureSet = ()
    min_threads: int | None = None
    max_threads: int | None = None

    def matches(self, processor: Processor, threads: int | None = None) -> bool:
        """Whether every condition is met. Thread limits are met only by a thread count."""
        return _profile.matches(_to_json(self), processor.to_json(), threads)

    @property
    def specificity(self) -> int:
        """How narrow the selector is: among those that match, the highest wins."""
        return _profile.specificity(_to_json(self))


def _to_json(record: Processor | Selector) -> str:
    return json.dumps(vars(record), default=list)


@dataclass(frozen=True, kw_only=True)
class Kernel:
    """An entry of the kernel registry, with its counters as they were when it was listed."""

    id: int
    name: str
    chosen: bool
    instruction_set: str
    types: Sequence[str]
    tile: Sequence[int] | None
    scratch: bool
    selector: Selector
    launches: int
    work_items: int
    time_ns: int


def kernels() -> list[Kernel]:
    """The registry, by id. Portable operators join it when a model first needs them."""
    rows: list[dict[str, Any]] = json.loads(_profile.kernels())
    return [Kernel(selector=Selector(**row.pop("selector")), **row) for row in rows]


def counting() -> bool:
    """Whether launches are counted: in debug builds, when `SARDONYX_PROFILE` is not empty, or on request."""
    return _profile.counting()


def set_counting(on: bool) -> None:
    """Turns counting on or off for the whole process."""
    _profile.set_counting(on)


@dataclass(frozen=True, kw_only=True)
class Region:
    """One parallel loop."""

    label: str
    location: str
    total_iterations: int
    grain_size: int
    requested_threads: int
    admitted_threads: int
    observed_threads: int
    start_ns: int
    wall_time_ns: int
    executor_instance_id: int
    nested_inline: bool
    node: int | None


def collect_regions(work: Callable[[], object], capacity: int = 10_000) -> tuple[list[Region], int]:
    """Calls `work`, and gives the regions that it started on this thread and the number that did not fit."""
    events, dropped_events = _profile.collect(work, capacity)
    return [Region(**event) for event in json.loads(events)], dropped_events
