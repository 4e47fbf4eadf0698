"""A pool of workers that go through a list. Each is a thread with one sandbox at a time."""

import asyncio
import contextlib
import os
import signal
import sys
import threading
from collections import deque
from collections.abc import Awaitable, Callable, Iterator, Sequence
from typing import Generic, Protocol, TypeVar

from fumehood.api import arguments
from fumehood.base.hub.blocking import run_blocking
from fumehood.base.hub.bridge import on_hub
from fumehood.base.hub.loop import hub, in_worker
from fumehood.policies.errors import FumehoodError, SandboxClosedError


class Closable(Protocol):
    async def close(self) -> None: ...


Box = TypeVar("Box", bound=Closable)
Item = TypeVar("Item")
Value = TypeVar("Value")

MAX_WORKERS = 256
_MOST_BY_DEFAULT = 8


def worker_count(what: str, given: int | None) -> int:
    if given is None:
        return min(os.cpu_count() or 1, _MOST_BY_DEFAULT)
    return arguments.count(what, given, 1, MAX_WORKERS)


class Worker(Generic[Box]):
    def __init__(self, open_box: Callable[[], Box]) -> None:
        self._open_box = open_box
        self._box: Box | None = None
        self._stopped = False
        self._lock = threading.Lock()

    @property
    def box(self) -> Box:
        with self._lock:
            if self._stopped:
                raise SandboxClosedError("the run was stopped")
            self._box = self._box or self._open_box()
            return self._box

    def discard(self) -> None:
        """Remove the sandbox. The next use of `box` gives a new one."""
        if box := self._box:
            run_blocking(box.close())
            self._box = None

    def stop(self) -> Box | None:
        """Stop opening sandboxes, and return the current one for the caller to close.

        Thread-safe.
        """
        with self._lock:
            self._stopped = True
            return self._box


class Pool(Generic[Box, Item, Value]):
    """Calls `work` once for each item, in a worker's thread, where it may block."""

    def __init__(
        self,
        items: Sequence[Item],
        work: Callable[[Worker[Box], Item], Value],
        open_box: Callable[[], Box],
        count: int,
    ) -> None:
        self._total, self._work = len(items), work
        self._waiting = deque(enumerate(items))
        self._workers = [Worker(open_box) for _ in range(min(count, len(items)))]
        self._threads: list[threading.Thread] = []
        self._finished: asyncio.Queue[tuple[int, Value] | BaseException] = asyncio.Queue()

    async def run(
        self, on_value: Callable[[int, Value], Awaitable[None]], progress: bool
    ) -> list[Value]:
        """Return the values in the items' order.

        Every sandbox and thread is ended, even on error.
        """
        values: dict[int, Value] = {}
        try:
            with _progress_bar(self._total, progress) as advance:
                self._start()
                while len(values) < self._total:
                    finished = await on_hub(self._finished.get)
                    if isinstance(finished, BaseException):
                        raise finished
                    index, values[index] = finished
                    await on_value(*finished)
                    advance()
        finally:
            self._waiting.clear()
            await on_hub(self._stop, shield=True)
        return [values[index] for index in range(self._total)]

    def _start(self) -> None:
        for worker in self._workers:
            thread = threading.Thread(
                target=self._drive, args=[worker], name="fumehood-worker", daemon=True
            )
            try:
                thread.start()
            except RuntimeError as error:
                raise FumehoodError(f"{error}; use fewer sandboxes, or raise ulimit -u") from None
            self._threads.append(thread)

    def _drive(self, worker: Worker[Box]) -> None:
        signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})  # Ctrl-C must go to the caller
        try:
            for index, item in iter(self._take, None):
                self._report((index, self._work(worker, item)))
            worker.discard()  # close the sandbox without waiting for slower workers
        except BaseException as error:
            self._waiting.clear()
            self._report(error)

    def _take(self) -> tuple[int, Item] | None:
        try:
            return self._waiting.popleft()
        except IndexError:
            return None

    def _report(self, finished: tuple[int, Value] | BaseException) -> None:
        hub().loop.call_soon_threadsafe(self._finished.put_nowait, finished)

    async def _stop(self) -> None:
        boxes = await in_worker(lambda: [worker.stop() for worker in self._workers])
        closings = [box.close() for box in boxes if box]
        outcomes = await asyncio.gather(*closings, return_exceptions=True)
        for thread in self._threads:
            await in_worker(thread.join)
        for outcome in outcomes:
            if outcome:
                raise outcome


@contextlib.contextmanager
def _progress_bar(total: int, wanted: bool) -> Iterator[Callable[[], None]]:
    if not (wanted and sys.stderr and sys.stderr.isatty()):
        yield lambda: None
        return
    # Imported late, because only a progress bar needs rich.
    from rich.console import Console  # noqa: PLC0415
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn  # noqa: PLC0415

    columns = BarColumn(), MofNCompleteColumn(), TimeElapsedColumn()
    # Redirecting would send a piped stdout's text to the terminal.
    shares_terminal = bool(sys.stdout and sys.stdout.isatty())
    console = Console(stderr=True)
    with Progress(*columns, console=console, redirect_stdout=shares_terminal) as bar:
        task = bar.add_task("", total=total)
        yield lambda: bar.advance(task)
