"""Running one command after another in a shell, each with its own output and ending."""

import asyncio
import signal
import time
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field

from fumehood.base.guest.channel import GRACE_SECONDS
from fumehood.base.hub.loop import despite_cancellation
from fumehood.base.results import Blocked, Ending, Reason
from fumehood.base.rpc.operations import ShellStateName, ShellStep
from fumehood.base.text import decode
from fumehood.capabilities.commands.command import CountsAtStart
from fumehood.capabilities.refusals.failure import Failure
from fumehood.capabilities.shell import state_detection
from fumehood.capabilities.shell.session import GUEST_DELAY_SECONDS, ShellSession
from fumehood.policies.errors import ShellBusyError, UsageError, WaitTimeoutError
from fumehood.runtimes.guest.wire import Target

_FIRST_PROBE_SECONDS = 0.01
_LAST_PROBE_SECONDS = 0.1
_STEP_ENDS = ("idle", "exited", "waiting_for_input")
_REACTION_SECONDS = 1.0  # how long a shell gets to become idle after a key or a signal


@dataclass
class _Step:
    timeout: float | None
    blocked: Blocked | None  # reported if the timeout expires
    mark: CountsAtStart
    began: float = field(default_factory=time.monotonic)
    stopped_for: Reason | None = None
    deadline: float | None = None
    echo: bytes = b""
    line: str = ""  # empty if it was typed at the prompt
    postponed: float = 0.0
    missed: Sequence[Blocked] = ()


