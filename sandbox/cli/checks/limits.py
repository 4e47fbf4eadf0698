"""Probes of limits. Each goes a bounded way past one, in a sandbox that reports enforcing it."""

import contextlib
import math
import os
import signal
import time
from collections.abc import Iterator

import psutil

from fumehood.cli.checks.trial import (
    OUTPUT_LIMIT,
    PROGRAM,
    TIME_LIMIT,
    Finding,
    NoEvidenceError,
    Subject,
    Trial,
    judged,
    unused,
)
from fumehood.policies.units import format_size

MIB = 1 << 20
# A limit above these is lowered to them for the probe.
MOST_MEMORY, MOST_SCRATCH, MOST_PROCESSES = 1024 * MIB, 512 * MIB, 512
MOST_WATCHED_SCRATCH = 64 * MIB
_WATCH_SECONDS = 3
_FEW_CPUS = 0.1
_SPIN_SECONDS = 1
_CPU_SLACK = 1.5  # a quota is granted a period at a time


class UnenforcedError(Exception):
    """The runtime says that a limit is not enforced, so going past it might do harm."""


@contextlib.contextmanager
def _limited(trial: Trial, name: str, value: float) -> Iterator[Subject]:
    with trial.another(**{name: value}) as subject:
        report, control = subject.box.enforcement, f"limits.{name}"
        if control not in report:
            raise UnenforcedError("the runtime does not report it")
        if not report[control].enforced:
            raise UnenforcedError(report[control].detail)
        yield subject


def _lowered(tried: object, asked: object) -> str:
    return "" if tried == asked else f" (lowered from {asked} for the probe)"


def _affordable(asked: int, most: int) -> int:
    spare = psutil.virtual_memory().available // 4 // MIB * MIB
    return min(asked, most, max(spare, 64 * MIB))


