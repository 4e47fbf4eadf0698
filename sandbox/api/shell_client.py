"""The working part of a shell: its steps and its unread output, as offsets into what is stored.

`Shell` builds results from this. The tools use it directly, through `shell.client`, since they
show only an excerpt of the output. It is no part of the public interface.
"""

import contextlib
from collections.abc import Sequence

from fumehood.api.approval import OnAsk, is_approved
from fumehood.api.process import AsyncProcess
from fumehood.base.rpc.operations import Holder, ShellStatus, ShellStep
from fumehood.base.rpc.stub import NO_HOLDER
from fumehood.base.text import decode, whole_sequences
from fumehood.policies.errors import ProcessEndedError, SandboxClosedError

MAX_UNREAD_BYTES = 4 << 20  # `read` and `expect` see only this much of the latest output


class ShellClient:
    def __init__(self, process: AsyncProcess, on_ask: OnAsk | None) -> None:
        self.process, self._pid, self._on_ask = process, process.pid, on_ask
        self.spool = process.store.spool(process.pid, "stdout")
        # The status that the holder last reported.
        self.status = ShellStatus(
            state="idle",
            is_guess=False,
            is_settled=False,
            cursor=0,
            written=0,
            cwd="",
            size=(24, 120),
        )

    @property
    def holder(self) -> Holder:
        if self.process.holder is NO_HOLDER:
            raise ProcessEndedError(f"the shell ended (process {self._pid}); open a new one")
        return self.process.holder

    async def run(self, command: str, timeout: float | None) -> ShellStep:
        approved = await is_approved(self.holder, command, self._on_ask)
        return self._advance_past(
            await self.holder.shell_run(
                pid=self._pid, command=command, timeout=timeout, approved=approved
            )
        )

    async def send(self, data: bytes, timeout: float | None) -> ShellStep:
        return self._advance_past(
            await self.holder.shell_send(pid=self._pid, data=data, timeout=timeout)
        )

    async def wait(self, timeout: float | None) -> ShellStep:
        try:
            return self._advance_past(await self.holder.shell_wait(pid=self._pid, timeout=timeout))
        except ProcessEndedError:
            await self.process.wait(timeout)
        status, ending = await self.look(), self.process.info.ending
        assert ending
        return self._advance_past(
            ShellStep(
                ending=ending.to_dict(),
                start=status["cursor"],
                end=status["written"],
                cwd=status["cwd"],
                shell_exited=True,
                is_guess=status["is_guess"],
            )
        )

    def _advance_past(self, step: ShellStep) -> ShellStep:
        self.status.update({"cursor": step["end"], "cwd": step["cwd"]})
        return step

    async def approves(self, data: bytes) -> bool:
        """Whether typing `data` needed the user's approval, and got it."""
        if not self._on_ask or not (b"\n" in data or b"\r" in data):
            return False
        if (begun := await self._typed_at_prompt()) is None:
            return False
        line = decode(begun + data).replace("\r", "\n")
        approved = await is_approved(self.holder, line, self._on_ask)
        return approved and await self._typed_at_prompt() == begun  # or it is another line by now

    async def _typed_at_prompt(self) -> bytes | None:
        status = await self.look()  # an older keeper tells only the state
        return status.get("half_typed", b"" if status["state"] == "idle" else None)

    async def write(self, data: bytes) -> None:
        approved = await self.approves(data)
        await self.holder.shell_write(pid=self._pid, data=data, approved=approved)

    async def press(self, keys: Sequence[str], approved: bool) -> None:
        if approved:
            await self.holder.shell_press(pid=self._pid, keys=keys, approved=True)
        else:  # an older keeper does not know the argument
            await self.holder.shell_press(pid=self._pid, keys=keys)

    async def look(
        self, timeout: float | None = 0, wanted: Sequence[str] = (), beyond: int | None = None
    ) -> ShellStatus:
        """Return the status, after waiting for a `wanted` state or output past offset `beyond`."""
        try:
            self.status = await self.holder.shell_look(
                pid=self._pid, timeout=timeout, wanted=list(wanted), output_beyond=beyond
            )
        except (ProcessEndedError, SandboxClosedError):  # its last output is still on disk
            self.status.update({"state": "exited", "is_guess": False, "written": self.spool.size()})
        return self.status.copy()

    def unread(self, status: ShellStatus) -> tuple[int, bytes]:
        """Return `(offset, data)` for the output after the cursor."""
        end = status["written"]
        pieces = self.spool.pieces(max(status["cursor"], end - MAX_UNREAD_BYTES), end)
        data = pieces[-1][1] if pieces else b""
        whole = len(data) if status["state"] == "exited" else whole_sequences(data)
        return end - len(data), data[:whole]

    async def consume(self, offset: int) -> None:
        """Mark the output before `offset` as read."""
        self.status["cursor"] = offset
        with contextlib.suppress(ProcessEndedError, SandboxClosedError):
            await self.holder.shell_consume(pid=self._pid, offset=offset)
