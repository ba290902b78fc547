"""What models are loaded with."""

from collections.abc import Iterable

from sardonyx import _native
from sardonyx.operators import Operator


class Context:
    """The built-in operators, and any of your own. Sessions and threads can share one."""

    def __init__(self, operators: Iterable[Operator] = ()) -> None:
        self._context = _native.Context(list(operators))
