"""Records what a start makes, so that it can be removed even after its holder has died."""

import contextlib
import errno
import functools
import json
import os
import select
import shutil
import signal
import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from fumehood.policies.errors import StateError
from fumehood.runtimes import kernel_calls
from fumehood.runtimes.adapter import Site
from fumehood.runtimes.host.copies import COPIES
from fumehood.runtimes.layers.trees import remove_tree
from fumehood.runtimes.linux.cgroups import cgroup_name

RECORD, MARKS, LOG = "container.json", "processes", "log"
INITS = "inits"  # with no pid namespace, one process ends the others, so it must not be killed
DISK_FOLDER = "disk"  # holds what commands write
RECORD_VERSION = 1
END_SECONDS = 30  # to wait for killed processes; freeing many gigabytes takes a while
_ORPHAN_SECONDS = 0.05  # for the host's init to collect a process that is not our child


@dataclass(frozen=True)
class Process:
    """A host process. Its start time distinguishes it from a later one with the same pid."""

    pid: int
    started: int

    @classmethod
    def parse(cls, stat: bytes) -> "Process":
        return cls(int(stat.split()[0]), int(stat.rpartition(b")")[2].split()[19]))

    @classmethod
    def find(cls, pid: int) -> "Process | None":
        stat = _read(f"/proc/{pid}/stat")
        return cls.parse(stat) if stat else None

    def wait(self, seconds: float, *signals: int) -> bool:
        """Wait for the process to end, and return whether it did. Reap it if it is our child."""
        try:
            handle = kernel_calls.pidfd_open(self.pid)
        except OSError as error:
            if error.errno in (errno.ESRCH, errno.EINVAL, errno.ENOENT):
                return True
            raise
        try:
            if Process.find(self.pid) != self:
                return True
            for number in signals:
                with contextlib.suppress(ProcessLookupError):
                    kernel_calls.pidfd_send_signal(handle, number)
            watch = select.poll()
            watch.register(handle, select.POLLIN)
            if not watch.poll(seconds * 1000):
                return False
            try:
                os.waitid(kernel_calls.P_PIDFD, handle, os.WEXITED)
            except ChildProcessError:
                watch.modify(handle, 0)  # a pidfd reports POLLHUP once the process is reaped
                watch.poll(_ORPHAN_SECONDS * 1000)
            return True
        finally:
            os.close(handle)


def prepare_folder(site: Site, cgroups: Iterable[Path]) -> None:
    site.make_folder()
    record = {"version": RECORD_VERSION, "boot": _boot_id(), "cgroups": list(map(str, cgroups))}
    (site.folder / RECORD).write_text(json.dumps(record))
    (site.folder / "bundle").mkdir(exist_ok=True)


def adopt(site: Site, pid: int) -> bool:
    """Record a process that a runtime started. False if it has gone."""
    with (site.folder / MARKS).open("ab") as marks:
        return marks.write(_read(f"/proc/{pid}/stat")) > 0


def marked(site: Site, marks: str = MARKS) -> list[Process]:
    """The processes that were recorded, oldest first."""
    processes = []
    for line in _read(site.folder / marks).splitlines():
        with contextlib.suppress(ValueError, IndexError):  # cut short by a full disk
            processes.append(Process.parse(line))
    return processes


def remove(
    site: Site,
    search: bool,
    processes: Sequence[Process] = (),
    cgroups: Sequence[Path] = (),
    inits: Sequence[Process] = (),
) -> None:
    """Remove a sandbox's processes, cgroups and folder.

    `search` also finds the processes that an interrupted start had not recorded yet. The last
    three are what a live holder remembers, and then the record is not read.
    """
    try:
        _end_inits(inits)
        if search or not (processes or inits):
            end(site, search)
        for process in reversed(processes):
            _kill(process)
        for folder in cgroups:
            _remove_cgroup(folder)
        for name in (DISK_FOLDER, COPIES):  # commands wrote these: any owner, mode and depth
            if os.path.isdir(site.folder / name):
                remove_tree(str(site.folder / name))
        with contextlib.suppress(FileNotFoundError):
            shutil.rmtree(site.folder)
    except OSError as error:
        raise StateError(
            f"cannot remove what sandbox {site.sandbox_id} left: {error}. "
            "Fix: mend that, and the next start tries again"
        ) from error


def end(site: Site, search: bool) -> None:
    """End the processes and remove the cgroups. Mounts go with the processes' namespaces."""
    try:
        record = json.loads(_read(site.folder / RECORD))
    except ValueError:  # nothing exists yet: the record is written first
        return
    if record["boot"] != _boot_id():
        return
    _end_inits(marked(site, INITS))
    for process in reversed(marked(site)):
        _kill(process)
    while search and (strays := list(_writers_of(site.folder / LOG))):
        for process in strays:
            _kill(process)
    for folder in map(Path, record["cgroups"]):
        if folder.name == cgroup_name(site.sandbox_id):
            _remove_cgroup(folder)


def _end_inits(inits: Iterable[Process]) -> None:
    for process in inits:
        _kill(process, (signal.SIGTERM, signal.SIGCONT))


def _kill(process: Process, signals: Sequence[int] = (signal.SIGKILL,)) -> None:
    if not process.wait(END_SECONDS, *signals):
        raise TimeoutError(f"process {process.pid} does not end")


def _writers_of(log: Path) -> Iterator[Process]:
    """The processes of a start, which all have its log as their descriptor 2."""
    name = os.path.realpath(log)
    for entry in filter(str.isdigit, os.listdir("/proc")):
        with contextlib.suppress(OSError):
            link = f"/proc/{entry}/fd/2"
            if os.readlink(link) == name and (process := Process.find(int(entry))):
                yield process


def _remove_cgroup(folder: Path) -> None:
    deadline, pause = time.monotonic() + END_SECONDS, 0.0002
    while True:
        try:
            return folder.rmdir()
        except FileNotFoundError:
            return None
        except OSError as error:
            if error.errno != errno.EBUSY or time.monotonic() > deadline:
                raise
        members = [Process.find(int(pid)) for pid in _read(folder / "cgroup.procs").split()]
        still = _read(folder / "cgroup.procs").split()
        for process in members:
            if process and b"%d" % process.pid in still:
                _kill(process)
        time.sleep(pause)
        pause = min(pause * 2, 0.05)


def _read(path: str | Path) -> bytes:
    try:
        with open(path, "rb", buffering=0) as file:
            return file.read()
    except (FileNotFoundError, ProcessLookupError):
        return b""


@functools.cache
def _boot_id() -> str:
    return _read("/proc/sys/kernel/random/boot_id").decode().strip()
