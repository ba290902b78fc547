"""What models are loaded with."""

from collections.abc import Iterable

from sardonyx import _native
from sardonyx.operators import Operator


class Context:
    """The built-in operators, and any of your own. Sessions and threads can share one."""

    def __init__(
        self,
        operators: Iterable[Operator] = (),
        *,
        threads: int | None = None,
        allow_unregistered: bool = False,
    ) -> None:
        """With `threads`, the context has one pool that its sessions share; 1 switches threading off.

        With `allow_unregistered`, the tools carry unknown operators untouched. A session still refuses them.
        """
        self._context = _native.Context(list(operators), threads, allow_unregistered)
