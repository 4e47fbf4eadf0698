"""Runs a batch's calls, each in a fresh sandbox on an overlay of its own."""

import shutil
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from fumehood.agents.batch import outputs
from fumehood.agents.batch.reading import Call
from fumehood.agents.tools.context import ToolContext
from fumehood.agents.tools.definition import call_tool
from fumehood.agents.tools.groups import CORE_GROUPS, tools_in
from fumehood.agents.tools.result import ToolResult, failure
from fumehood.agents.tools.timeouts import MAX_SECONDS, DefaultTimeout
from fumehood.api.context import AsyncSandboxContext, context_with
from fumehood.api.pool import Pool, Worker
from fumehood.api.snapshots import with_snapshot_pinned
from fumehood.api.sync_context import SandboxContext, blocking_context
from fumehood.base.hub.blocking import run_blocking
from fumehood.base.settings.config import SandboxConfig
from fumehood.policies.errors import FumehoodError
from fumehood.policies.model import Policy
from fumehood.policies.pinning import require_digest
from fumehood.policies.report import Control

_TOOLS = tools_in(CORE_GROUPS[name] for name in ("processes", "commands", "files"))


@dataclass
class CallReport:
    call: Call
    result: ToolResult | None = None  # None if the call was not carried out
    error: str | None = None
    duration: float = 0.0
    folder: Path | None = None
    collected: list[str] = field(default_factory=list)
    not_collected: dict[str, str] = field(default_factory=dict)
    not_enforced: tuple[Control, ...] = ()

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
    require_digest(config.expect_policy, policy, used)
    changed = {"fresh_per_command": False, "track_changes": False, "policy": used}
    expected = config.expect_policy and used.digest
    return config.model_copy(update={**changed, "expect_policy": expected}), used


class Batch:
    """One run of a batch. `reports` has an entry for each call, even if `run` is interrupted."""

    def __init__(
        self, calls: Sequence[Call], config: SandboxConfig, globs: Sequence[str], out: str | None
    ) -> None:
        self._calls, self._config, self._globs, self._out = calls, config, globs, out
        unfinished = "the batch was stopped before this call ended"
        self.reports = [CallReport(call, error=call.fault or unfinished) for call in calls]

    def run(self, sandboxes: int) -> None:
        async def keep(index: int, report: CallReport) -> None:
            self.reports[index] = report

        # Stage the files: `out` may be in the workspace, where later calls would see them.
        with (
            tempfile.TemporaryDirectory(prefix="fumehood-batch-") as staging,
            with_snapshot_pinned(self._config) as settings,
        ):
            work = partial(self._carry_out, Path(staging))
            workers = Pool(self._calls, work, partial(context_with, settings), sandboxes)
            try:
                run_blocking(workers.run(keep, progress=True))
            finally:
                for report in self.reports:
                    self._deliver(report)

    def _carry_out(
        self, staging: Path, worker: Worker[AsyncSandboxContext], call: Call
    ) -> CallReport:
        report, began = CallReport(call, error=call.fault), time.monotonic()
        if call.fault:
            return report
        try:
            box = blocking_context(worker.box)
            try:
                report.not_enforced = box.enforcement.not_enforced
                result = _call_tool(box, call)
            except FumehoodError as error:  # the sandbox could not start
                result = failure(str(error))
            if result.data.keys() == {"error"}:
                report.error = result.text
            else:
                report.result = result
                if self._out:
                    self._collect(box, result, staging / call.folder_name, report)
        finally:
            worker.discard()
        report.duration = time.monotonic() - began
        return report

    def _collect(
        self, box: SandboxContext, result: ToolResult, folder: Path, report: CallReport
    ) -> None:
        try:
            if "pid" in result.data:  # kill leftover children, which may still be writing
                box.process(result.data["pid"]).kill("SIGKILL")
            folder.mkdir()
            moved = box.files.download(".", folder, glob=list(self._globs))
        except (FumehoodError, OSError) as error:
            report.error = f"its files cannot be fetched: {error}"
        else:
            report.folder = folder
            report.collected, report.not_collected = moved.files, moved.skipped

    def _deliver(self, report: CallReport) -> None:
        if not (self._out and (staged := report.folder)):
            return
        report.folder = folder = Path(self._out, staged.name)
        try:
            outputs.remove(folder)
            shutil.move(staged, folder)
        except OSError as error:
            report.error = f"its files cannot be put in {folder}: {error}"


def _call_tool(box: SandboxContext, call: Call) -> ToolResult:
    if call.tool == "run_command" and call.arguments.get("wait") not in (None, True):
        return failure('a sandbox ends with its line, and would kill this; remove "wait"')
    context = ToolContext(box.aio.scope, box.aio, default_timeout=DefaultTimeout(MAX_SECONDS))
    return run_blocking(call_tool(_TOOLS, context, call.tool, call.arguments))
