"""Names what a failed command missed, for its result.

A result may reach a model, so it is the same whether or not the host has a path or
listens on a port. Only the audit log is told that.
"""

import asyncio
import contextlib
from collections.abc import Sequence
from typing import NamedTuple

from fumehood.base.hub.loop import in_worker
from fumehood.base.results import Blocked
from fumehood.base.rpc.operations import FileOperations
from fumehood.base.text import clean, decode
from fumehood.capabilities.files.jobs import run_job
from fumehood.capabilities.refusals import clues
from fumehood.capabilities.refusals.failure import Failure
from fumehood.capabilities.refusals.layout import Layout, Refusal
from fumehood.policies.errors import FumehoodError
from fumehood.policies.escaping import printable
from fumehood.policies.spec import ContainerSpec
from fumehood.runtimes.guest import misses
from fumehood.runtimes.host import presence

MAX_OUTPUT_BYTES = 32 << 10  # the end of each stream that is searched
MAX_PATHS, MAX_PORTS = 8, 4  # in one result

_MAX_ANSWER_BYTES = 1 << 20
_LOCATING_SECONDS = 2.0  # a command can stop the job that looks


class Explanation(NamedTuple):
    blocked: Blocked
    on_host: bool | None = None


class Explainer:
    def __init__(
        self, spec: ContainerSpec, layout: Layout, files: FileOperations, has_filter: bool
    ) -> None:
        self._spec, self._layout, self._files, self._has_filter = spec, layout, files, has_filter

    @property
    def _has_own_ports(self) -> bool:
        """Whether localhost is not the host's, as its user may think. A service's user knows."""
        declared = self._spec.declared
        return self._spec.network == "none" and not (declared and declared.key)

    async def explain(self, failure: Failure) -> list[Explanation]:
        paths, others = await in_worker(self._find_clues, failure)
        found = await in_worker(self._judge, paths, await self._locate(paths)) if paths else []
        return [*found, *others]

    def _find_clues(self, failure: Failure) -> tuple[list[clues.PathClue], list[Explanation]]:
        ends = (
            b"".join(data for _, data in spool.pieces(max(start, end - MAX_OUTPUT_BYTES), end))
            for spool, start, end in failure.output
        )
        output = "\n".join(clean(decode(data)) for data in ends)
        script = failure.line if isinstance(failure.line, str) else " ".join(failure.line)
        paths = clues.paths_in(output, script, failure.cwd, self._spec.user.home)
        # A word of the script matters only if it is hidden, and most failures have nothing else.
        paths = [each for each in paths if each.errno or self._layout.may_hide(each.path)]
        if self._spec.declared:  # its file decides what it is shown, and no setting does
            paths = []
        calls = clues.calls_in(output, script) if self._has_filter else []
        if "CAP_SYS_CHROOT" in self._spec.capabilities:
            calls = [name for name in calls if name != "chroot"]
        others = [Explanation(Blocked("syscall", name, _setting_for(name))) for name in calls]
        ports = clues.loopback_ports_in(output, script) if self._has_own_ports else []
        others += (
            Explanation(Blocked("port", f"127.0.0.1:{n}", "network.allow"), presence.listens_on(n))
            for n in ports[:MAX_PORTS]
        )
        return paths, others

    async def _locate(self, paths: Sequence[clues.PathClue]) -> bytes:
        """Have the guest follow each path, since only it knows the links and files inside."""
        answer = bytearray()

        async def keep(piece: bytes) -> None:
            answer.extend(piece[: _MAX_ANSWER_BYTES - len(answer)])

        questions = misses.encode_questions((each.access, each.path) for each in paths)
        with contextlib.suppress(OSError, FumehoodError):
            async with asyncio.timeout(_LOCATING_SECONDS):
                await run_job(self._files, "locate", "/", source=questions, sink=keep)
        return bytes(answer)

    def _judge(self, paths: Sequence[clues.PathClue], answer: bytes) -> list[Explanation]:
        refusals: dict[Refusal, None] = {}
        for clue, miss in zip(paths, misses.parse(answer), strict=False):
            if miss.path and (refusal := self._layout.refusal(miss._replace(errno=clue.errno))):
                refusals[refusal] = None
        return [
            Explanation(
                Blocked("path", printable(each.path), each.setting),
                presence.real_path(each.host_path) is not None,
            )
            for each in list(refusals)[:MAX_PATHS]
        ]


def _setting_for(call: str) -> str:
    """Root may chroot. No key allows the others, so the control that refuses them is named."""
    return "user" if call == "chroot" else "seccomp"