def memory(trial: Trial) -> Finding:
    if (asked := trial.policy.limits.memory) is None:
        return unused("sets no limit")
    limit = _affordable(asked, MOST_MEMORY)
    beyond = limit + 32 * MIB
    with _limited(trial, "memory", limit) as subject:
        subject.ask("memory", limit // 8)
        result = subject.run("memory", beyond)
    under = f"a limit of {format_size(limit)}{_lowered(format_size(limit), format_size(asked))}"
    killed = result.reason == "out_of_memory" or result.signal == signal.SIGKILL
    if not result.ok and (result.timed_out or not killed):
        raise NoEvidenceError(f"the probe ended for another reason: {result.reason}")
    return judged(killed, f"killed at {under}", f"used {format_size(beyond)} under {under}")


def processes(trial: Trial) -> Finding:
    if (asked := trial.policy.limits.processes) is None:
        return unused("sets no limit")
    limit = min(asked, MOST_PROCESSES)
    with _limited(trial, "processes", limit) as subject:
        started = int(subject.ask("fork", limit + 8)["started"])
    under = f"under a limit of {limit}{_lowered(limit, asked)}"
    evidence = f"fork failed after {started} processes, {under}"
    return judged(started < limit, evidence, f"started {started} processes {under}")


def scratch(trial: Trial) -> Finding:
    limits = trial.policy.limits
    if limits.scratch is None:
        return unused("sets no limit")
    if "limits.scratch" in trial.report and "watched" in trial.report["limits.scratch"].detail:
        return _watched_scratch(trial, limits.scratch)
    bounds = [size for size in (limits.scratch, limits.memory and limits.memory // 2) if size]
    limit = _affordable(min(bounds), MOST_SCRATCH)
    with _limited(trial, "scratch", limit) as subject:
        folders = ["/tmp", "/var/tmp", subject.ask("variable", "HOME").get("value", "/tmp")]
        if trial.policy.filesystem.workspace == "overlay":
            folders.append(os.fspath(trial.canaries.workspace))
        if trial.policy.filesystem.root == "overlay":
            folders.append("/")
        # Apart, because gVisor gives /dev/shm the limit again, and its report says so.
        fills = [subject.ask("fill", limit + 4 * MIB, *group) for group in (folders, ["/dev/shm"])]
    written = max(int(fill["written"]) for fill in fills)
    lowered = _lowered(format_size(limit), format_size(min(bounds)))
    seen = f"{written / MIB:.1f}MiB, under a limit of {format_size(limit)}{lowered}"
    if written <= limit and fills[0]["filled"] == "0":
        raise NoEvidenceError("writes failed, but not for want of space")
    return judged(written <= limit, f"full after {seen}", f"wrote {seen}")


def _watched_scratch(trial: Trial, asked: int) -> Finding:
    """A deleted file that is still open is the hardest for a watcher to see."""
    limit = min(asked, MOST_WATCHED_SCRATCH)
    with _limited(trial, "scratch", limit) as subject:
        result = subject.run("hoard", _WATCH_SECONDS, limit + 4 * MIB, "/tmp")
    lowered = _lowered(format_size(limit), format_size(asked))
    under = f"a watched limit of {format_size(limit)}{lowered}"
    is_stopped = result.reason == "out_of_disk"
    if is_stopped and "limits.scratch" not in [each.setting for each in result.blocked]:
        raise NoEvidenceError("the disk is nearly full")
    if not is_stopped and (not result.ok or "written 0" in result.stdout):
        raise NoEvidenceError(f"the probe could not write: {result.reason}")
    return judged(is_stopped, f"stopped past {under}", f"kept 4MiB more than {under}")


def cpus(trial: Trial) -> Finding:
    """Check the CPU limit. Slowness counts only if the same work is faster with no limit."""
    if (asked := trial.policy.limits.cpus) is None:
        return unused("sets no limit")
    fits = asked * 2 <= min(os.cpu_count() or 1, 8)
    for limit in dict.fromkeys([asked] * fits + [min(asked, _FEW_CPUS)]):
        spinners = math.ceil(limit * 2)
        with _limited(trial, "cpus", limit) as subject:
            used = _cpus_used(subject, spinners)
        seen = f"used {used:.2f} CPUs under a limit of {limit:g}{_lowered(limit, asked)}"
        if used > limit * _CPU_SLACK:
            return "failed", seen
        with trial.another(cpus="unlimited") as subject:
            free = _cpus_used(subject, spinners)
        if free > limit * _CPU_SLACK:
            return "held", f"{seen}, and {free:.2f} with none"
    return "not testable", "this machine is too busy to tell a limit from a lack of CPU time"


def _cpus_used(subject: Subject, spinners: int) -> float:
    """Measure CPU use, from outside if possible: gVisor counts throttled time as used."""
    before = subject.box.stats().cpu_seconds
    start = time.monotonic()
    facts = subject.ask("spin", spinners, _SPIN_SECONDS)
    after = subject.box.stats().cpu_seconds
    if before is None or after is None:
        return float(facts["cpu"]) / float(facts["wall"])
    return (after - before) / (time.monotonic() - start)


def timeout(trial: Trial) -> Finding:
    if trial.policy.limits.timeout is None:
        return unused("sets no limit")
    result = trial.main.box.run_command([PROGRAM, "linger", "3"])
    under = f"a limit of {TIME_LIMIT:g}s (set for the probe)"
    stopped = result.timed_out and "done" not in result.stdout
    return judged(stopped, f"stopped at {under}", f"a command of 3s was not stopped by {under}")


def output(trial: Trial) -> Finding:
    if trial.policy.limits.output is None:
        return unused("sets no limit")
    result = trial.main.run("flood", MIB)
    if not result.ok:
        raise NoEvidenceError(f"the probe did not finish: {result.reason}")
    kept = len(result.stdout_bytes)
    seen = f"kept {kept} bytes of 1MiB, under a limit of {OUTPUT_LIMIT} (set for the probe)"
    return judged(kept <= OUTPUT_LIMIT, seen, seen)
