"""Names the program that holds a sandbox, so exactly that its death can be proved.

An identity is five words: the host name, the boot id, the pid namespace, the pid and the process's
start time. Older releases read the same rows, so the form cannot change.
"""

import functools
import os
import sys
from typing import Literal

from fumehood.base.descriptors import reports_shortage
from fumehood.runtimes.host.processes import status_of

# `elsewhere` is another machine or container, or an earlier boot under another host name. Nothing
# here can tell those apart, or say whether the holder lives.
HolderState = Literal["running", "stopped", "dead", "elsewhere"]


def this_program() -> str:
    return _identify(os.getpid())


@functools.cache
@reports_shortage
def _identify(pid: int) -> str:
    status = status_of(pid)
    host = os.uname().nodename.replace(" ", "_")
    return " ".join([host, *_boot_and_namespace(), str(pid), status.started if status else ""])


def host_of(holder: str) -> str:
    return holder.partition(" ")[0]


def local_pid(holder: str) -> int | None:
    """Return the holder's pid, if it is from this boot and pid namespace. It may have died."""
    _, boot, namespace, pid, _ = holder.split(" ")
    return int(pid) if [boot, namespace] == this_program().split(" ")[1:3] else None


@reports_shortage
def state_of(holder: str) -> HolderState:
    if holder == this_program():
        return "running"
    host, boot, _, _, started = holder.split(" ")
    if (pid := local_pid(holder)) is None:
        own_host, own_boot, *_ = this_program().split(" ")
        return "dead" if host == own_host and boot != own_boot else "elsewhere"
    if not (status := status_of(pid)) or status.started != started:
        return "dead"
    return "stopped" if status.is_stopped else "running"


def is_dead(holder: str) -> bool:
    """Whether the holder is known to be dead. One that is `elsewhere` is not."""
    return state_of(holder) == "dead"


def live_pid(holder: str) -> int | None:
    """Return the holder's pid if it is still alive. Only this pid is safe to show or signal."""
    return local_pid(holder) if state_of(holder) in ("running", "stopped") else None


def _boot_and_namespace() -> tuple[str, str]:
    if sys.platform == "linux":
        with open("/proc/sys/kernel/random/boot_id") as boot:
            return boot.read().strip(), str(os.stat("/proc/self/ns/pid").st_ino)
    else:
        return "-", "-"  # start times are absolute there, so they differ after a reboot
