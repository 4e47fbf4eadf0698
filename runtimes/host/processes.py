"""Looks at other processes of this machine: when they started, and whether they are stopped."""

import contextlib
import os
import sys
from typing import NamedTuple

_COMMAND_CHARACTERS = 100
_PROGRAM_WORDS = 2  # an interpreter and its script; later paths are left out


class Status(NamedTuple):
    started: str  # distinguishes the process from a later one with the same pid
    is_stopped: bool  # by a signal or a debugger
    cpu_time: float  # the unit varies, so use it only to see whether it grows


def status_of(pid: int) -> Status | None:
    """None if there is no such process, or it has exited."""
    if sys.platform == "linux":
        fields = _stat_fields(f"/proc/{pid}/stat")
        if not fields or fields[0] in b"ZX":
            return None
        return Status(fields[19].decode(), fields[0] in b"Tt", int(fields[11]) + int(fields[12]))
    # Imported late: psutil is slow to load, and Linux does not need it.
    import psutil  # noqa: PLC0415

    try:
        process = psutil.Process(pid)
        if (state := process.status()) == "zombie":
            return None
        return Status(str(process.create_time()), state == "stopped", sum(process.cpu_times()))
    except (psutil.NoSuchProcess, psutil.AccessDenied):
        return None


def is_asleep(pid: int) -> bool:
    """Whether all of a process's threads sleep, and none waits for a disk. Linux only."""
    try:
        threads = os.listdir(f"/proc/{pid}/task")
    except OSError:
        return False
    return all(_stat_fields(f"/proc/{pid}/task/{name}/stat")[:1] == [b"S"] for name in threads)


def describe(pid: int) -> str:
    """A process's pid and command for a message, without scripts and values that may be secret."""
    words: list[str] = []
    with contextlib.suppress(OSError), open(f"/proc/{pid}/cmdline", "rb") as file:
        for word in os.fsdecode(file.read(4096)).rstrip("\0").split("\0"):
            name, equals, _ = word.partition("=")
            is_plain = name.isprintable() and " " not in name
            if len(words) < _PROGRAM_WORDS or not name.startswith("/"):
                words.append(f"{os.path.basename(name) or name}{equals}" if is_plain else "...")
    command = " ".join(words)[:_COMMAND_CHARACTERS]
    return f"pid {pid} ({command})" if command else f"pid {pid}"


def stopped_advice(pid: int) -> str:
    return f"Resume it with `kill -CONT {pid}`, or end it with `kill -KILL {pid}`."


def _stat_fields(path: str) -> list[bytes]:
    """The fields after the command's name."""
    try:
        with open(path, "rb") as stat:
            return stat.read().rpartition(b")")[2].split()
    except (FileNotFoundError, ProcessLookupError):
        return []
