import os
from collections.abc import Sequence
from typing import Any

__version__: str

class Session:
    def __init__(self, model: str | os.PathLike[str] | bytes, *, threads: int, optimize: bool) -> None: ...
    def run(self, names: Sequence[str] | None, feed: dict[str, Any]) -> list[Any]: ...
    def planned_operators(self) -> list[str]: ...
