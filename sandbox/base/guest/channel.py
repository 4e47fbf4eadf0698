"""One job in the guest: its input, its output, and what can be asked of it."""

import asyncio
from collections.abc import Callable
from signal import SIGTERM
from typing import NamedTuple, Protocol

from fumehood.base.hub.loop import Notifier, hub
from fumehood.runtimes.guest import wire
from fumehood.runtimes.guest.wire import Event, ProtocolError, Request, Stream

GRACE_SECONDS = 1.0  # between TERM and KILL
ANSWER_SECONDS = 60.0  # a guest that is silent for this long is taken to be lost

_INPUT_FRAME = 128 << 10
_CREDIT_BATCH = 512 << 10
# When a command ends, the guest sends what is left in its pipes, even without credit.
_MOST_UNCONSUMED = wire.OUTPUT_WINDOW + (8 << 20)


class JobDeadline(NamedTuple):
    """A timeout that the guest keeps by itself, so that it holds while this program is stopped."""

    seconds: float | None  # from now; None cancels an earlier deadline
    first_signal: int = SIGTERM

    def encode(self, channel: int) -> bytes:
        body = wire.deadline_body(self.seconds, GRACE_SECONDS)
        return wire.encode(Request.DEADLINE, channel, body, self.first_signal)


class JobListener(Protocol):
    """Whoever started a job, and is told of its events."""

    def on_output(self, stream: int, data: bytes) -> None:
        """Handle output. The listener must call `Channel.consumed` for it, now or later."""

    def on_exit(self, exit: wire.Exit | None) -> None:
        """The job's first process has ended. `exit` is None if the whole sandbox ended."""

    def on_gone(self) -> None:
        """Every other process of the tree has ended too."""


class Channel:
    def __init__(
        self,
        number: int,
        send: Callable[[bytes], None],
        abort: Callable[[str], None],
        was_frozen: Callable[[], bool],
        listener: JobListener,
    ) -> None:
        self.exited = False
        self.gone = False
        self.step_overrun: float | None = None  # set if the guest timed out a shell's step
        self.changed = Notifier()
        self._number, self._send, self._abort = number, send, abort
        self._was_frozen = was_frozen
        self._listener: JobListener | None = listener
        self._unconsumed = self._uncredited = self._input_in_flight = 0
        self._writing = asyncio.Lock()
        self._asked = {Event.USAGE: 0, Event.TERMINAL: 0}
        self._answers: dict[int, tuple[int, bytes]] = {}
        self._watchdog: asyncio.TimerHandle | None = None

    def request(self, kind: Request, body: bytes = b"", detail: int = 0) -> None:
        if not self.gone:  # the channel's number may have been reused
            self._send(wire.encode(kind, self._number, body, detail))

    def set_deadline(self, deadline: JobDeadline, control_line: bytes = b"") -> None:
        """Set the deadline of a shell's step, and send `control_line` in the same write."""
        if not self.gone:
            line = wire.encode(Request.INPUT, self._number, control_line, Stream.CONTROL)
            self._send(deadline.encode(self._number) + line)

    def consumed(self, size: int) -> None:
        self._unconsumed -= size
        self._uncredited += size
        if self._uncredited >= _CREDIT_BATCH:
            self.request(Request.CREDIT, wire.NUMBER.pack(self._uncredited))
            self._uncredited = 0

    async def write(self, data: bytes) -> None:
        """Write to stdin, waiting while the job is not reading. If it ends, the rest is dropped."""
        async with self._writing:
            for start in range(0, len(data), _INPUT_FRAME):
                await self.changed.until(self._has_input_room)
                if self.gone:
                    return
                part = data[start : start + _INPUT_FRAME]
                self._input_in_flight += len(part)
                self.request(Request.INPUT, part, Stream.STDIN)

    def _has_input_room(self) -> bool:
        return self.gone or self._input_in_flight + _INPUT_FRAME <= wire.INPUT_WINDOW

    async def close_input(self) -> None:
        async with self._writing:
            self.request(Request.CLOSE_INPUT)

    def signal(self, number: int, target: wire.Target = wire.Target.WHOLE_TREE) -> None:
        self.request(Request.SIGNAL, wire.NUMBER.pack(target), number)

    def stop(self, first_signal: int = SIGTERM, grace: float = GRACE_SECONDS) -> None:
        """End the whole tree: `first_signal`, the grace, then KILL until nothing is left."""
        self.request(Request.STOP, wire.NUMBER.pack(int(grace * 1000)), first_signal)
        if not self.gone and not self._watchdog:
            self._watchdog = hub().loop.call_later(ANSWER_SECONDS, self._on_not_killed)

    def _on_not_killed(self) -> None:
        if self._was_frozen():
            self._watchdog = hub().loop.call_later(ANSWER_SECONDS, self._on_not_killed)
        else:
            self._abort("a command could not be killed")

    def resize(self, rows: int, columns: int) -> None:
        self.request(Request.RESIZE, wire.NUMBER.pack(rows | columns << 16))

    async def measure(self) -> wire.TreeUsage | None:
        body = await self._ask(Request.MEASURE, Event.USAGE)
        return wire.parse_usage(body) if body else None

    async def probe(self) -> wire.Terminal | None:
        body = await self._ask(Request.PROBE, Event.TERMINAL)
        return wire.parse_terminal(body) if body else None

    async def _ask(self, question: Request, answer: Event) -> bytes | None:
        """Send a request and return the reply's body, or None if the process tree is gone."""
        turn = self._asked[answer] = self._asked[answer] + 1
        self.request(question)

        def is_settled() -> bool:
            return self.gone or self._answers.get(answer, (0,))[0] >= turn

        while not await self.changed.until(is_settled, ANSWER_SECONDS):
            if not self._was_frozen():
                self._abort("its guest stopped answering")
        return None if self.gone else self._answers[answer][1]

    def receive(self, frame: wire.Frame) -> None:
        kind, listener = frame.kind, self._listener
        assert listener
        if kind == Event.OUTPUT and Stream.STDOUT <= frame.detail <= Stream.CONTROL:
            self._unconsumed += len(frame.body)
            if self._unconsumed > _MOST_UNCONSUMED:
                raise ProtocolError("output beyond its window")
            listener.on_output(frame.detail, frame.body)
        elif kind == Event.EXITED and not self.exited:
            exit = wire.parse_exit(frame.body)
            self._end(exit, not exit.has_leftovers)
        elif kind == Event.GONE and self.exited:
            self._end(None, True)
        elif kind == Event.INPUT_TAKEN:
            self._input_in_flight -= wire.NUMBER.unpack(frame.body)[0]
            if self._input_in_flight < 0:
                raise ProtocolError("more input taken than was sent")
        elif kind == Event.STEP_TIMED_OUT:
            self.step_overrun = wire.NUMBER.unpack(frame.body)[0] / 1000
        elif kind in (Event.USAGE, Event.TERMINAL):
            self._answers[kind] = (self._answers.get(kind, (0,))[0] + 1, frame.body)
        else:
            raise ProtocolError(f"a frame of kind {kind} out of turn")
        self.changed.notify()

    def lose(self) -> None:
        self._end(None, True)
        self.changed.notify()

    def _end(self, exit: wire.Exit | None, gone: bool) -> None:
        listener, had_exited = self._listener, self.exited
        assert listener
        self.exited, self.gone = True, gone
        if not had_exited:
            listener.on_exit(exit)
        if gone:
            self._listener = None
            if self._watchdog:
                self._watchdog.cancel()
            listener.on_gone()
