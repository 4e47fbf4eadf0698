"""Runs the async API with no event loop: while this drives a coroutine, its waits block."""

import threading
from collections.abc import Coroutine
from typing import Any, TypeVar

from fumehood.policies.errors import UsageError

T = TypeVar("T")


class _Mode(threading.local):
    blocking = False


_mode = _Mode()


def is_blocking() -> bool:
    return _mode.blocking


def run_blocking(coroutine: Coroutine[Any, Any, T]) -> T:
    outer, _mode.blocking = _mode.blocking, True
    try:
        coroutine.send(None)
        coroutine.throw(UsageError("an async callback needs the async API: AsyncSandboxContext"))
    except StopIteration as stop:
        result: T = stop.value
        return result
    finally:
        _mode.blocking = outer
    raise UsageError("a blocking call was suspended; use AsyncSandboxContext")