class SteppedShell(ShellSession):
    _step: _Step | None = None
    _last: ShellStep | None = None
    _has_waiter = False

    @property
    def activity(self) -> Hashable | None:
        step = self._running_step()
        return (self.pid, step.began) if step else super().activity

    @property
    def line(self) -> str | list[str]:
        step = self._running_step()
        return step.line if step else super().line

    def _needs_explaining(self, ending: Ending) -> bool:
        return False  # each step is explained

    def _running_step(self) -> _Step | None:
        is_running = self._step and self._step.line and self.awaited and not self.channel.exited
        return self._step if is_running else None

    def postpone_timeout(self, seconds: float) -> None:
        step = self._step
        if not (step and step.timeout and self.deadline) or self.deadline <= time.monotonic():
            return
        seconds = min(seconds, self._most_postponed(step.timeout) - step.postponed)
        if seconds > 0 and self._has_waiter:
            step.postponed += seconds
            step.deadline = self.deadline = self.deadline + seconds
            if self.driven and self.awaited:
                self.send_deadline()

    async def run(self, script: bytes, timeout: float | None, blocked: Blocked | None) -> ShellStep:
        async with self.turn:
            is_free = self.driven and not (self.awaited or self._has_waiter or self.channel.exited)
            if not is_free and (await despite_cancellation(self._claim()))[1]:
                raise asyncio.CancelledError
            line = self.sandbox.recorder.excerpt(decode(script))
            self.audit("shell_command", command=line)
            await self.sandbox.recorder.written()
            await self.sandbox.workspace.before_command()
            self.cursor = self.written
            step = self._step = _Step(timeout, blocked, self.sandbox.mark(), line=line)
            self.sandbox.memory_kills.begin_step(self.channel)
            self.channel.step_overrun = None
            self.begin_command(script)
        return await self._wait_for_step(step)

    async def is_at_rest(self) -> bool:
        if not self.driven or self.awaited:
            return False
        await self.channel.probe()  # a round trip first, or the measurement could be stale
        tree = await self.channel.measure()
        return tree is None or tree.processes <= 1

    def refuse(self, ending: Ending, why: str) -> ShellStep:
        """The outcome of a command that was never given to the shell."""
        self.check_alive()
        if self.awaited or self._has_waiter:
            raise ShellBusyError(f"the shell is busy, and besides: {why.strip()}")
        self.cursor = self.written
        self.spools[1].append(why.replace("\n", "\r\n").encode(errors="replace"))
        return self._outcome(_Step(None, None, self.sandbox.mark()), ending, self.written, False)

    async def send(
        self, data: bytes, timeout: float | None, blocked: Blocked | None, inherit: bool
    ) -> ShellStep:
        self.check_alive()
        if (await self.observe())[0] == "idle":
            raise UsageError("nothing in the shell is waiting for input; run a command instead")
        step = self._current_step(timeout, blocked)
        if not inherit:
            step.timeout, step.blocked = timeout, blocked
        step.echo = state_detection.echo_of(data, self.terminal)
        return await self._wait_for_step(step, data)

    async def wait(self, timeout: float | None) -> ShellStep:
        if not self._step and (self.driven or self.channel.exited):
            if not self._last:
                raise UsageError("nothing has been run in this shell, so there is nothing to await")
            return self._last
        step = self._current_step(None, None)
        if not await self.settle(timeout, ("idle", "exited")):
            state = (await self.observe())[0].replace("_", " ")
            raise WaitTimeoutError(f"the shell's command is still {state} after {timeout:g} s")
        return await self._conclude(step)

    async def settle(
        self, timeout: float | None, wanted: tuple[str, ...], output_beyond: int | None = None
    ) -> tuple[ShellStateName, bool] | None:
        """Wait for one of the `wanted` states. None if the time ran out, or output came first."""
        deadline = None if timeout is None else time.monotonic() + timeout
        pause, was_waiting = _FIRST_PROBE_SECONDS, False

        def has_output() -> bool:
            return output_beyond is not None and self.written > output_beyond

        def has_news() -> bool:
            is_free = self.driven and not self.awaited
            return self.channel.exited or has_output() or (is_free and "idle" in wanted)

        while True:
            left = pause if deadline is None else min(pause, deadline - time.monotonic())
            await self.channel.changed.until(has_news, max(0, left))
            if has_output():
                return None
            state, guess = await self.observe()
            # Require two sightings, because a busy program may poll the keyboard briefly.
            is_first_sight = state == "waiting_for_input" and not was_waiting
            if state in wanted and not is_first_sight:
                return state, guess
            if deadline is not None and time.monotonic() >= deadline:
                return None
            was_waiting = state == "waiting_for_input"
            pause = _FIRST_PROBE_SECONDS if is_first_sight else min(pause * 2, _LAST_PROBE_SECONDS)

    async def _claim(self) -> None:
        state = (await self.observe())[0]
        reacting_for = self.last_input_at + _REACTION_SECONDS - time.monotonic()
        if state != "idle" and reacting_for > 0 and not self._has_waiter:
            state = (await self.settle(reacting_for, ("idle", "exited")) or (state,))[0]
        self.check_alive()
        if self._has_waiter or state != "idle":
            doing = "is waiting for input" if state == "waiting_for_input" else "is still running"
            raise ShellBusyError(
                f"the shell is busy: its last command {doing}. Answer it with send, wait for it, "
                "interrupt it with Ctrl-C, or open another shell."
            )
        if not self.driven and not await self.take_from_terminal():
            self.check_alive()
            raise ShellBusyError("the shell no longer takes commands; open another")

    async def type_raw(self, data: bytes, at_prompt: bool) -> None:
        """Type as a user would: to the running command, or else at the shell's prompt."""
        if self.driven and not self.awaited and not self._has_waiter:
            self._step = None  # nobody asked for its result, and new output is not its own
        await self.hand_to_terminal()
        if at_prompt and (b"\n" in data or b"\r" in data):
            await self.sandbox.workspace.before_command()
        await self.type(data, ahead=True, at_prompt=at_prompt)

    def _current_step(self, timeout: float | None, blocked: Blocked | None) -> _Step:
        """Return the current step, creating one for a command that was typed at the prompt."""
        self._step = self._step or _Step(timeout, blocked, self.sandbox.mark())
        return self._step

    async def _wait_for_step(self, step: _Step, answer: bytes = b"") -> ShellStep:
        self._has_waiter = True
        try:
            if answer:
                await self.type(answer)
            self.deadline = None if step.timeout is None else time.monotonic() + step.timeout
            step.deadline = self.deadline
            if answer and self.driven and self.awaited:
                self.send_deadline()
            seen = await self.settle(step.timeout, _STEP_ENDS)
            while not seen and (left := (self.deadline or 0) - time.monotonic()) > 0:
                seen = await self.settle(left, _STEP_ENDS)  # the timeout was postponed
            if answer or not seen or seen[0] == "waiting_for_input":
                self._drop_deadline()
            if seen and seen[0] == "waiting_for_input":
                ending = Ending("waiting_for_input", duration=time.monotonic() - step.began)
                return self._outcome(step, ending, self.written, seen[1])
            if not seen:
                await self._interrupt(step, "timeout")
            return await self._conclude(step)
        except asyncio.CancelledError:
            self._drop_deadline()
            await self._interrupt(step, "cancelled")
            await self._conclude(step)
            raise
        finally:
            self._has_waiter = False

    def _drop_deadline(self) -> None:
        self.deadline = None
        self.send_deadline()

    async def stop_writing(self, notice: Blocked) -> None:
        """End the current step. If there is none, a background job writes, and the shell ends."""
        if (await self.observe())[0] not in ("idle", "exited"):
            await self._interrupt(self._current_step(None, None), "out_of_disk", signal.SIGKILL)
        elif (tree := await self.channel.measure()) and tree.processes > (not self.channel.exited):
            await super().stop_writing(notice)

    async def _interrupt(self, step: _Step, reason: Reason, first: int = signal.SIGINT) -> None:
        """End this step's processes with the `first` signal, then SIGKILL.

        Older background jobs keep running.
        """
        if (await self.observe())[0] in ("idle", "exited"):
            return
        step.stopped_for = reason
        for number in (first, signal.SIGKILL, signal.SIGKILL):
            self.signal_foreground(signal.SIGINT, Target.FIRST_PROCESS)
            self.signal_foreground(number, Target.CURRENT_STEP)
            if await self.settle(GRACE_SECONDS, ("idle", "exited")):
                self.channel.signal(signal.SIGKILL, Target.CURRENT_STEP)
                await self.channel.measure()  # a round trip, so the guest has sent the signals
                return
        self.stop(reason, grace=0)  # the shell itself is looping, and ignores interrupts
        await self.ended()

    async def _conclude(self, step: _Step) -> ShellStep:
        end = self.finished_at
        if self._step is step and not self.driven and not self.channel.exited:
            spool = self.spools[1].spool
            start, last = spool.read(max(self.cursor, self.written - 4096), 4096)
            end = start + last.rfind(b"\n") + 1  # without the prompt
            async with self.turn:
                await despite_cancellation(self.take_from_terminal())
        if self.channel.exited and (self.awaited or not self.driven):
            own = await self.ended()
            assert own
            reason, code, number, end = own.reason, own.code, own.signal, self.written
            blocked = [each for each in own.blocked if each.kind == "memory"]
        else:
            reason, code, number = "exited", self.status, None
            blocked = []
        duration = time.monotonic() - step.began
        if (overrun := self.channel.step_overrun) is not None and step.deadline:
            step.stopped_for = "timeout"  # the guest ended it, while the holder was stalled
            duration = min(duration, step.deadline + GUEST_DELAY_SECONDS + overrun - step.began)
        if self.sandbox.workspace.needs_sync or self.sandbox.scratch.needs_check:
            await despite_cancellation(self._settle_writes())
        if code and not step.stopped_for and self._step is step:
            failure = Failure(step.line, self.cwd, [(self.spools[1].spool, self.cursor, end)])
            step.missed, _ = await despite_cancellation(self._explain(failure))
        if self._step is not step and self._last:  # another waiter got there first
            return self._last
        reason, at_limit = self.sandbox.memory_kills.judge(self.channel, reason, code)
        reason, blocked = step.stopped_for or reason, blocked or at_limit
        blocked += [step.blocked] if reason == "timeout" and step.blocked else []
        blocked += [*self.sandbox.blocked_since(step.mark, code), *step.missed]
        cause = self.sandbox.end_cause if reason == "sandbox_lost" else None
        ending = Ending(reason, code, number, duration, blocked=tuple(blocked), cause=cause)
        self.audit("shell_command_ended", **ending.on_record())
        self._step, self._last = None, self._outcome(step, ending, max(end, self.cursor), False)
        return self._last

    def _outcome(self, step: _Step, ending: Ending, end: int, guess: bool) -> ShellStep:
        start, self.cursor = self.cursor, end
        echo, step.echo = step.echo.replace(b"\n", b"\r\n"), b""
        if echo and self.spools[1].spool.read(start, len(echo)) == (start, echo):
            start = min(start + len(echo), end)
        return {
            "ending": ending.to_dict(),
            "start": start,
            "end": end,
            "cwd": self.cwd,
            "shell_exited": self.channel.exited,
            "is_guess": guess,
        }
