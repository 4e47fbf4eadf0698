"""Keeps a sandbox within `limits.scratch`, and says so when it gets there. Lives on the hub.

Scratch in memory has a hard bound, so a full folder only has to be named. Scratch on disk can only
be watched. The guest samples the disk's free space, and says when that has moved enough for the
limit to be in reach. Only then are the sandbox's files walked. If they have grown past the limit,
or grown at all while the disk is under its floor, the jobs that wrote them are stopped.
"""

import asyncio
import contextlib
import math
import os
import time
from collections.abc import Awaitable, Callable, Coroutine, Mapping
from typing import NamedTuple

from fumehood.base.guest.channel import Channel
from fumehood.base.guest.connection import GuestConnection
from fumehood.base.hub.loop import Notifier, in_background
from fumehood.base.results import Blocked
from fumehood.policies.errors import FumehoodError, SandboxClosedError
from fumehood.policies.mounts import SHARED_MEMORY, in_memory_bytes
from fumehood.policies.paths import within_any
from fumehood.policies.spec import ContainerSpec
from fumehood.policies.units import format_size
from fumehood.runtimes.guest import wire
from fumehood.runtimes.guest.wire import JobWrites, SpaceFact

# The floor of free space on the disk. On a small disk it is 1/FLOOR_SHARE of it.
FLOOR_BYTES, FLOOR_FILES, FLOOR_SHARE = 1 << 30, 16384, 20
BYTES_PER_FILE = 1024  # the least that a file counts as, since inodes run out too
SLACK_BYTES = 1 << 20  # for folders and metadata, and for `rm` to run in a sandbox that is full
_STALE_SECONDS = 10
_LEAST_REST_SECONDS = 0.02
_ENDING_SECONDS = 0.005  # an ending that follows the news checks first, and takes the blame
_STOP_SECONDS = 5.0
_ENDLESS = 1 << 62

_UNDER_FLOOR = Blocked(
    "disk",
    "the host's disk is nearly full, before limits.scratch is; remove files, or run `fumehood gc`",
    "state_dir",
)

Measure = Callable[[], Awaitable[int]]  # walks the sandbox's files, and gives their bytes
StopWriter = Callable[[Channel, Blocked], Coroutine[None, None, None]]


class _Writes(NamedTuple):
    """The guest's part of a survey."""

    jobs: Mapping[Channel, JobWrites] = {}
    jobs_started: int = 0
    deleted_bytes: int = 0  # of files that are still open
    is_under_floor: bool = False


class _Survey(NamedTuple):
    used: int = 0
    writes: _Writes = _Writes()


