"""Runs a sandboxed command in the foreground: its streams, signals and exit code become ours."""

import contextlib
import errno
import os
import signal
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from fumehood.cli.printing import FAILED, INTERRUPTED, STDERR, STDIN, say
from fumehood.cli.streams import OwnInput, OwnOutput
from fumehood.policies.errors import FumehoodError
from fumehood.policies.escaping import one_line

if TYPE_CHECKING:
    from fumehood.api.approval import OnAsk
    from fumehood.api.sync_context import SandboxContext
    from fumehood.api.sync_process import Process
    from fumehood.base.results import Result

PASSED_ON = (
    *(signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT),
    *(signal.SIGUSR1, signal.SIGUSR2),
)
_NO_MORE = 0
_PIPE_GRACE_SECONDS = 0.25
_STALL_SECONDS = 1.0
_CLOSING_SECONDS = 3.0

_ENDINGS = {
    "timeout": "the command timed out after {duration:.1f} s. Allow more with --timeout.",
    "out_of_memory": "the command ran out of memory. Allow more with --memory.",
    "out_of_disk": "the command was killed, because it wrote more than there is room for",
    "signaled": "the command was ended by {signal}",
    "cancelled": "the command was cancelled, or its sandbox was stopped",
    "restored": "the command was ended, because the sandbox was restored to a snapshot",
    "denied": "the command was denied",
    "sandbox_lost": "the sandbox was lost while the command ran: {cause}",
}


@contextlib.contextmanager
def handling(numbers: Sequence[int], handler: Callable[[int], object]) -> Iterator[None]:
    """Install `handler` for these signals, except any that is ignored, as under nohup."""
    before = {
        number: signal.signal(number, lambda received, _: handler(received))
        for number in numbers
        if signal.getsignal(number) != signal.SIG_IGN
    }
    try:
        yield
    finally:
        for number, previous in before.items():
            signal.signal(number, previous)


def leave(number: int) -> None:
    """Handle a signal while no command runs: exit by an exception, so the sandbox is removed."""
    raise SystemExit(INTERRUPTED if number == signal.SIGINT else 128 + number)


