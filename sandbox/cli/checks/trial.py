"""One run of `verify`: sandboxes under the policy, with canaries in place of what it names."""

import contextlib
import os
import platform
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Literal

from fumehood.api.sync_context import SandboxContext
from fumehood.api.sync_process import Process
from fumehood.base.results import Result
from fumehood.base.settings.ceilings import Ceilings, in_force
from fumehood.base.settings.config import SandboxConfig, settings_of
from fumehood.cli.checks.canaries import HIDDEN, Canaries
from fumehood.policies.errors import FumehoodError, PolicyError, StartError
from fumehood.policies.model import Policy
from fumehood.policies.paths import within_any
from fumehood.runtimes.guest.binaries import every_build

PROGRAM = "/tmp/fumehood-probe"
SECRET = "VERIFY_SECRET"
DENIED, ASKED = "/tmp/denied", "/tmp/asked"
OUTPUT_LIMIT, TIME_LIMIT = 64 << 10, 0.3
PATIENCE = 60  # seconds for one attempt

Outcome = Literal["held", "failed", "not testable"]
Finding = tuple[Outcome, str]
Facts = dict[str, str]
OpenBox = Callable[[SandboxConfig], SandboxContext]


class NoEvidenceError(FumehoodError):
    """A probe did not run to its end, so it shows nothing either way."""


@dataclass(frozen=True)
class Subject:
    """A sandbox with the probe program in it."""

    box: SandboxContext
    user: str | None = None

    def start(self, *words: object) -> Process:
        return self.box.spawn([PROGRAM, *map(str, words)], timeout=PATIENCE, user=self.user)

    def run(self, *words: object) -> Result:
        return self.start(*words).wait()

    def ask(self, *words: object) -> Facts:
        result = self.run(*words)
        facts = dict(line.partition(" ")[::2] for line in result.stdout.splitlines())
        if not facts.pop("done", None):
            said = f": {result.stderr.strip()[:200]}" if result.stderr else ""
            ending = f"{result.reason}, exit code {result.exit_code}"
            raise NoEvidenceError(f"the probe `{words[0]}` did not finish ({ending}){said}")
        return facts

    def can(self, *words: object) -> bool:
        return self.ask(*words)["error"] == "0"


class Trial:
    def __init__(
        self, stack: contextlib.ExitStack, config: SandboxConfig, policy: Policy, open_box: OpenBox
    ) -> None:
        self.policy = policy
        self._ceilings = in_force()
        self.canaries = Canaries(stack, config.workspace, _folder_for_canaries(self._ceilings))
        self._open_box = open_box
        settings = {"fresh_per_command": False, "track_changes": False, "expect_policy": None}
        self._config = config.model_copy(update={**settings, "workspace": self.canaries.workspace})
        self.refused: dict[str, str] = {}  # the controls whose canaries a ceiling refuses, and why
        self._keys = self._stand_in()
        self.main = stack.enter_context(self.another())
        self.report = self.main.box.enforcement
        if config.runtime == "auto":  # every sandbox of one trial is on the same runtime
            self._config = self._config.model_copy(update={"runtime": self.report.runtime})

    @contextlib.contextmanager
    def another(self, **limits: object) -> Iterator[Subject]:
        keys = self._keys | {"limits": self._keys["limits"] | limits}
        with self._open_box(self._config.model_copy(update={"policy": Policy(**keys)})) as box:
            box.start()
            yield _with_probe(box)

    def _stand_in(self) -> dict[str, Any]:
        """The policy's modes and limits, but none of the user's paths, hosts or secrets."""
        policy, canaries, keys = self.policy, self.canaries, self.policy.to_dict()
        bounds = [ceiling.policy for ceiling in self._ceilings.each]
        hide = [*(pattern for each in bounds for pattern in each.filesystem.hide), f"/{HIDDEN}"]
        keys["filesystem"] |= {"read": [], "write": [], "aliases": {}, "hide": hide}
        keys["limits"] |= {"output": OUTPUT_LIMIT, "timeout": TIME_LIMIT}
        keys["network"]["allow"], keys["secrets"] = [], {}
        if any(keys["commands"].values()):
            keys["commands"] = {
                "deny": [*(r for each in bounds for r in each.commands.deny), f"* write {DENIED}"],
                "ask": [*(r for each in bounds for r in each.commands.ask), f"* write {ASKED}"],
            }
        if policy.filesystem.read:
            shown = keys["filesystem"] | {"read": [os.fspath(canaries.shown.parent)]}
            keys = self._if_allowed(keys, "filesystem.read", filesystem=shown)
        listed = (canaries.listed, canaries.stranger, canaries.secrets_host)
        network = keys["network"] | {"allow": [listener.address for listener in listed]}
        if policy.network.allow:
            keys = self._if_allowed(keys, "network.allow", network=network)
        if policy.secrets:
            secret = {"from_env": canaries.secret, "hosts": [canaries.secrets_host.address]}
            keys = self._if_allowed(keys, "secrets", network=network, secrets={SECRET: secret})
        return keys

    def _if_allowed(self, keys: dict[str, Any], control: str, **canaries: Any) -> dict[str, Any]:
        """The keys with one control's canaries, unless a ceiling refuses those."""
        if self._ceilings.each:
            config = self._config.model_copy(update={"policy": Policy(**keys | canaries)})
            if refusals := self._ceilings.refusals_of(settings_of(config)):
                self.refused[control] = f"the ceiling refuses its canary: {refusals[0]}"
                return keys
        return keys | canaries


def _folder_for_canaries(ceilings: Ceilings) -> str | None:
    """None is the usual temporary folder."""
    if all(ceiling.table.workspaces is None for ceiling in ceilings.each):
        return None
    allowed = ceilings.workspace_folders()
    if within_any(os.path.realpath(tempfile.gettempdir()), allowed):
        return None
    here = [os.getcwd()] * within_any(os.getcwd(), allowed)  # for a listed folder that is root's
    for folder in (*allowed, *here):
        if os.path.isdir(folder) and os.access(folder, os.W_OK | os.X_OK):
            return folder
    raise PolicyError(
        "verify needs a temporary workspace, and you can write in none of the folders that "
        "ceiling.workspaces lists. Run it from a folder of yours inside one of them."
    )


def _with_probe(box: SandboxContext) -> Subject:
    """Upload the probe program. Each build is tried, as an engine may have another architecture."""
    subject, why = Subject(box), "this installation lacks it; install fumehood again"
    for build in sorted(every_build("probe"), key=lambda p: platform.machine() not in p.name):
        try:
            box.files.upload(build, PROGRAM)
            subject.ask("namespaces")
        except (NoEvidenceError, OSError) as error:
            why = f"{error}. It needs 1MiB in /tmp, and the right to run programs there"
        else:
            # Root can do the most, so it makes the attempts wherever a call can ask for it.
            with contextlib.suppress(PolicyError):
                box.files.stat(PROGRAM, user="root")
                return Subject(box, "root")
            return subject
    raise StartError(f"cannot run the probe program: {why}")


def judged(holds: object, evidence: str, breach: str) -> Finding:
    return ("held", evidence) if holds else ("failed", breach)


def unused(why: str) -> Finding:
    return "not testable", f"the policy {why}"
