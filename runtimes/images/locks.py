"""File locks of the image store."""

import contextlib
import fcntl
import os
from collections.abc import Iterator
from pathlib import Path

from fumehood.runtimes.host.locks import LockWaiter


@contextlib.contextmanager
def locked(path: Path, how: int) -> Iterator[None]:
    handle, locker_pid = os.open(path, os.O_RDONLY), os.getpid()
    try:
        what, is_exclusive = f"the image store ({path})", bool(how & fcntl.LOCK_EX)
        waiter = LockWaiter(what, [str(path)], is_brief=False, readers_block=is_exclusive)
        for _ in waiter.attempts():
            try:
                fcntl.flock(handle, how | fcntl.LOCK_NB)
                break
            except BlockingIOError:
                if how & fcntl.LOCK_NB:
                    raise
        yield
    finally:
        # Unlock explicitly, but only in the process that locked: a forked child shares the lock.
        if os.getpid() == locker_pid:
            fcntl.flock(handle, fcntl.LOCK_UN)
        os.close(handle)
