"""The dictionaries that `Model.metadata` and `Model.opsets` give."""

from collections.abc import Callable
from typing import Any


def _writing(name: str) -> Callable[..., Any]:
    """The method `name` of a dictionary, applied to what the owner has now and assigned back to it."""

    def method(self: "WriteThrough", *args: Any, **kwargs: Any) -> Any:
        items = dict(getattr(self._owner, self._attribute))
        result = getattr(items, name)(*args, **kwargs)
        setattr(self._owner, self._attribute, items)
        dict.clear(self)
        dict.update(self, items)
        return self if result is items else result

    return method


class WriteThrough(dict[str, Any]):
    """A dictionary whose changes are assigned to an attribute of its owner. Its copies are plain ones."""

    def __init__(self, owner: object, attribute: str, items: dict[str, Any]) -> None:
        super().__init__(items)
        self._owner, self._attribute = owner, attribute

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)


for _name in ("__setitem__", "__delitem__", "__ior__", "clear", "pop", "popitem", "setdefault", "update"):
    setattr(WriteThrough, _name, _writing(_name))
