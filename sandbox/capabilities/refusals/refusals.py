"""One sandbox's ways of telling what its commands missed. Each is loaded at its first use."""

import contextlib
import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

from fumehood.base.hub.loop import in_worker
from fumehood.base.results import Blocked
from fumehood.base.rpc.operations import FileOperations
from fumehood.capabilities.refusals.failure import Failure
from fumehood.policies.errors import FumehoodError
from fumehood.policies.hosts import Destination
from fumehood.policies.report import EnforcementReport
from fumehood.policies.spec import ContainerSpec
from fumehood.state.audit.recorder import Audit

if TYPE_CHECKING:
    from fumehood.capabilities.refusals.explaining import Explainer
    from fumehood.capabilities.refusals.layout import Layout
    from fumehood.capabilities.refusals.recording import Recording


class Refusals:
    def __init__(
        self,
        spec: ContainerSpec,
        hide_patterns: Sequence[str],
        state_dir: str | os.PathLike[str],
        report: EnforcementReport,
        files: FileOperations,
        may_connect: Callable[[Destination], bool],
        redact: Callable[[str], str],
    ) -> None:
        self._redact = redact
        self._spec, self._hide_patterns, self._state_dir = spec, hide_patterns, state_dir
        self._report, self._files, self._may_connect = report, files, may_connect
        self._explainer: Explainer | None = None

    async def explain(self, failure: Failure, audit: Audit) -> list[Blocked]:
        """The paths, calls and ports that a failed command was refused. Each is audited."""
        with contextlib.suppress(OSError, FumehoodError):  # the result matters more than a hint
            self._explainer = self._explainer or await in_worker(self._new_explainer)
            found = [
                each
                for each in await self._explainer.explain(failure)
                if each.blocked.kind != "port"
                or not self._may_connect(Destination.parse(each.blocked.target))
            ]
            for blocked, on_host in found:
                audit("denied", **vars(blocked), **{} if on_host is None else {"on_host": on_host})
            return [replace(b, target=self._redact(b.target)) for b, _ in found]
        return []

    async def new_recording(self) -> "Recording":
        return await in_worker(self._new_recording)

    def _new_explainer(self) -> "Explainer":
        from fumehood.capabilities.refusals.explaining import Explainer  # noqa: PLC0415

        has_filter = "seccomp" in self._report and self._report["seccomp"].enforced
        return Explainer(self._spec, self._layout, self._files, has_filter)

    def _new_recording(self) -> "Recording":
        from fumehood.capabilities.refusals.recording import Recording  # noqa: PLC0415

        return Recording(self._layout, self._files)

    @cached_property
    def _layout(self) -> "Layout":
        from fumehood.capabilities.refusals.layout import Layout  # noqa: PLC0415

        return Layout(self._spec, self._hide_patterns, os.path.realpath(self._state_dir))
