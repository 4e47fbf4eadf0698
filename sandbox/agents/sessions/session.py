"""One session's handles: a second view of a registry, all of whose state is in the database."""

import inspect
import os
import sqlite3
from collections.abc import Awaitable, Callable, Collection, Mapping
from typing import Any, Literal, get_args

from fumehood.agents.sessions import commands, filters, starting
from fumehood.agents.sessions.client import SessionClient
from fumehood.agents.sessions.values import (
    MAX_IDS,
    MAX_MESSAGE_BYTES,
    CancelDeniedError,
    CancelRequest,
    CancelSource,
    ProcessHandle,
    ProcessOutcome,
    as_json,
    handle_of,
    not_visible,
    outcome_of,
    stored_outcome,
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
"""Decides on a cancel. True allows it, and a string is the reason for refusing."""

MAX_WAKES = 100
_BY_HOST = "requested by host"
_CANCEL_SECONDS = 3.0  # to wait for a holder that must find the request in the registry


class AsyncSessionProcessAdmin:
    """Starts and manages the background work of one frame of a session, for asyncio and trio.

    Handles are rows of the process registry. Another program that gives the same registry, session
    and frame finds them again. `SessionProcessAdmin` is the blocking form.

    Args:
        source: The sandbox to run work in. With only a registry, the admin cannot start commands or
            tool calls.
        session: The session's name.
        frame: The name of a part of the session that holds handles of its own.
        env: The variables that all it starts gets.
        may_cancel: Asked before each cancel. True allows it, and a string is the reason for
            refusing.

    Raises:
        UsageError: An argument has the wrong type, or a name is empty, too long or not printable.
    """

    def __init__(
        self,
        source: SandboxContext | AsyncSandboxContext | ProcessRegistry,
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
        sandbox = inner if isinstance(inner, AsyncSandboxContext) else None
        registry = inner if isinstance(inner, ProcessRegistry) else inner.registry
        self.client = SessionClient(registry, session, frame, sandbox, arguments.environment(env))
        self._may_cancel = may_cancel

    def __repr__(self) -> str:
        return f"<admin of session {self.client.session!r}, frame {self.client.frame!r}>"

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
        """Start a command or a tool call, or record external work. Give exactly one of the three.

        Repeating a call gives the same handle, and runs nothing. A command whose start is
        interrupted is not left running.

        Args:
            process_id: The handle's id, unique in the registry.
            command: A script for the sandbox's shell, or a list of a program and its arguments.
            tool: The name of a tool to call, in this program.
            arguments: The tool's arguments.
            external: Whether it is work done elsewhere, which `complete_external` ends.
            cwd: The command's folder. A relative one starts at the workspace.
            env: The command's variables, laid over the session's.
            timeout: The seconds after which the command is killed, up to the policy's
                `limits.max_timeout`. By default it has none.
            signals: The names of the signals that it takes. A command reads them from stdin, as
                lines of JSON.
            label: A name for listings.
            definition: A JSON object that describes it, for listings.
            caused_by: An `occurrence_id`, a `subscription_id` or both, for listings.
            rerunnable: Whether repeating this call runs the work again once it is `abandoned`.

        Returns:
            The handle, which this frame now holds.

        Raises:
            UsageError: An argument is wrong, or the id already names other work.
            PolicyError: `timeout` is above `limits.max_timeout`.
            StartError: The sandbox had to start, and could not.
            SandboxClosedError: The sandbox was closed or lost.
        """
        details = self.client.describe(label, definition, signals, caused_by, rerunnable)
        work = starting.WorkRequest(command, tool, arguments, external, cwd, env, timeout)
        return self._handle(await starting.start(self, process_id, work, details))

    async def complete_external(
        self,
        process_id: str,
        value: Any = None,
        *,
        status: Literal["completed", "failed", "cancelled"] = "completed",
        message: str | None = None,
    ) -> ProcessHandle:
        """Record how external work ended. A repeat must say the same.

        Args:
            process_id: The handle's id.
            value: Its result, made of JSON's types.
            status: `completed`, `failed` or `cancelled`.
            message: The cause, in a few words.

        Returns:
            The handle, now ended.

        Raises:
            UnknownProcessError: This frame does not hold that handle.
            UsageError: It is not external work, it has ended in another way, or an argument is
                wrong.
        """
        if status not in ("completed", "failed", "cancelled"):
            raise UsageError(f"status must be completed, failed or cancelled, not {status!r}")
        text = None if message is None else arguments.text("message", message)
        info, outcome = self.client.granted(process_id), stored_outcome(value, text)
        if info.kind != "external":
            raise UsageError(f"process `{process_id}` is not externally owned; it ends by itself")
        database = self.client.db
        if not await write(database, lambda db: handles.complete(db, info.pid, status, outcome)):
            raise UsageError(f"process `{process_id}` has ended already, with another outcome")
        changes.announce()
        return self._handle(self._process(info).info)

    async def await_process(self, process_id: str, timeout: float | None = None) -> ProcessOutcome:
        """Wait for the end of any handle of the registry, whether this frame holds it or not.

        Args:
            process_id: The handle's id.
            timeout: The most seconds to wait. None waits without end.

        Returns:
            How it ended.

        Raises:
            UnknownProcessError: The registry has no such handle.
            WaitTimeoutError: The time ran out. The work goes on.
        """
        deadline, info = Deadline(arguments.seconds(timeout)), self.client.find(process_id)
        if not info or not handles.details(self.client.db, info.pid):
            raise not_visible(process_id)
        if (info := await self._settled(info, deadline)).status == "running":
            raise WaitTimeoutError(f"process `{process_id}` is still running after {timeout:g} s")
        return self._outcome(info)

    async def take_wakes(self, timeout: float | None = 0) -> list[ProcessOutcome]:
        """Take the endings of what this frame started. Each is given once, to whoever asks first.

        Args:
            timeout: The most seconds to wait for there to be any. None waits without end.

        Returns:
            Up to 100 outcomes, in the order of their ending. The list is empty if the time ran out.
        """
        deadline, client = Deadline(arguments.seconds(timeout)), self.client

        def claim(db: sqlite3.Connection) -> list[ProcessOutcome]:
            return [outcome for outcome in ended if handles.claim_wake(db, outcome.handle.pid)]

        while True:
            mark, pending = changes.mark, handles.unwoken(client.db, client.key)
            over = [info for info in pending if info.status != "running"]
            if ended := list(map(self._outcome, over[:MAX_WAKES])):
                if claimed := await write(client.db, claim):
                    return claimed
            elif deadline.passed:
                return []
            else:
                await await_change(mark, list(map(self._process, pending)), deadline.left)

    async def list_handles(self) -> list[ProcessHandle]:
        """List the running handles that this frame holds.

        Returns:
            The handles, oldest first.
        """
        return await self.list_handles_filtered({})

    async def list_all_handles(self) -> list[ProcessHandle]:
        """List all the handles that this frame holds, running or not.

        Returns:
            The handles, oldest first.
        """
        return await self.list_handles_filtered({"status": "any"})

    async def list_handles_filtered(self, conditions: Mapping[str, Any], /) -> list[ProcessHandle]:
        """List the handles that this frame holds and that pass every filter.

        Args:
            conditions: Values by filter: `status` (`running` unless given, or `any`), `definition`,
                `waiting`, `identity_kind`, `identity_label`, `originator_scope_id`,
                `caused_by_occurrence_id`, `caused_by_subscription_id`, `created_at_start_ms` and
                `created_at_end_ms`.

        Returns:
            The handles, oldest first.

        Raises:
            UsageError: A filter is unknown, or its value has the wrong type.
        """
        wanted, client = filters.check(conditions), self.client
        rows = (
            client.running()
            if wanted["status"] == "running"
            else grants.held(client.db, client.key)
        )
        return [handle for handle in map(self._handle, rows) if filters.matches(handle, wanted)]

    async def validate_handles(self, process_ids: Collection[str]) -> None:
        """Check that this frame holds each of these handles. Ended ones pass.

        Args:
            process_ids: The handles' ids.

        Raises:
            UnknownProcessError: It does not hold one of them.
        """
        for process_id in arguments.items("process_ids", process_ids, MAX_IDS):
            self.client.granted(process_id)

    async def signal(
        self, process_id: str, name: str, payload: Any = None, *, signal_id: str | None = None
    ) -> ProcessEvent:
        """Send a message to running work. This returns once the message is logged.

        Args:
            process_id: The handle's id.
            name: One of the `signals` that it was started with.
            payload: The message, made of JSON's types.
            signal_id: An id that makes a repeat harmless: each is delivered once.

        Returns:
            The logged event.

        Raises:
            UnknownProcessError: This frame does not hold that handle, or it has ended.
            UsageError: It takes no such signal, the payload is too large, or the `signal_id` was
                used for another payload.
        """
        info, text = self.client.granted(process_id), as_json("payload", payload, MAX_MESSAGE_BYTES)
        if name not in self._handle(info).signals:
            raise UsageError(f"process `{process_id}` takes no {name!r}; list it in `signals=`")
        key = f"adhoc-{os.urandom(16).hex()}" if signal_id is None else signal_id
        check_name("a signal_id", key)
        event = await write(self.client.db, lambda db: events.signal(db, info.pid, name, key, text))
        if event is None:
            raise not_visible(process_id)
        await commands.relay_events(self._process(info))
        return event

    async def events(self, process_id: str, after: int = 0) -> list[ProcessEvent]:
        """Read a handle's signals and cancel request. This is how external work learns of them.

        Args:
            process_id: The handle's id.
            after: The `sequence` of the last event that was read.

        Returns:
            Up to 100 later events, in order.

        Raises:
            UnknownProcessError: This frame does not hold that handle.
        """
        pid = self.client.granted(process_id).pid
        return events.page(self.client.db, pid, arguments.count("after", after))

    async def cancel(
        self, process_id: str, *, source: CancelSource = "host_api", reason: str = _BY_HOST
    ) -> ProcessHandle:
        """End a command's whole tree or a tool call, if `may_cancel` allows.

        External work stays `running` until its owner completes it.

        Args:
            process_id: The handle's id.
            source: Who asks: `tool`, `process` or `host_api`.
            reason: Why. It becomes the outcome's message.

        Returns:
            The handle, as it is afterwards.

        Raises:
            CancelDeniedError: `may_cancel` refused.
            UnknownProcessError: This frame does not hold that handle.
        """
        if source not in get_args(CancelSource):
            raise UsageError(f"source must be tool, process or host_api, not {source!r}")
        info = self.client.granted(process_id)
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
        """Cancel each running handle that this frame holds, oldest first.

        Args:
            source: Who asks: `tool`, `process` or `host_api`.
            reason: Why. It becomes the outcome's message.

        Returns:
            The handles, as they are afterwards.

        Raises:
            CancelDeniedError: `may_cancel` refused one. Those after it go on.
        """
        live = self.client.running()
        return [await self.cancel(i.process_id, source=source, reason=reason) for i in live]

    async def transfer_handles(self, session: str, process_ids: Collection[str]) -> None:
        """Give handles to another session of this registry: all, or none. Wakes still come here.

        Args:
            session: The session that gets them, with no frame.
            process_ids: The handles' ids.

        Raises:
            UnknownProcessError: This frame does not hold one of them.
        """
        await self.client.transfer(SessionClient(self.client.registry, session, None), process_ids)

    async def transfer_handles_to_frame(self, frame: str, process_ids: Collection[str]) -> None:
        """Give handles to another frame of this session: all, or none. Wakes still come here.

        Args:
            frame: The frame that gets them.
            process_ids: The handles' ids.

        Raises:
            UnknownProcessError: This frame does not hold one of them.
        """
        client = self.client
        await client.transfer(SessionClient(client.registry, client.session, frame), process_ids)

    async def cancel_unreferenced_handles(self, keep: Collection[str]) -> list[ProcessHandle]:
        """Let go of all other handles, and cancel those that nobody else holds.

        `may_cancel` is not asked.

        Args:
            keep: The ids of the handles to go on holding.

        Returns:
            The handles that were cancelled.
        """
        why: tuple[CancelSource, str] = ("host_api", "no longer referenced")
        orphans = await self.client.release_all_but(keep, *why)
        return [await self._stop(info, *why) for info in orphans]

    async def _stop(self, info: ProcessInfo, source: str, reason: str) -> ProcessHandle:
        await write(self.client.db, lambda db: events.request_cancel(db, info.pid, source, reason))
        changes.announce()
        process = self._process(self._process(info).info)
        # Cancel even a command that has ended, since its children may still run.
        await unless_closed(process.holder.cancel(pid=process.pid))
        seconds = 0 if info.kind == "external" else _CANCEL_SECONDS
        return self._handle(await self._settled(info, Deadline(seconds)))

    async def _settled(self, info: ProcessInfo, deadline: Deadline) -> ProcessInfo:
        while True:
            mark, info = changes.mark, self._process(info).info
            if info.status != "running" or deadline.passed:
                return info
            await await_change(mark, [self._process(info)], deadline.left)

    def _process(self, info: ProcessInfo) -> AsyncProcess:
        return process_of(self.client.registry.store, info)

    def _handle(self, info: ProcessInfo) -> ProcessHandle:
        return handle_of(self.client.db, info)

    def _outcome(self, info: ProcessInfo) -> ProcessOutcome:
        assert info.ending
        result = result_of(self.client.registry.store, info.pid, info.ending)
        return outcome_of(self.client.db, info, result)
