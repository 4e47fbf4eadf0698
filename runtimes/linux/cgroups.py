"""One sandbox's cgroups, v1 or v2: its limits, read back, and its totals."""

import contextlib
import functools
import os
import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path

from fumehood.policies.mounts import CGROUP_FOLDER, CgroupsV1, CgroupV1, KernelMount, Mount
from fumehood.policies.oci import CPU_PERIOD_MICROSECONDS, cpu_quota
from fumehood.policies.spec import Limits
from fumehood.runtimes.adapter import Cause, Totals
from fumehood.runtimes.controls import Reading
from fumehood.runtimes.host.kernel_files import read_kernel_file
from fumehood.runtimes.launcher import Step
from fumehood.runtimes.linux import causes
from fumehood.runtimes.linux.cgroup_parents import Place, places_of_process, usable_parents

_PAGE_BYTES = os.sysconf("SC_PAGE_SIZE")
_CACHE_AGES = ("active", "inactive")
_SCOPE_PROBE_SECONDS = 10
_SCOPE_OPTIONS = ("--scope", "--quiet", "--collect", "--property=Delegate=yes")
_SWAP_FILES = {1: "memory.memsw.limit_in_bytes", 2: "memory.swap.max"}


def cgroup_name(sandbox_id: str) -> str:
    return f"fumehood-{sandbox_id}"


class Cgroups:
    def __init__(self, places: dict[str, Place], prefix: Sequence[str] = ()) -> None:
        self._places = places
        self._oom_kills: int | None = None
        self.prefix = prefix  # the command that starts the launcher in a systemd scope

    @classmethod
    def choose(cls, sandbox_id: str, limits: Limits) -> "Cgroups":
        """Decide where the sandbox's cgroups go. `create` makes them."""
        name, own = cgroup_name(sandbox_id), places_of_process("self")
        parents = usable_parents(own)
        is_v2 = "memory" in own and own["memory"].version == 2
        # systemd turns a controller on only when a unit asks for it, in a user's session too.
        lacks_cpu = limits.cpus is not None and "cpu" not in parents
        if is_v2 and (lacks_cpu or not parents) and (command := _scope_command()):
            unit = f"--unit={name}-{os.urandom(2).hex()}"  # a failed try's scope may linger
            return cls({}, [*command, unit, *_properties(limits)])
        if limits.cpus is None:
            parents.pop("cpu", None)
        return cls({key: Place(p.folder / name, p.version) for key, p in parents.items()})

    @property
    def folders(self) -> list[Path]:
        return list(dict.fromkeys(place.folder for place in self._places.values()))

    def create(self) -> None:
        for folder in self.folders:
            try:
                folder.mkdir()
            except OSError:  # its limits are reported as not enforced
                self._places = {k: p for k, p in self._places.items() if p.folder != folder}

    def mount(self, limits: Limits) -> Mount | None:
        """The mount that lets the sandbox read its own limits. Call it after `create`."""
        if (limits.memory, limits.cpus, limits.processes) == (None, None, None):
            return None
        versions = {name: place.version for name, place in self._places.items()}
        if self.prefix or versions.get("memory", min(versions.values(), default=None)) == 2:
            return KernelMount(CGROUP_FOLDER, "cgroup2")  # its root is the sandbox's cgroup
        own = {name: place for name, place in self._places.items() if place.version == 1}
        if not own:
            return None
        # The JVM reads no limit unless memory, cpu, cpuacct and cpuset are all in the mount table.
        hierarchies: dict[Path, list[str]] = {}
        for name, place in sorted(places_of_process("self").items()):
            if place.version == 1:
                hierarchies.setdefault(place.folder, []).append(name)
        cgroups = []
        for callers, names in hierarchies.items():
            folder = next((own[name].folder for name in names if name in own), callers)
            cgroups.append(CgroupV1(tuple(names), str(folder), is_own=folder != callers))
        return CgroupsV1(tuple(cgroups))

    def shown_folders(self) -> dict[str, str]:
        """Where programs look for their cgroups, each with the sandbox's own folder."""
        return {
            CGROUP_FOLDER if place.version == 2 else f"{CGROUP_FOLDER}/{name}": str(place.folder)
            for name, place in self._places.items()
        }

    def fork_steps(self, clone_flags: int) -> list[Step]:
        """Steps that join the cgroups and fork.

        In v1 they write "0" to `tasks`, because a thread that moves itself skips a slow global
        lock.
        """
        v1 = dict.fromkeys(p.folder for p in self._places.values() if p.version == 1)
        v2 = next((str(p.folder) for p in self._places.values() if p.version == 2), "")
        return [*(("write", str(folder / "tasks"), 0) for folder in v1), ("fork", clone_flags, v2)]

    def enforce(self, limits: Limits, pid: int) -> dict[str, Reading | Cause]:
        """Set each limit, and read it back, in the cgroups that `pid` is really in."""
        actual = places_of_process(pid)
        if self.prefix:
            self._places = {k: p for k, p in actual.items() if p.folder.name.startswith("fumehood")}
        found: dict[str, Reading | Cause] = {}
        for name, controller, limit in (
            ("limits.memory", "memory", limits.memory),
            ("limits.cpus", "cpu", limits.cpus),
            ("limits.processes", "pids", limits.processes),
        ):
            if limit is not None:
                place = self._places.get(controller)
                if place is None or actual.get(controller) != place:
                    found[name] = causes.no_cgroup(controller)
                else:
                    found[name] = _set_limit(place, controller, limit)
        return found

    def oom_kills(self) -> int | None:
        """The count of OOM kills, or the last count read if systemd has removed the scope."""
        count = self._field("memory", {1: "memory.oom_control", 2: "memory.events"}, "oom_kill")
        if count is not None:
            self._oom_kills = count
        return self._oom_kills

    def measure(self) -> Totals:
        nanoseconds = self._field("cpuacct", {1: "cpuacct.usage"})
        microseconds = self._field("memory", {2: "cpu.stat"}, "usage_usec")
        if microseconds is not None:
            nanoseconds = microseconds * 1000
        memory = self._field("memory", {1: "memory.usage_in_bytes", 2: "memory.current"})
        # The kernel gives up its cache of files on disk when memory is needed.
        stats = dict.fromkeys((1, 2), "memory.stat")
        cached = sum(self._field("memory", stats, f"{age}_file") or 0 for age in _CACHE_AGES)
        return Totals(
            None if nanoseconds is None else nanoseconds / 1e9,
            None if memory is None else max(memory - cached, 0),
            self._field("pids", {1: "pids.current", 2: "pids.current"}),
        )

    def _field(self, controller: str, files: dict[int, str], key: str = "") -> int | None:
        place = self._places.get(controller)
        if place is None or place.version not in files:
            return None
        try:
            words = read_kernel_file(f"{place.folder}/{files[place.version]}").split()
            return int(words[words.index(key.encode()) + 1 if key else 0])
        except (OSError, ValueError):
            return None


