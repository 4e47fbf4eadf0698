"""Makes the processes that a runtime left running into children of the holder.

A detached container would otherwise belong to the host's init, which may collect it late or never.
So the launcher stays as its supervisor and subreaper until the runtime has exited. The holder then
kills the supervisor, and is a subreaper itself only for that instant.
"""

import ctypes
import signal
from pathlib import Path

from fumehood.runtimes.adapter import Site
from fumehood.runtimes.launcher import NO_FORK
from fumehood.runtimes.linux import leftovers

_SET_SUBREAPER, _GET_SUBREAPER = 36, 37
_HELPER_SECONDS = 0.1  # to wait for a runtime's helper process that is still exiting


def take_over(site: Site) -> list[int]:
    """Become the parent of the supervisor's children. Returns those that are a PID 1."""
    supervisor = leftovers.marked(site)[-1]
    children = [pid for pid in _children(supervisor.pid) if leftovers.adopt(site, pid)]
    prctl, before = ctypes.CDLL(None).prctl, ctypes.c_int()
    with NO_FORK:
        prctl(_GET_SUBREAPER, ctypes.byref(before))
        prctl(_SET_SUBREAPER, ctypes.c_ulong(1))
        try:
            supervisor.wait(leftovers.END_SECONDS, signal.SIGKILL)
        finally:
            prctl(_SET_SUBREAPER, ctypes.c_ulong(before.value))
    firsts = list(filter(_is_first_of_namespace, children))
    for pid in set(children) - set(firsts):
        if helper := leftovers.Process.find(pid):
            helper.wait(_HELPER_SECONDS)
    return firsts


def _is_first_of_namespace(pid: int) -> bool:
    try:
        status = Path(f"/proc/{pid}/status").read_bytes()
    except OSError:
        return False
    return status.partition(b"\nNSpid:")[2].partition(b"\n")[0].endswith(b"\t1")


def _children(pid: int) -> list[int]:
    try:
        return list(map(int, Path(f"/proc/{pid}/task/{pid}/children").read_text().split()))
    except FileNotFoundError:  # not every kernel is built with that file
        # Imported late: psutil is slow to load, and most kernels do not need it.
        import psutil  # noqa: PLC0415

        return [p.pid for p in psutil.process_iter(["ppid"]) if p.info["ppid"] == pid]
