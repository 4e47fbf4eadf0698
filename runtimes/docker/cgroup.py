"""Reads a container's cgroup, where the engine runs on this machine's kernel."""

import os
from pathlib import Path

from fumehood.runtimes.adapter import Totals
from fumehood.runtimes.host.kernel_files import read_kernel_file

_ROOT = Path("/sys/fs/cgroup")


class Cgroup:
    def __init__(self, folders: dict[str, Path]) -> None:
        self._folders = folders  # by controller; version 2 has the empty name

    @classmethod
    def find(cls, pid: int, container: str) -> "Cgroup | None":
        """Find the cgroup of `pid`.

        Its path must contain the container's id, which proves that `pid` is the engine's process
        and not an unrelated one here.
        """
        folders: dict[str, Path] = {}
        for line in _read(f"/proc/{pid}/cgroup").splitlines():
            _, names, path = line.split(":", 2)
            folder = _ROOT / names / path.lstrip("/")
            if container in path and folder.is_dir():
                while container not in folder.name:  # crun puts the processes one level down
                    folder = folder.parent
                folders |= dict.fromkeys(names.split(","), folder)
        return cls(folders) if folders else None

    def oom_kills(self) -> int | None:
        return self._keyed("memory", "oom_kill", "memory.events", "memory.oom_control")

    def limit(self, name: str) -> int | None:
        files = {
            "memory": ("memory", "memory.max", "memory.limit_in_bytes"),
            "cpus": ("cpu", "cpu.max", "cpu.cfs_quota_us"),
            "processes": ("pids", "pids.max", "pids.max"),
        }
        return self._number(*files[name])

    def measure(self) -> Totals:
        if "cpuacct" in self._folders:
            used, per_second = self._number("cpuacct", "", "cpuacct.usage"), 1e9
        else:
            used, per_second = self._keyed("cpu", "usage_usec", "cpu.stat", "cpu.stat"), 1e6
        return Totals(
            None if used is None else used / per_second,
            self._number("memory", "memory.current", "memory.usage_in_bytes"),
            self._number("pids", "pids.current", "pids.current"),
        )

    def _words(self, controller: str, in_v2: str, in_v1: str) -> list[str]:
        if controller in self._folders:
            return _read(f"{self._folders[controller]}/{in_v1}").split()
        folder = self._folders.get("")
        return _read(f"{folder}/{in_v2}").split() if folder else []

    def _number(self, controller: str, in_v2: str, in_v1: str) -> int | None:
        words = self._words(controller, in_v2, in_v1)
        return int(words[0]) if words and words[0].isdigit() else None

    def _keyed(self, controller: str, key: str, in_v2: str, in_v1: str) -> int | None:
        words = self._words(controller, in_v2, in_v1)
        return int(words[words.index(key) + 1]) if key in words else None


def _read(path: str) -> str:
    try:
        return os.fsdecode(read_kernel_file(path))
    except OSError:
        return ""