class ScratchBound:
    """One sandbox's scratch limit. It does nothing until the guest has news."""

    def __init__(self, spec: ContainerSpec, guest: GuestConnection, stop: StopWriter) -> None:
        self.count = 0  # of the times that a limit was reached
        self._spec, self._guest, self._stop_writer = spec, guest, stop
        self._limit = spec.limits.scratch or _ENDLESS
        self._measure: Measure | None = None
        self._facts = SpaceFact(0)
        self._notice: Blocked | None = None  # the latest
        self._last = _Survey()
        self._accepted = _Survey()  # nobody has been stopped or told for growth beyond this
        self._has_missed = False  # it grew past the limit, and no writer was found
        self._walked_at, self._walk_seconds = -math.inf, 0.0
        self._answer: _Writes | None = None
        self._answered = Notifier()
        self._checking = asyncio.Lock()
        self._watcher: asyncio.Task[None] | None = None
        guest.on_scratch_event = self._on_event

    def start(self, measure: Measure | None) -> None:
        """Start to watch. With no `measure`, all of scratch is in memory."""
        spec, self._measure = self._spec, measure
        on_disk, in_memory = "", list(spec.scratch)
        if measure:
            on_disk = next((path for path in spec.scratch if path != SHARED_MEMORY), "/")
            in_memory = [SHARED_MEMORY]
        elif spec.workspace and spec.workspace.mode == "overlay":
            in_memory.append(spec.workspace.path)
        folders = (on_disk, *(in_memory if in_memory_bytes(spec.limits) else ()))
        self._guest.send(self._settings().encode([os.fsencode(path) for path in folders]))

    async def close(self) -> None:
        """Stop watching, and wait for a walk that is under way."""
        self._measure = None
        self._answered.notify()
        async with self._checking:
            if self._watcher:
                self._watcher.cancel()

    def blocked_since(self, count: int, code: int | None) -> list[Blocked]:
        """The notice for a command that began at this `count`, and exited with `code`."""
        if self.count > count and self._notice:
            return [self._notice]
        return [self._memory_notice()] if code and SpaceFact.MEMORY_IS_FULL in self._facts else []

    @property
    def needs_check(self) -> bool:
        """Whether `check` must come before a command's result."""
        is_due = SpaceFact.SURVEY_IS_DUE in self._facts
        return bool(self._measure) and (is_due or self._checking.locked())

    def room_at(self, path: str) -> int:
        """How much a file call may write at `path`, as of the last walk.

        Such a file has no name until it is whole, so neither a walk nor the guest would see it.
        """
        elsewhere = (SHARED_MEMORY, *(bind.target for bind in self._spec.shown))
        if not self._measure or within_any(path, elsewhere):
            return _ENDLESS
        room = self._limit + SLACK_BYTES - self._last.used
        return min(room, SLACK_BYTES) if self._last.writes.is_under_floor else room

    async def check(self, ending: Channel | None = None) -> None:
        """Walk the files, and stop their writers if need be. `ending` has stopped by itself."""
        async with self._checking:
            # A sandbox that ends meanwhile takes its files and its guest with it.
            with contextlib.suppress(OSError, FumehoodError):
                await self._check(ending)
            self._guest.send(self._settings().encode())

    def _on_event(self, frame: wire.Frame) -> None:
        if frame.kind == wire.Event.WRITES:
            deleted, jobs = wire.parse_writes(frame.body)
            channels = self._guest.channels
            known = {channels[n]: job for n, job in enumerate(jobs) if n in channels}
            self._answer = _Writes(known, self._guest.jobs_started, deleted, bool(frame.detail))
            self._answered.notify()
            return
        before, self._facts = self._facts, SpaceFact(frame.detail & 3)
        if SpaceFact.MEMORY_IS_FULL in self._facts & ~before:
            self.count, self._notice = self.count + 1, self._memory_notice()
        if self.needs_check and not (self._watcher and not self._watcher.done()):
            self._watcher = in_background(self._watch())

    async def _watch(self) -> None:
        while self._measure and SpaceFact.SURVEY_IS_DUE in self._facts:
            # Walking takes at most half of the time.
            rest = max(self._walk_seconds, _LEAST_REST_SECONDS)
            await asyncio.sleep(max(_ENDING_SECONDS, self._walked_at + rest - time.monotonic()))
            async with self._checking:  # another check may do the work
                is_due = SpaceFact.SURVEY_IS_DUE in self._facts
            if is_due:
                await self.check()

    def _settings(self) -> wire.SpaceWatch:
        stale_ms = int(1000 * max(_STALE_SECONDS, 50 * self._walk_seconds))
        room = max(0, self._ceiling(self._last) - self._last.used)
        floor = FLOOR_BYTES, FLOOR_FILES, FLOOR_SHARE
        return wire.SpaceWatch(room, SLACK_BYTES, stale_ms, BYTES_PER_FILE, *floor)

    def _ceiling(self, found: _Survey) -> int:
        allowed = 0 if found.writes.is_under_floor else self._limit
        return max(allowed, self._accepted.used) + SLACK_BYTES

    async def _check(self, ending: Channel | None) -> None:
        found = await self._survey(may_skip_walk=not ending)
        if found.used <= self._ceiling(found):
            is_clear = found.used <= self._limit and not found.writes.is_under_floor
            if is_clear or found.used < self._accepted.used:
                self._accepted, self._has_missed = found, False
            return
        is_over = found.used > self._limit + SLACK_BYTES
        notice = self._notice = self._limit_notice() if is_over else _UNDER_FLOOR
        self.count += 1
        writers = self._writers(found, ending)
        self._accepted = found
        if writers:
            stops = [in_background(self._stop_writer(each, notice)) for each in writers]
            await asyncio.wait(stops, timeout=_STOP_SECONDS)
            self._accepted = await self._survey(may_skip_walk=False)

    async def _survey(self, may_skip_walk: bool) -> _Survey:
        self._answer = None
        self._guest.send(wire.encode(wire.Request.SURVEY_WRITES))
        await self._answered.until(lambda: self._answer or not self._measure)
        writes, measure, began = self._answer, self._measure, time.monotonic()
        if not writes or not measure:
            raise SandboxClosedError("the sandbox has ended")
        try:
            # If nothing here has run, it was another program that moved the disk's free space.
            if not (may_skip_walk and writes == self._last.writes):
                self._last = _Survey(await measure() + writes.deleted_bytes, writes)
                self._walk_seconds = time.monotonic() - began
        finally:
            self._walked_at = time.monotonic()
        return self._last

    def _writers(self, found: _Survey, ending: Channel | None) -> list[Channel]:
        """The jobs that account for a fair part of the growth since it was last accepted."""
        grown, active = {}, []
        for channel, now in found.writes.jobs.items():
            before = self._accepted.writes.jobs.get(channel, JobWrites())
            if channel is not ending and not channel.gone:
                opened = now.open_bytes - before.open_bytes
                grown[channel] = max(now.written - before.written, opened)
                active += [channel] * (now.activity != before.activity)
        enough = (found.used - self._accepted.used) / max(8, 2 * len(grown))
        writers = [channel for channel, size in grown.items() if size >= enough]
        if writers or ending:
            return writers
        # Short-lived processes may leave no trace. If that goes on, all jobs that ran are stopped.
        had_missed, self._has_missed = self._has_missed, True
        return active if had_missed else []

    def _limit_notice(self) -> Blocked:
        size = format_size(self._limit)
        target = f"the sandbox has written over {size}; remove files, or raise the limit"
        return Blocked("disk", target, "limits.scratch")

    def _memory_notice(self) -> Blocked:
        size = in_memory_bytes(self._spec.limits) or 0
        what = SHARED_MEMORY if self._measure else "scratch space"
        target = f"{what} is full, at {format_size(size)} or its share of that"
        if size == self._limit:
            return Blocked("disk", f"{target}; remove files, or raise the limit", "limits.scratch")
        why = "in memory, limits.scratch is cut to half of limits.memory"
        return Blocked("disk", f"{target}: {why}", "limits.memory")
