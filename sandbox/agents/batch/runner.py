"""Runs a batch's calls, each in a fresh sandbox on an overlay of its own."""

import re
import shutil
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from fumehood.agents.batch.reading import Call
from fumehood.agents.tools.plugin import ProcessPlugin
from fumehood.agents.tools.result import ToolResult, failure
from fumehood.api.context import AsyncSandboxContext
from fumehood.api.pool import Pool, Worker
from fumehood.api.sync_context import SandboxContext, blocking_context
from fumehood.base.hub.blocking import run_blocking
from fumehood.base.settings.config import SandboxConfig
from fumehood.base.settings.prepare import refuse_unapproved
from fumehood.policies.errors import FumehoodError
from fumehood.policies.model import Policy

_LONGEST_TIMEOUT = 3600  # that the run_command tool takes; the policy's limit still applies


@dataclass
class Outcome:
    call: Call
    result: ToolResult | None = None  # None if the call was not carried out
    error: str | None = None
    duration: float = 0.0
    folder: Path | None = None
    collected: list[str] = field(default_factory=list)
    not_collected: dict[str, str] = field(default_factory=dict)

    @property
    def status(self) -> str:
        if self.error or not self.result:
            return "error"
        return "failed" if self.result.is_error else "passed"


def on_overlay(config: SandboxConfig, policy: Policy) -> tuple[SandboxConfig, Policy]:
    """The settings under which no line's writes reach the workspace, or another line."""
    used = policy
    if policy.filesystem.workspace == "read-write":
        used = policy.extended({"filesystem": {"workspace": "overlay"}})
    if config.expect_policy != used.digest:
        refuse_unapproved(config, policy)
    changed = {"fresh_per_command": False, "track_changes": False, "policy": used}
    expected = config.expect_policy and used.digest
    return config.model_copy(update={**changed, "expect_policy": expected}), used


class Batch:
    """`outcomes` has one for each call, also after an interrupted `run`."""

    def __init__(
        self, calls: Sequence[Call], config: SandboxConfig, globs: Sequence[str], out: str | None
    ) -> None:
        self._calls, self._config, self._globs, self._out = calls, config, globs, out
        unfinished = "the batch was stopped before this call ended"
        self.outcomes = [Outcome(call, error=call.fault or unfinished) for call in calls]

    def run(self, sandboxes: int) -> None:
        async def keep(index: int, outcome: Outcome) -> None:
            self.outcomes[index] = outcome

        # `out` may be in the workspace, where later lines would see what earlier ones made.
        with tempfile.TemporaryDirectory(prefix="fumehood-batch-") as staging:
            work = partial(self._carry_out, Path(staging))
            workers = Pool(self._calls, work, partial(AsyncSandboxContext, self._config), sandboxes)
            try:
                run_blocking(workers.run(keep, progress=True))
            finally:
                for outcome in self.outcomes:
                    self._deliver(outcome)

    def _carry_out(self, staging: Path, worker: Worker[AsyncSandboxContext], call: Call) -> Outcome:
        outcome, began = Outcome(call, error=call.fault), time.monotonic()
        if call.fault:
            return outcome
        try:
            box = blocking_context(worker.box)
            result = _call_tool(box, call)
            if result.data.keys() == {"error"}:
                outcome.error = result.text
            else:
                outcome.result = result
                if self._out:
                    self._collect(box, result, staging / _folder_name(call), outcome)
        finally:
            worker.discard()
        outcome.duration = time.monotonic() - began
        return outcome

    def _collect(
        self, box: SandboxContext, result: ToolResult, folder: Path, outcome: Outcome
    ) -> None:
        try:
            if "pid" in result.data:  # children left behind may still write
                box.process(result.data["pid"]).kill("SIGKILL")
            folder.mkdir()
            moved = box.files.download(".", folder, glob=list(self._globs))
        except (FumehoodError, OSError) as error:
            outcome.error = f"its files cannot be fetched: {error}"
        else:
            outcome.folder = folder
            outcome.collected, outcome.not_collected = moved.files, moved.skipped

    def _deliver(self, outcome: Outcome) -> None:
        if not (self._out and (staged := outcome.folder)):
            return
        outcome.folder = folder = Path(self._out, staged.name)
        try:
            if folder.is_dir() and not folder.is_symlink():
                shutil.rmtree(folder)
            folder.unlink(missing_ok=True)
            shutil.move(staged, folder)
        except OSError as error:
            outcome.error = f"its files cannot be put in {folder}: {error}"


def _call_tool(box: SandboxContext, call: Call) -> ToolResult:
    arguments: dict[str, Any] = call.arguments
    if call.tool == "run_command":
        if arguments.get("wait") not in (None, True):
            return failure('a sandbox ends with its line, and would kill this; remove "wait"')
        limit = run_blocking(run_blocking(box.aio.client.holder()).time_limit())
        if arguments.get("timeout_secs") is None:
            arguments = {
                **arguments,
                "timeout_secs": min(limit or _LONGEST_TIMEOUT, _LONGEST_TIMEOUT),
            }
    return ProcessPlugin.with_context(box, groups=["files"]).call(call.tool or "", arguments)


def _folder_name(call: Call) -> str:
    """The number makes it unique. Only plain characters of the id are kept."""
    words = re.findall(r"[A-Za-z0-9_]+", "" if call.id is None else str(call.id))
    return "-".join(["line", str(call.line), *words])[:100]
