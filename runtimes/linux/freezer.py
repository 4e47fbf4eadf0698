"""Holds a sandbox's processes still. See builtin/src/freeze.c."""

import contextlib
import socket
from collections.abc import Iterator

from fumehood.runtimes.adapter import FreezeError, Site
from fumehood.runtimes.launcher import ProgramError, StepError, launch
from fumehood.runtimes.linux import leftovers

_SETTLE_SECONDS = 10  # for processes to come out of the system calls that they are in


@contextlib.contextmanager
def frozen(site: Site, pid: int) -> Iterator[None]:
    """Freeze the pid namespace of a process."""
    marks = site.folder / "freezer"
    steps = [("fork", 0, ""), ("mark", str(marks)), ("freeze", pid, _SETTLE_SECONDS)]
    try:
        try:
            stream = launch(steps, site.folder / leftovers.LOG)
        except (StepError, ProgramError) as error:
            raise FreezeError(
                f"the sandbox's processes cannot be held still ({error}). Fix: wait until its "
                "commands have ended, or allow ptrace (kernel.yama.ptrace_scope below 3)"
            ) from None
        with stream:
            try:
                yield
            finally:
                stream.shutdown(socket.SHUT_RDWR)  # a forked child may hold a copy
    finally:
        with contextlib.suppress(FileNotFoundError, ValueError, IndexError):
            freezer = leftovers.Process.parse(marks.read_bytes())
            marks.unlink()
            freezer.wait(leftovers.END_SECONDS)