def _settings(version: int, controller: str, limit: float) -> dict[str, str]:
    if controller == "pids":
        return {"pids.max": str(limit)}
    if controller == "cpu":
        quota, period = str(cpu_quota(limit)), str(CPU_PERIOD_MICROSECONDS)
        v1 = {"cpu.cfs_period_us": period, "cpu.cfs_quota_us": quota}
        return v1 if version == 1 else {"cpu.max": f"{quota} {period}"}
    size = str(int(limit) // _PAGE_BYTES * _PAGE_BYTES)
    if version == 1:
        return {"memory.limit_in_bytes": size, _SWAP_FILES[1]: size}
    return {"memory.max": size, _SWAP_FILES[2]: "0"}


def _set_limit(place: Place, controller: str, limit: float) -> Reading | Cause:
    settings = _settings(place.version, controller, limit)
    swap_file = _SWAP_FILES[place.version]
    if swap_file in settings and not (place.folder / swap_file).exists():
        if _host_has_swap():
            return Cause("the kernel does not account for swap", "boot with swapaccount=1")
        del settings[swap_file]
    if (place.version, controller) == (1, "memory"):
        # Enable the OOM killer. If a parent cgroup disabled it, a process at the limit would hang.
        with contextlib.suppress(OSError):
            (place.folder / "memory.oom_control").write_bytes(b"0")
    for name, value in settings.items():
        path, refusal = f"{place.folder}/{name}", "it did not keep the value"
        try:
            with open(path, "r+b", buffering=0) as file:
                file.write(value.encode())
        except OSError as error:  # in a scope, systemd may have set the value already
            refusal = str(error.strerror)
        with contextlib.suppress(OSError):
            if read_kernel_file(path).strip() == value.encode():
                continue
        return Cause(
            f"the kernel refused {name} = {value} ({refusal})",
            "ask for no more than the caller's own cgroup has, and for enough to start with",
        )
    values = ", ".join(f"{name} = {value}" for name, value in settings.items())
    return Reading(limit, f"cgroup v{place.version}: {values}")


def _host_has_swap() -> bool:
    return int(Path("/proc/meminfo").read_text().partition("SwapTotal:")[2].split()[0]) > 0


def _properties(limits: Limits) -> list[str]:
    values = []
    if limits.memory is not None:
        values += [f"MemoryMax={limits.memory}", "MemorySwapMax=0"]
    if limits.cpus is not None:
        values.append(f"CPUQuota={cpu_quota(limits.cpus) * 100 / CPU_PERIOD_MICROSECONDS:.1f}%")
    values.append(f"TasksMax={limits.processes or 'infinity'}")
    return [f"--property={value}" for value in values]


@functools.cache
def _scope_command() -> tuple[str, ...]:
    """The command that runs a program in a new systemd scope. Empty if that does not work."""
    program = shutil.which("systemd-run")
    if program is None or not os.path.isdir("/run/systemd/system"):
        return ()
    command = (program, "--user" if os.geteuid() else "--system", *_SCOPE_OPTIONS)
    try:
        subprocess.run(
            [*command, "true"],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_SCOPE_PROBE_SECONDS,
            check=True,
        )
    except (OSError, subprocess.SubprocessError):
        return ()
    return command
