"""Names a holder so exactly that its death can be proved."""

import functools
import os
import sys


def this_program() -> str:
    return _identify(os.getpid())


@functools.cache
def _identify(pid: int) -> str:
    return " ".join([os.uname().nodename.replace(" ", "_"), *_world(), str(pid), _birth(pid) or ""])


def pid_of(holder: str) -> int:
    return int(holder.split(" ")[3])


def is_dead(holder: str) -> bool:
    """True only on proof. A holder on another machine or in another container may be alive."""
    if holder == this_program():
        return False
    machine, boot, namespace, pid, birth = holder.split(" ")
    own_machine, own_boot, own_namespace, *_ = this_program().split(" ")
    if boot != own_boot:
        return machine == own_machine
    return namespace == own_namespace and _birth(int(pid)) != birth


def _world() -> tuple[str, str]:
    if sys.platform == "linux":
        with open("/proc/sys/kernel/random/boot_id") as boot:
            return boot.read().strip(), str(os.stat("/proc/self/ns/pid").st_ino)
    else:
        return "-", "-"  # birth times are absolute there, so they differ after a reboot


def _birth(pid: int) -> str | None:
    if sys.platform == "linux":
        try:
            with open(f"/proc/{pid}/stat", "rb") as stat:
                fields = stat.read().rpartition(b")")[2].split()
        except (FileNotFoundError, ProcessLookupError):
            return None
        return None if not fields or fields[0] in b"ZX" else fields[19].decode()
    import psutil

    try:
        process = psutil.Process(pid)
        return None if process.status() == "zombie" else str(process.create_time())
    except psutil.NoSuchProcess:
        return None
