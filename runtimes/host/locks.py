"""Waits for a file lock that another program holds, but not for a program that is stuck."""

import contextlib
import os
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

from fumehood.policies.errors import StateError
from fumehood.runtimes.host import processes

T = TypeVar("T")

STOPPED_SECONDS = 0.5  # longer than the brief stops that a tracer such as strace causes
_IDLE_SECONDS = 2.0
_NOTICE_SECONDS = 2.0
_LOOK_SECONDS = 0.1
_LONGEST_PAUSE_SECONDS = 0.01
BRIEF_LOCK_SECONDS = 60


class _Caller(threading.local):
    gives_up: Callable[[], bool] | None = None


_caller = _Caller()


def waiting_until(gives_up: Callable[[], bool], work: Callable[[], T]) -> T:
    """Do `work`. Once `gives_up` is true, any wait for a lock in it ends with a StateError.

    This is how a cancellation reaches a worker thread, which nothing can interrupt.
    """
    outer, _caller.gives_up = _caller.gives_up, gives_up
    try:
        return work()
    finally:
        _caller.gives_up = outer


def has_given_up() -> bool:
    """Whether the caller of this thread's `waiting_until` no longer wants the work."""
    return bool(_caller.gives_up and _caller.gives_up())


class LockWaiter:
    """Paces the attempts to take one lock, and looks at who holds it meanwhile.

    Args:
        what: What the lock guards, for messages.
        paths: The files that are locked.
        is_brief: The lock is meant to be held for moments. Then a holder that sleeps is stuck
            too, and no wait is longer than BRIEF_LOCK_SECONDS.
        readers_block: Whether a shared lock on the files keeps this waiter out.
    """

    def __init__(
        self, what: str, paths: Sequence[str], *, is_brief: bool = True, readers_block: bool = False
    ) -> None:
        self._what, self._paths = what, paths
        self._is_brief, self._readers_block = is_brief, readers_block
        # When each lock holder was first seen inactive. Kept between waits, so that calls queued
        # behind a stuck holder do not each have to detect it again.
        self._inactive: dict[tuple[int, processes.Status], float] = {}

    def attempts(self) -> Iterator[None]:
        """Yield each time the lock should be tried. To give up, it raises StateError."""
        yield
        began, pause, has_warned = time.monotonic(), 0.0002, False
        next_check = began if self._inactive else began + _LOOK_SECONDS
        while True:
            if (now := time.monotonic()) >= next_check:
                next_check, holders = now + _LOOK_SECONDS, self._check_holders(now)
                is_late = self._is_brief and now - began > BRIEF_LOCK_SECONDS
                if is_late or has_given_up():
                    raise StateError(
                        f"{self._what} is still locked by {_names(holders)}. "
                        "End that, or use another FUMEHOOD_STATE_DIR."
                    )
                if not has_warned and now - began > _NOTICE_SECONDS:
                    # Imported late: logging is slow to load, and `fumehood exec` starts without it.
                    import logging  # noqa: PLC0415

                    has_warned, log = True, logging.getLogger("fumehood")
                    log.warning("waiting for %s, which has locked %s", _names(holders), self._what)
            time.sleep(pause)
            pause = min(pause * 1.5, _LONGEST_PAUSE_SECONDS)
            yield

    def _check_holders(self, now: float) -> list[int]:
        """Return the pids that hold the lock, or raise StateError if one is stuck."""
        holders: list[int] = []
        inactive = {}
        with contextlib.suppress(OSError):  # not Linux, or out of file descriptors
            holders = _holders(self._paths, self._readers_block)
            for pid in holders:
                status = processes.status_of(pid)
                if status and (status.is_stopped or (self._is_brief and processes.is_asleep(pid))):
                    inactive[pid, status] = self._inactive.get((pid, status), now)
        self._inactive = inactive
        for (pid, status), since in inactive.items():
            if status.is_stopped and now - since >= STOPPED_SECONDS:
                fix = f"is stopped. {processes.stopped_advice(pid)}"
            elif now - since >= _IDLE_SECONDS:
                fix = f"does nothing with it. Have it let go, or end it with `kill {pid}`."
            else:
                continue
            raise StateError(f"{self._what} is locked by {processes.describe(pid)}, which {fix}")
        return holders


def _names(pids: list[int]) -> str:
    return " and ".join(map(processes.describe, pids)) or "another program"


def _holders(paths: Sequence[str], with_readers: bool) -> list[int]:
    files = set()
    for path in paths:
        with contextlib.suppress(FileNotFoundError):
            status = os.stat(path)
            files.add((status.st_dev, status.st_ino))
    inodes, pids = {str(inode) for _, inode in files}, set()
    with open("/proc/locks") as table:
        for line in table:
            match line.split():  # a waiter's line has one more word, so it does not match
                case [_, _, _, access, pid, place, _, _] if place.rpartition(":")[2] in inodes:
                    if access == "WRITE" or with_readers:
                        pids.add(int(pid))
    return sorted(pid for pid in pids if _has_open(pid, files))


def _has_open(pid: int, files: set[tuple[int, int]]) -> bool:
    """Whether a process has one of the files open.

    /proc/locks alone cannot tell, because on btrfs and overlayfs its device differs from stat's.
    """
    with contextlib.suppress(FileNotFoundError, PermissionError):
        for name in os.listdir(f"/proc/{pid}/fd"):
            with contextlib.suppress(OSError):
                status = os.stat(f"/proc/{pid}/fd/{name}")
                if (status.st_dev, status.st_ino) in files:
                    return True
    return False
