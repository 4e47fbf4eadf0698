"""One session's handles: a second view of a registry, all of whose state is in the database."""

import inspect
import os
import sqlite3
from collections.abc import Awaitable, Callable, Collection, Mapping
from typing import Any, Literal, get_args

from fumehood.agents.sessions import filters, starting, work
from fumehood.agents.sessions.party import Party
from fumehood.agents.sessions.values import (
    MAX_MESSAGE_BYTES,
    CancelDeniedError,
    CancelRequest,
    CancelSource,
    ProcessHandle,
    ProcessOutcome,
    as_json,
    handle_of,
    listed,
    outcome_of,
    unseen,
)
from fumehood.agents.sessions.waiting import await_change, changes
from fumehood.agents.sessions.writing import write
from fumehood.api import arguments
from fumehood.api.arguments import CommandLine, Environment, Folder
from fumehood.api.context import AsyncSandboxContext
from fumehood.api.output import result_of
from fumehood.api.process import AsyncProcess, process_of
from fumehood.api.registry import ProcessRegistry
from fumehood.api.sync_context import SandboxContext
from fumehood.base.results import ProcessInfo
from fumehood.base.rpc.stub import unless_closed
from fumehood.base.timeouts import Deadline
from fumehood.policies.errors import UsageError, WaitTimeoutError
from fumehood.state.registry import events, grants, handles
from fumehood.state.registry.events import ProcessEvent
from fumehood.state.registry.processes import check_name

MayCancel = Callable[[CancelRequest], bool | str | Awaitable[bool | str]]
Source = SandboxContext | AsyncSandboxContext | ProcessRegistry

MAX_WAKES = 100
_BY_HOST = "requested by host"
_CANCEL_SECONDS = 3.0  # for a holder that only sees the logged request


