"""Ends a client's wait for a holder that cannot answer."""

import contextlib
import time

from fumehood.policies.errors import FumehoodError
from fumehood.runtimes.host import processes
from fumehood.runtimes.host.locks import STOPPED_SECONDS

_FIRST_INTERVAL_SECONDS = 0.125
_LONGEST_INTERVAL_SECONDS = 1.0


class HolderStoppedError(FumehoodError):
    """The program that holds the sandbox is stopped, so it answers nothing until it is resumed."""


def stopped_error(pid: int) -> HolderStoppedError:
    return HolderStoppedError(
        f"the program that holds the sandbox, {processes.describe(pid)}, is stopped. "
        f"{processes.stopped_advice(pid)}"
    )


class Watchdog:
    """For one call. Its client calls `check` whenever `interval` has passed with no answer.

    Args:
        pid: The holder's, if it is a process of this system.
        patience: A holder that is stopped, or slower than this many seconds, is taken to be gone.
    """

    def __init__(self, pid: int | None, patience: float | None) -> None:
        self.interval = _FIRST_INTERVAL_SECONDS
        self._pid = pid
        self._deadline = None if patience is None else time.monotonic() + patience
        # The stopped status, and when it was first seen.
        self._stopped: tuple[processes.Status, float] | None = None

    def check(self) -> None:
        """Raise TimeoutError if `patience` is set and runs out, or the holder is stopped.

        With no `patience`, raise HolderStoppedError if the holder stays stopped.
        """
        now, status = time.monotonic(), None
        with contextlib.suppress(OSError):  # we may be out of descriptors
            status = processes.status_of(self._pid) if self._pid else None
        is_stopped = bool(status and status.is_stopped)
        if self._deadline is not None and (is_stopped or now >= self._deadline):
            raise TimeoutError
        if not (self._pid and status and is_stopped):
            self.interval = min(self.interval * 2, _LONGEST_INTERVAL_SECONDS)
            self._stopped = None
        elif not self._stopped or self._stopped[0] != status:
            self.interval, self._stopped = _FIRST_INTERVAL_SECONDS, (status, now)
        elif now - self._stopped[1] >= STOPPED_SECONDS:
            raise stopped_error(self._pid)
