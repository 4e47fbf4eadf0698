"""One run of the command, in a sandbox of its own that is then thrown away."""

import contextlib
import threading
import time
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NamedTuple, cast

from fumehood.api.approval import AskTarget
from fumehood.api.recording import recorded_misses, start_recording
from fumehood.api.sync_context import SandboxContext
from fumehood.base.results import Blocked, Result
from fumehood.base.settings import ceilings
from fumehood.base.settings.resolved import Settings
from fumehood.base.text import clean
from fumehood.learning.copies import without_host_writes
from fumehood.learning.limits import Used
from fumehood.learning.paths import Miss
from fumehood.learning.usage import UsageSampler
from fumehood.policies.containment.network import HostSet
from fumehood.policies.errors import UsageError
from fumehood.policies.hosts import HostRule
from fumehood.policies.resolved import ResolvedPolicy, plain_copy

if TYPE_CHECKING:
    from fumehood.base.settings.config import SandboxConfig

MAX_OUTPUT_LINES, MAX_OUTPUT_CHARACTERS = 20, 4000  # of each stream, kept to explain a failure

_EVERY_NAME = "*:*"
_ENDINGS = {
    "timeout": "timed out",
    "out_of_memory": "ran out of memory",
    "out_of_disk": "wrote more than there is room for",
    "denied": "was denied by the policy's command rules",
    "sandbox_lost": "lost its sandbox",
}


class Trial(NamedTuple):
    """What one run showed. The command chose much of its text."""

    passed: bool
    reason: str
    exit_code: int | None
    used: Used
    blocked: Sequence[Blocked] = ()
    stdout: str = ""  # its end, without escape codes
    stderr: str = ""
    misses: Sequence[Miss] = ()
    obstacles: Sequence[str] = ()  # what recording showed, and no entry can mend

    @property
    def ending(self) -> str:
        """The words that follow "it"."""
        return (
            "passed" if self.passed else _ENDINGS.get(self.reason, f"exited with {self.exit_code}")
        )


class _Questions:
    """Passes on one question about a host at a time. A command rule's question gets a no."""

    def __init__(self, on_host: Callable[[AskTarget], bool] | None) -> None:
        self.seconds = 0.0  # that the command has waited for answers
        self._on_host = on_host
        self._turn = threading.Lock()
        self._current: AskTarget | None = None

    def on_ask(self, _command: object, target: AskTarget) -> bool:
        with self._turn:
            if not self._on_host or target.kind != "host":
                return False
            self._current, began = target, time.monotonic()
            try:
                return self._on_host(target)
            finally:
                self.seconds += time.monotonic() - began

    def close(self) -> None:
        """Withdraw an open question, and wait until its prompt has left the terminal."""
        self._on_host = None
        while True:
            if self._current:
                self._current.is_open = False
            if self._turn.acquire(timeout=0.1):
                return self._turn.release()


class Trials:
    """Runs one command under one policy after another."""

    def __init__(self, settings: Settings, command: str | list[str], user: str | None) -> None:
        self._settings, self._command, self._user = settings, command, user

    def run(
        self,
        policy: ResolvedPolicy,
        *,
        on_host: Callable[[AskTarget], bool] | None = None,
        records: bool = False,
        timeout: float | None = None,
    ) -> Trial:
        """`on_host` decides on each unlisted `NAME:PORT`. `records` finds the missed paths."""
        if on_host and policy.network.mode != "open":
            network = policy.network._replace(mode="allowlist", ask=_names_to_ask_about())
            policy = plain_copy(policy, network=network)
        questions = _Questions(on_host)
        with (
            without_host_writes(self._settings._replace(policy=policy)) as settings,
            # A context takes plain settings too, though its public signature does not say so.
            SandboxContext(cast("SandboxConfig", settings), on_ask=questions.on_ask) as box,
        ):
            box.start()
            obstacles = _start_recording(box) if records else []
            with UsageSampler(box) as sampler, contextlib.closing(questions):
                result = box.run_command(self._command, timeout=timeout, user=self._user)
            used = sampler.used_by(result)._replace(
                timeout=max(0.0, result.duration - questions.seconds)
            )
            trial = _trial_of(result, used)._replace(obstacles=obstacles)
            if records and not (obstacles or result.ok or result.reason == "sandbox_lost"):
                return _with_misses(trial, box)
            return trial


def _names_to_ask_about() -> tuple[str, ...]:
    """Every name, or under a ceiling those that a learnt policy could allow."""
    bound = ceilings.in_force().each
    sets = [HostSet(c.policy.network.allow) for c in bound if c.policy.network.mode != "open"]
    entries = dict.fromkeys((_EVERY_NAME, *(e for c in bound for e in c.policy.network.allow)))
    names = (entry for entry in entries if isinstance(HostRule.parse(entry).hosts, str))
    return tuple(name for name in names if all(hosts.covers(name) for hosts in sets))


def _trial_of(result: Result, used: Used) -> Trial:
    tails = ("", "") if result.ok else (_tail(result.stdout), _tail(result.stderr))
    return Trial(result.ok, result.reason, result.exit_code, used, result.blocked, *tails)


def _tail(output: str) -> str:
    lines = clean(output[-MAX_OUTPUT_CHARACTERS:]).rstrip().split("\n")
    return "\n".join(lines[-MAX_OUTPUT_LINES:])


def _start_recording(box: SandboxContext) -> list[str]:
    try:
        start_recording(box)
    except UsageError as error:
        return [f"host paths cannot be learnt here: {error}"]
    return []


def _with_misses(trial: Trial, box: SandboxContext) -> Trial:
    recorded = recorded_misses(box)
    misses, obstacles = [], []
    for each in recorded.paths:
        if each.setting in ("filesystem.read", "filesystem.write"):
            writes = each.setting == "filesystem.write"
            misses.append(Miss(each.host_path, writes, via_home=each.path.startswith("~")))
        else:
            obstacles.append(f"{each.setting} kept it from {each.path} ({each.access})")
    obstacles += (f"no policy allows the system call {name}" for name in recorded.syscalls)
    if not recorded.is_complete:
        obstacles.append("it missed more paths than a recording holds")
    return trial._replace(misses=misses, obstacles=obstacles)