class Foreground:
    """Runs one command, from the main thread. Its output is printed only if `streams` is set."""

    signals: Sequence[int] = (*PASSED_ON, signal.SIGTSTP)
    _process: "Callable[[], Process]"

    def __init__(self, streams: bool = True) -> None:
        # Python can miss a signal that arrives just as the main thread starts to wait. So signal
        # numbers are written to a pipe, and a thread acts on them.
        self._signal_reader, self._signal_writer = os.pipe()
        os.set_blocking(self._signal_writer, False)
        self._terminal = threading.Lock()  # held by a question, or to pass output or keys on
        self.output = OwnOutput(lambda: self._post(signal.SIGPIPE), self._terminal)
        self.input = OwnInput()
        self._streams = streams
        self._is_over = self.got_interrupt = False

    def on_ask(self, asks_about: Sequence[str]) -> "OnAsk | None":
        """A callback that asks on the terminal, if there is one and the policy can ask anything."""
        if not asks_about or not (os.isatty(STDIN) or os.isatty(STDERR)):
            return None
        # Imported late, because most policies ask nothing.
        from fumehood.cli import asking, prompt  # noqa: PLC0415

        if not prompt.has_terminal():
            return None
        self.input = OwnInput(self._terminal)
        return partial(asking.ask, terminal=self._terminal, is_over=lambda: self._is_over)

    def run(self, box: "SandboxContext", command: str | Sequence[str], **how: Any) -> "Result":
        """Run the command to its end. `how` holds further arguments for `spawn`."""
        box.start()
        with self.catching_signals():
            on_output = self.output.write if self._streams else None
            how.setdefault("stdin", self.input)
            process = box.spawn(command, on_output=on_output, **how)
            self.relay_to(lambda: process)
            return process.wait()

    @contextlib.contextmanager
    def catching_signals(self) -> Iterator[None]:
        """Queue signals until `relay_to` is called, so none is lost while the command starts."""
        with contextlib.ExitStack() as stack:  # undone last to first, so no alarm goes unhandled
            stack.enter_context(handling([signal.SIGALRM], lambda _: self._give_up_if_stalled()))
            stack.callback(signal.setitimer, signal.ITIMER_REAL, 0)
            before = signal.set_wakeup_fd(self._signal_writer, warn_on_full_buffer=False)
            stack.callback(signal.set_wakeup_fd, before)
            stack.enter_context(handling(self.signals, self._watch_for_stall))
            stack.callback(self._post, _NO_MORE)
            stack.callback(self._stop_asking)
            yield

    def _stop_asking(self) -> None:
        """Close any question, and wait until it has put the terminal's modes back."""
        self._is_over = True
        if self._terminal.acquire(timeout=_CLOSING_SECONDS):
            self._terminal.release()

    def relay_to(self, process: "Callable[[], Process]") -> None:
        self._process = process
        threading.Thread(target=self._relay, daemon=True).start()

    def conclude(self, result: "Result") -> int:
        """Print what the exit code alone would not explain, and return the exit code."""
        failure = self.output.failure
        if failure and failure.errno != errno.EPIPE:
            say(f"cannot write the command's output: {failure.strerror}")
            return FAILED
        if failure and result.reason == "signaled":
            return 128 + signal.SIGPIPE
        return explain(result)

    def own_ending(self, code: int) -> int:
        """How this program is to end. A command cannot feign a Ctrl-C that nobody pressed."""
        return INTERRUPTED if self.got_interrupt and code == 128 + signal.SIGINT else code

    def act_on(self, number: int, process: "Process") -> None:
        if number == signal.SIGTSTP:
            process.kill("SIGSTOP")
            self.suspend()
            process.kill("SIGCONT")
            return
        process.kill(signal.Signals(number))
        if number == signal.SIGPIPE:  # a command that ignores SIGPIPE would write for ever
            time.sleep(_PIPE_GRACE_SECONDS)
            process.kill("SIGTERM")

    def suspend(self) -> None:
        signal.pthread_kill(threading.get_ident(), signal.SIGSTOP)

    def _post(self, number: int) -> None:
        with contextlib.suppress(BlockingIOError):
            os.write(self._signal_writer, bytes([number]))

    def _watch_for_stall(self, number: int) -> None:
        self.got_interrupt |= number == signal.SIGINT
        if number in PASSED_ON:
            signal.setitimer(signal.ITIMER_REAL, _STALL_SECONDS, _STALL_SECONDS)

    def _relay(self) -> None:
        signal.pthread_sigmask(signal.SIG_BLOCK, {*self.signals, signal.SIGALRM})
        while (number := os.read(self._signal_reader, 1)[0]) != _NO_MORE:
            if number != signal.SIGALRM:
                with contextlib.suppress(FumehoodError, OSError):
                    self.act_on(number, self._process())

    def _give_up_if_stalled(self) -> None:
        """Exit if a signal killed the command while we are blocked writing its output."""
        if self.output.is_writing and (ending := self._process().info.ending) and ending.signal:
            leave(ending.signal)


def explain(result: "Result") -> int:
    """Print what was blocked, and any unusual ending, to stderr. Return the exit code."""
    for blocked in result.blocked:
        # Imported late, so that a plain `exec` starts faster.
        from fumehood.cli.advice import advice_on  # noqa: PLC0415

        if advice := advice_on(result.pid, blocked):
            say(one_line(f"blocked ({blocked.kind}): {blocked.target}. {advice}."))
    if template := _ENDINGS.get(result.reason):
        cause = one_line(result.cause or "the program that held it died")
        facts = {"duration": result.duration, "signal": _signal_name(result.signal), "cause": cause}
        say(template.format(**facts))
    return FAILED if result.exit_code is None else result.exit_code


def _signal_name(number: int | None) -> str:
    is_named = os.uname().sysname == "Linux" and number in set(signal.Signals)
    return signal.Signals(number).name if number and is_named else f"signal {number}"
