"""Runs that hand some of their outputs to the next run."""

from collections.abc import Iterable, Mapping
from typing import Any

from sardonyx import _native, errors
from sardonyx.options import RunOptions


class State:
    """The values that a series of runs carries along; `InferenceSession.carry` makes one.

    It is indexed by the names of the carried inputs. One thread at a time may use it.
    """

    def __init__(self, native: _native.State) -> None:
        self._state = native

    def run(self, input_feed: Mapping[str, Any], run_options: RunOptions | None = None) -> list[Any]:
        """Runs on the inputs that are not carried, and gives the outputs that are not.

        A run that fails leaves the state as it was.
        """
        return self._state.run(dict(input_feed), run_options._resolved() if run_options else None)

    def __getitem__(self, name: str) -> Any:
        """A copy of what the next run will give a carried input; `None` before the first run."""
        return self._state.get(name)

    def __setitem__(self, name: str, value: Any) -> None:
        self._state.set(name, value)

    def truncate(self, length: int) -> None:
        """Goes back to when the caches had `length` rows. Nothing is copied.

        It is an error, and nothing changes, if a cache is shorter or the model replaces a carried value.
        """
        if length < 0:
            raise errors.InvalidArgument(f"a cache cannot have {length} rows")
        self._state.truncate(length)

    def reorder(self, order: Iterable[int]) -> None:
        """Makes item `i` of the batch go on from what was item `order[i]`, as beam search does.

        Items may be repeated or left out. If the batch keeps its size, only those that change are copied.
        """
        items = list(order)
        if any(item < 0 for item in items):
            raise errors.InvalidArgument(f"a batch has no item {min(items)}")
        self._state.reorder(items)

    def reset(self) -> None:
        """Goes back to before the first run."""
        self._state.reset()

    def copy(self) -> "State":
        """A state that goes on from the same point independently."""
        return State(self._state.copy())

    __copy__ = copy
