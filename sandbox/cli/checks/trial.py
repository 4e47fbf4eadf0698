"""One run of `verify`: sandboxes under the policy, with canaries in place of what it names."""

import contextlib
import os
import platform
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Literal

from fumehood.api.sync_context import SandboxContext
from fumehood.api.sync_process import Process
from fumehood.base.results import Result
from fumehood.base.settings.config import SandboxConfig
from fumehood.cli.checks.canaries import HIDDEN, Canaries
from fumehood.policies.errors import FumehoodError, PolicyError, StartError
from fumehood.policies.model import Policy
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
        self.canaries = Canaries(stack, config.workspace)
        self._open_box = open_box
        settings = {"fresh_per_command": False, "track_changes": False, "expect_policy": None}
        self._config = config.model_copy(update={**settings, "workspace": self.canaries.workspace})
        self.main = stack.enter_context(self.another())
        self.report = self.main.box.enforcement
        if config.runtime == "auto":  # every sandbox of one trial is on the same runtime
            self._config = self._config.model_copy(update={"runtime": self.report.runtime})

    @contextlib.contextmanager
    def another(self, **limits: object) -> Iterator[Subject]:
        keys = self._stand_in()
        keys["limits"] |= limits
        with self._open_box(self._config.model_copy(update={"policy": Policy(**keys)})) as box:
            box.start()
            yield _with_probe(box)

    def _stand_in(self) -> dict[str, Any]:
        """The policy's modes and limits, but none of the user's paths, hosts or secrets."""
        policy, canaries, keys = self.policy, self.canaries, self.policy.to_dict()
        shown = [os.fspath(canaries.shown.parent)] if policy.filesystem.read else []
        keys["filesystem"] |= {"read": shown, "write": [], "hide": [f"/{HIDDEN}"]}
        keys["limits"] |= {"output": OUTPUT_LIMIT, "timeout": TIME_LIMIT}
        if policy.network.allow or policy.secrets:
            listed = (canaries.listed, canaries.stranger, canaries.secrets_host)
            keys["network"]["allow"] = [listener.address for listener in listed]
        secret = {"from_env": canaries.secret, "hosts": [canaries.secrets_host.address]}
        keys["secrets"] = {SECRET: secret} if policy.secrets else {}
        if any(keys["commands"].values()):
            keys["commands"] = {"deny": [f"* write {DENIED}"], "ask": [f"* write {ASKED}"]}
        return keys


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
