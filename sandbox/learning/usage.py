"""Samples what a sandbox uses while a command runs in it."""

import contextlib
import threading
import time

from fumehood.api.sync_context import SandboxContext
from fumehood.base.hub.blocking import run_blocking
from fumehood.base.results import Result
from fumehood.learning.limits import Used
from fumehood.policies.errors import FumehoodError

_SAMPLE_SECONDS = 0.05
_WALK_SECONDS = 1.0
_REST_PER_WALK = 10  # so that walking a large tree does not slow the command


class UsageSampler:
    """Samples from a thread of its own, for the length of a `with` block."""

    def __init__(self, box: SandboxContext) -> None:
        self._box = box
        self._peaks: dict[str, int] = {}
        self._done = threading.Event()
        self._thread = threading.Thread(target=self._sample, daemon=True)

    def __enter__(self) -> "UsageSampler":
        self._thread.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._done.set()
        self._thread.join()

    def used_by(self, result: Result) -> Used:
        """The peaks, once the command has ended and before its sandbox does."""
        with contextlib.suppress(FumehoodError, OSError):
            self._note_totals()
            self._note_scratch()
        if "memory" in self._peaks:  # one process's own peak is exact, and may fall between samples
            self._note("memory", result.usage.peak_memory_bytes)
        return Used(**self._peaks, timeout=result.duration)

    def _sample(self) -> None:
        next_walk = time.monotonic() + _WALK_SECONDS
        with contextlib.suppress(FumehoodError, OSError):  # a lost sandbox is the result's to tell
            while not self._done.wait(_SAMPLE_SECONDS):
                self._note_totals()
                if (began := time.monotonic()) >= next_walk:
                    self._note_scratch()
                    now = time.monotonic()
                    next_walk = now + max(_WALK_SECONDS, _REST_PER_WALK * (now - began))

    def _note_totals(self) -> None:
        stats = self._box.stats()
        self._note("memory", stats.memory_bytes)
        self._note("processes", stats.processes)

    def _note_scratch(self) -> None:
        holder = run_blocking(self._box.aio.client.holder())
        self._note("scratch", run_blocking(holder.scratch_used()))

    def _note(self, name: str, amount: int | None) -> None:
        if amount is not None:
            self._peaks[name] = max(amount, self._peaks.get(name, 0))
