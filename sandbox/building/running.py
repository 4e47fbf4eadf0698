"""Carries out one RUN, in a sandbox whose changes become a layer."""

import re
import shlex
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from fumehood.api.context import context_with
from fumehood.api.output import OnOutput
from fumehood.base.hub.blocking import run_blocking
from fumehood.base.hub.bridge import on_hub
from fumehood.base.results import Blocked, Result
from fumehood.base.settings.resolved import SavedDisk, Settings
from fumehood.base.text import clean
from fumehood.base.timeouts import UNLIMITED
from fumehood.building.cancelling import Cancellation
from fumehood.building.dockerfile import Instruction
from fumehood.building.image_config import Draft
from fumehood.building.policy import with_policy
from fumehood.holder.last_save import close_and_save
from fumehood.holder.sandbox import own_sandboxes
from fumehood.policies.declared import Declared, MemoryFile, OwnMount
from fumehood.policies.disk import ROOT_VOLUME, DiskState, PinnedImage, Stack, Volume
from fumehood.policies.errors import BuildError, UsageError
from fumehood.policies.escaping import escape_controls, one_line
from fumehood.policies.mounts import SHARED_MEMORY
from fumehood.policies.resolved import plain_copy
from fumehood.policies.schema import NetworkPolicy
from fumehood.runtimes.layers.store import LayerStore, Lease

SHOWN_LINES = 20  # of a failed step's output
SHORTEST_SECRET = 8  # a shorter value is not searched for, as any file might have it by chance

_SCRIPT = f"{SHARED_MEMORY}/.fumehood-script"
_SEARCHED_AT_ONCE = 4 << 20
_ENDINGS = {
    "exited": "exited with {code}",
    "timeout": "ran out of time; raise limits.max_timeout",
    "out_of_memory": "ran out of memory; raise limits.memory",
    "out_of_disk": "wrote too much; raise limits.scratch",
    "denied": "was denied by the policy",
}


class Command(NamedTuple):
    arguments: list[str]
    script: str | None = None  # for a heredoc with a #! line, which `arguments` runs


def command_of(step: Instruction, draft: Draft) -> Command:
    if step.is_list:
        return Command(list(step.words))
    line, heredocs = step.words[0], step.heredocs
    if len(heredocs) == 1 and re.fullmatch(r"<<-?\s*\S+", line.strip()):
        text = heredocs[0].text
        if text.startswith("#!"):
            return Command([_SCRIPT], text)
        return Command(draft.through_shell(text))
    return Command(draft.through_shell(line + "".join(f"\n{h.text}{h.name}" for h in heredocs)))


class Runner(NamedTuple):
    settings: Settings
    lease: Lease
    on_output: OnOutput | None
    cancellation: Cancellation

    def run(
        self,
        step: Instruction,
        draft: Draft,
        base: str,
        mounts: Sequence[OwnMount],
        secret_env: Mapping[str, str],
    ) -> Stack:
        """Return the layers that it adds: one, or none if it changed nothing."""
        if not draft.layers:
            raise UsageError("the image is empty, so it has no program to run; COPY one in first")
        command, settings = command_of(step, draft), self.settings
        if command.script:
            mounts = [*mounts, MemoryFile(_SCRIPT, command.script, 0o755)]
        if step.flag("network") == "none":
            offline = plain_copy(settings.policy, network=NetworkPolicy("none"), secrets={})
            settings = with_policy(settings, offline)
        image = PinnedImage(base, None, {"config": draft.settings})
        settings = settings._replace(
            snapshot=SavedDisk(DiskState(image, {ROOT_VOLUME: Volume(draft.layers)})),
            declared=Declared(env=draft.variables | dict(secret_env), mounts=tuple(mounts)),
        )
        box = context_with(settings)
        with self.cancellation.closing(box):
            timeout = settings.policy.limits.max_timeout or UNLIMITED
            running = box.run_command(command.arguments, timeout=timeout, on_output=self.on_output)
            if not (result := run_blocking(running)).ok:
                raise _failure(step, result)
            sandbox = own_sandboxes[run_blocking(box.client.holder()).sandbox_id]
            disk = run_blocking(on_hub(lambda: close_and_save(sandbox, self.lease), shield=True))
        return disk.volumes[ROOT_VOLUME].changes


def _failure(step: Instruction, result: Result) -> BuildError:
    ending = _ENDINGS.get(result.reason, "ended as {reason}, with {code}")
    ending = ending.format(code=result.exit_code, reason=result.reason)
    heading = str(step.fault(f"`{str(step)[4:]:.200}` {ending}"))
    return BuildError("\n".join([heading, *last_words(result)]))


def last_words(result: Result) -> list[str]:
    """The end of a failed command's output, and what it was refused, as lines of a message."""
    lines: list[str] = []
    for text in (result.stdout, result.stderr):
        said = escape_controls(clean(text[-400 * SHOWN_LINES :])).rstrip().splitlines()
        lines += (f"  | {line}" for line in said[-SHOWN_LINES:])
    return [*lines, *map(_advice, result.blocked[:SHOWN_LINES])]


def _advice(blocked: Blocked) -> str:
    fix = f"See {blocked.setting}"
    if blocked.kind == "host":
        fix += f", or give --allow-host {shlex.quote(blocked.target)}"
    return one_line(f"blocked ({blocked.kind}): {blocked.target}. {fix}.")


def refuse_leaks(store: LayerStore, layers: Stack, secrets: Mapping[str, bytes]) -> None:
    """Raise UsageError if a step wrote a secret, as it was given, into one of its files."""
    sought = {value.strip(): name for name, value in secrets.items()}
    sought = {value: name for value, name in sought.items() if len(value) >= SHORTEST_SECRET}
    overlap = max(map(len, sought), default=0)
    for entry, file in (each for layer in layers if sought for each in store.read(layer)):
        window = b""
        while file and (data := file.read(_SEARCHED_AT_ONCE)):
            window = window[-overlap:] + data
            for name in (name for value, name in sought.items() if value in window):
                raise UsageError(
                    f"it left the secret {name!r:.80} in /{entry.path:.200}, so the step is not "
                    "kept; remove that file in the same RUN"
                )
