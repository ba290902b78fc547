"""Operators written in Python."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from sardonyx._native import TensorSpec


@dataclass(frozen=True)
class Operator:
    """An operator of your own, to be given to a `Context`.

    Both functions take the node's inputs, with `None` for one that is skipped, and its attributes.
    """

    domain: str
    name: str
    infer: Callable[[list[Any], dict[str, Any]], Sequence[TensorSpec]]
    """The shape rule: from a `TensorSpec` for each input to one for each output. It runs at load."""
    run: Callable[[list[Any], dict[str, Any]], Sequence[Any]]
    """The kernel: from a copy of each input array to the outputs. It runs on the calling thread."""
