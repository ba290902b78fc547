"""The threads of `InferenceSession.run_async`, which all sessions share."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from functools import cache
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from concurrent.futures import Future, ThreadPoolExecutor


@cache
def _pool(process: int) -> ThreadPoolExecutor:
    """A forked child has none of its parent's threads, so each `process` has a pool of its own."""
    from concurrent.futures import ThreadPoolExecutor

    return ThreadPoolExecutor(thread_name_prefix="sardonyx-run")


def _report(done: Future[None]) -> None:
    if error := done.exception():
        sys.excepthook(type(error), error, error.__traceback__)


def submit(work: Callable[[], None]) -> None:
    """Has `work` done before the interpreter exits. What it raises is printed."""
    _pool(os.getpid()).submit(work).add_done_callback(_report)