class AsyncSessionProcessAdmin:
    """Starts and manages the processes of one frame of a session. For asyncio and trio.

    `env` is the default environment of what it starts. `may_cancel` is asked before each cancel,
    and allows it by returning True; a string is its reason for refusing.
    """

    def __init__(
        self,
        source: Source,
        session: str,
        *,
        frame: str | None = None,
        env: Environment = None,
        may_cancel: MayCancel | None = None,
    ) -> None:
        inner: Any = getattr(source, "aio", source)
        if not isinstance(inner, AsyncSandboxContext | ProcessRegistry):
            raise UsageError(f"an admin needs a sandbox or a registry, not {type(source).__name__}")
        if not (may_cancel is None or callable(may_cancel)):
            raise UsageError(f"may_cancel must be a function of one request, not {may_cancel!r}")
        self._box = inner if isinstance(inner, AsyncSandboxContext) else None
        registry = inner if isinstance(inner, ProcessRegistry) else inner.registry
        self._party = Party(registry, session, frame)
        self._env = arguments.environment(env) or {}
        self._may_cancel = may_cancel

    def __repr__(self) -> str:
        return f"<admin of session {self._party.session!r}, frame {self._party.frame!r}>"

    async def start(
        self,
        process_id: str,
        command: CommandLine | None = None,
        *,
        tool: str | None = None,
        arguments: Mapping[str, Any] | None = None,
        external: bool = False,
        cwd: Folder = None,
        env: Environment = None,
        timeout: float | None = None,
        signals: Collection[str] = (),
        label: str | None = None,
        definition: Mapping[str, Any] | None = None,
        caused_by: Mapping[str, str] | None = None,
        rerunnable: bool = False,
    ) -> ProcessHandle:
        """Start a command or a tool call, or record external work. A repeat gives the same handle.

        A command reads the `signals` that it declares from stdin, as lines of JSON.
        """
        details = self._party.describe(label, definition, signals, caused_by, rerunnable)
        asked = starting.Asked(command, tool, arguments, external, cwd, env, timeout)
        return self._handle(await starting.start(self, process_id, asked, details))

    async def complete_external(
        self,
        process_id: str,
        value: Any = None,
        *,
        status: Literal["completed", "failed", "cancelled"] = "completed",
        message: str | None = None,
    ) -> ProcessHandle:
        """Record how external work ended. A repeat must say the same."""
        if status not in ("completed", "failed", "cancelled"):
            raise UsageError(f"status must be completed, failed or cancelled, not {status!r}")
        said = None if message is None else arguments.text("message", message)
        info, outcome = self._party.granted(process_id), work.stored_outcome(value, said)
        if info.kind != "external":
            raise UsageError(f"process `{process_id}` is not externally owned; it ends by itself")
        database = self._party.db
        if not await write(database, lambda db: handles.complete(db, info.pid, status, outcome)):
            raise UsageError(f"process `{process_id}` has ended already, with another outcome")
        changes.announce()
        return self._handle(self._process(info).info)

    async def await_process(self, process_id: str, timeout: float | None = None) -> ProcessOutcome:
        """Wait for the end of any handle of the registry. Running out of time kills nothing."""
        deadline, info = Deadline(arguments.seconds(timeout)), self._party.find(process_id)
        if not info or not handles.details(self._party.db, info.pid):
            raise unseen(process_id)
        if (info := await self._settled(info, deadline)).status == "running":
            raise WaitTimeoutError(f"process `{process_id}` is still running after {timeout:g} s")
        return self._outcome(info)

    async def take_wakes(self, timeout: float | None = 0) -> list[ProcessOutcome]:
        """The endings of what this frame started, waiting up to `timeout` for there to be any.

        Each is given once, to whichever program asks first.
        """
        deadline, party = Deadline(arguments.seconds(timeout)), self._party

        def claim(db: sqlite3.Connection) -> list[ProcessOutcome]:
            return [outcome for outcome in ended if handles.claim_wake(db, outcome.handle.pid)]

        while True:
            mark, pending = changes.mark, handles.unwoken(party.db, party.key)
            over = [info for info in pending if info.status != "running"]
            if ended := list(map(self._outcome, over[:MAX_WAKES])):
                if claimed := await write(party.db, claim):
                    return claimed
            elif deadline.passed:
                return []
            else:
                await await_change(mark, list(map(self._process, pending)), deadline.left)

    async def list_handles(self) -> list[ProcessHandle]:
        """The running handles that this frame holds, oldest first."""
        return await self.list_handles_filtered({})

    async def list_all_handles(self) -> list[ProcessHandle]:
        """All that this frame holds, running or not."""
        return await self.list_handles_filtered({"status": "any"})

    async def list_handles_filtered(self, given: Mapping[str, Any], /) -> list[ProcessHandle]:
        """Those that pass every filter. `status` is `running` unless given."""
        wanted, party = filters.check(given), self._party
        rows = (
            party.running() if wanted["status"] == "running" else grants.held(party.db, party.key)
        )
        return [handle for handle in map(self._handle, rows) if filters.matches(handle, wanted)]

    async def validate_handles(self, process_ids: Collection[str]) -> None:
        """Raise at the first that this frame does not hold. Ended ones pass."""
        for process_id in listed("process_ids", process_ids):
            self._party.granted(process_id)

    async def signal(
        self, process_id: str, name: str, payload: Any = None, *, signal_id: str | None = None
    ) -> ProcessEvent:
        """Send a running process a message of a name that it declared: once for each id."""
        info, text = self._party.granted(process_id), as_json("payload", payload, MAX_MESSAGE_BYTES)
        if name not in self._handle(info).signals:
            raise UsageError(f"process `{process_id}` takes no {name!r}; list it in `signals=`")
        key = f"adhoc-{os.urandom(16).hex()}" if signal_id is None else signal_id
        check_name("a signal_id", key)
        event = await write(self._party.db, lambda db: events.signal(db, info.pid, name, key, text))
        if event is None:
            raise unseen(process_id)
        await work.relay_events(self._process(info))
        return event

    async def events(self, process_id: str, after: int = 0) -> list[ProcessEvent]:
        """The next page of its signals and cancel request: how external work hears of them."""
        pid = self._party.granted(process_id).pid
        return events.page(self._party.db, pid, arguments.count("after", after))

    async def cancel(
        self, process_id: str, *, source: CancelSource = "host_api", reason: str = _BY_HOST
    ) -> ProcessHandle:
        """End its whole tree, if `may_cancel` allows. External work runs until it is completed."""
        if source not in get_args(CancelSource):
            raise UsageError(f"source must be tool, process or host_api, not {source!r}")
        info = self._party.granted(process_id)
        request = CancelRequest(self._handle(info), source, check_name("a reason", reason))
        answer = self._may_cancel(request) if self._may_cancel else True
        if inspect.isawaitable(answer):
            answer = await answer
        if answer is not True:
            why = f": {answer}" if answer and isinstance(answer, str) else ""
            raise CancelDeniedError(f"the host refused to cancel process `{process_id}`{why}")
        return await self._stop(info, source, reason)

    async def cancel_all(
        self, *, source: CancelSource = "host_api", reason: str = _BY_HOST
    ) -> list[ProcessHandle]:
        """Cancel each running handle, oldest first. A refusal stops it there."""
        live = self._party.running()
        return [await self.cancel(i.process_id, source=source, reason=reason) for i in live]

    async def transfer_handles(self, session: str, process_ids: Collection[str]) -> None:
        """Give them to another session of this registry: all, or none. Wakes still come here."""
        await self._party.transfer(Party(self._party.registry, session, None), process_ids)

    async def transfer_handles_to_frame(self, frame: str, process_ids: Collection[str]) -> None:
        """As `transfer_handles`, to another frame of this session."""
        party = self._party
        await party.transfer(Party(party.registry, party.session, frame), process_ids)

    async def cancel_unreferenced_handles(self, keep: Collection[str]) -> list[ProcessHandle]:
        """Let go of all but `keep`, and cancel those that nobody else holds, without asking."""
        why: tuple[CancelSource, str] = ("host_api", "no longer referenced")
        orphans = await self._party.release_all_but(keep, *why)
        return [await self._stop(info, *why) for info in orphans]

    async def _stop(self, info: ProcessInfo, source: str, reason: str) -> ProcessHandle:
        await write(self._party.db, lambda db: events.request_cancel(db, info.pid, source, reason))
        changes.announce()
        process = self._process(self._process(info).info)
        # Also the children of one that has ended.
        await unless_closed(process.holder.cancel(pid=process.pid))
        patience = 0 if info.kind == "external" else _CANCEL_SECONDS
        return self._handle(await self._settled(info, Deadline(patience)))

    async def _settled(self, info: ProcessInfo, deadline: Deadline) -> ProcessInfo:
        while True:
            mark, info = changes.mark, self._process(info).info
            if info.status != "running" or deadline.passed:
                return info
            await await_change(mark, [self._process(info)], deadline.left)

    def _process(self, info: ProcessInfo) -> AsyncProcess:
        return process_of(self._party.registry.store, info)

    def _handle(self, info: ProcessInfo) -> ProcessHandle:
        return handle_of(self._party.db, info)

    def _outcome(self, info: ProcessInfo) -> ProcessOutcome:
        assert info.ending
        result = result_of(self._party.registry.store, info.pid, info.ending)
        return outcome_of(self._party.db, info, result)
