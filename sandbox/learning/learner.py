"""The steps of learning: grant until the command passes, drop what is needless, and prove it."""

import contextlib
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from fumehood.api.approval import AskTarget
from fumehood.base.settings import ceilings
from fumehood.base.settings.resolved import Settings
from fumehood.learning import policy_text
from fumehood.learning.grants import Grant, with_grants
from fumehood.learning.limits import Limit, Used, limits_for
from fumehood.learning.minimise import Minimiser
from fumehood.learning.origin import Origin
from fumehood.learning.paths import PathChooser
from fumehood.learning.trials import Trial, Trials
from fumehood.learning.withholding import why_host_is_withheld
from fumehood.policies.escaping import short_list
from fumehood.policies.hosts import Destination
from fumehood.policies.resolved import ResolvedPolicy
from fumehood.runtimes.host import presence

MAX_RUNS = 40  # the default, for granting and taking out together. The proof takes up to 3 more.
MAX_GRANTS = 256
MAX_LISTED = 64  # of the withheld entries

_WIDER_HEADROOM = 4
_REMOVAL_ORDER = ("filesystem.write", "filesystem.read", "network.allow")
_MENDABLE = ("exited", "signaled")  # other endings come from a limit or a rule, not a missed path
_VARIES = "the command passed and then failed under the same entries, so it varies from run to run"

Approve = Callable[[Grant, Callable[[], bool]], bool | None]
"""Gets a grant, and a test of whether an answer is still wanted. None is no answer."""


@dataclass
class Findings:
    """All that is known so far. It is kept up to date, so an interruption loses none of it.

    Attributes:
        grants: The learnt entries.
        limits: The learnt limits.
        withheld: What the command tried, and only a person may grant.
        declined: What the person said no to.
        untried: The grants that are not shown to be needed, because the runs were used up.
        notes: What else a person should know.
        runs: How often the command was run.
        failure: Why there is no proven policy, if there is none.
        last: The latest run.
    """

    grants: list[Grant] = field(default_factory=list)
    limits: list[Limit] = field(default_factory=list)
    withheld: list[Grant] = field(default_factory=list)
    declined: list[Grant] = field(default_factory=list)
    untried: list[Grant] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    runs: int = 0
    failure: str | None = "learning was interrupted"
    last: Trial | None = None


class Learner:
    """Learns one command's policy.

    Args:
        settings: Those of every run. Their policy is the origin's given one.
        trials: Runs the command.
        origin: What the file starts from.
        heading: The lines of comment at the top of the file.
        approve: Asks about a grant.
        report: Gets a line of progress.
        fixed_limits: The names of the limits that a person has set.
        max_runs: The most runs before the proof.
    """

    def __init__(
        self,
        settings: Settings,
        trials: Trials,
        origin: Origin,
        *,
        heading: Sequence[str],
        approve: Approve,
        report: Callable[[str], None],
        fixed_limits: Collection[str] = (),
        max_runs: int = MAX_RUNS,
    ) -> None:
        # The runs write only to copies, so their own starts would not see all that is too loose.
        ceilings.in_force().require_within(settings)
        self.findings, self._settings = Findings(), settings
        self._trials, self._origin, self._heading = trials, origin, heading
        self._approve, self._report = approve, report
        self._fixed_limits, self._max_runs = fixed_limits, max_runs
        workspace = str(settings.workspace) if settings.workspace else None
        self._paths = PathChooser(workspace, str(settings.state_dir))
        self._settled: set[Grant] = set()
        self._failures: dict[frozenset[Grant], str] = {}  # how the command ended under each set

    def learn(self) -> None:
        """Fill in `findings`."""
        if (used := self._grant_until_it_passes()) and self._prove(self._minimise(used)):
            self.findings.failure = None

    def text(self) -> str:
        """The policy as it stands, as a file."""
        found = self.findings
        footing = [f"  {grant}: {grant.why}" for grant in found.withheld]
        if footing:
            footing.insert(0, "The command also tried these, which only a person may grant:")
        grants = sorted(found.grants, key=lambda grant: grant.value)
        return policy_text.render(self._origin, grants, found.limits, self._heading, footing)

    def _run(self, what: str, policy: ResolvedPolicy, **how: Any) -> Trial:
        self.findings.runs += 1
        self._report(f"run {self.findings.runs}: {what}")
        trial = self.findings.last = self._trials.run(policy, **how)
        self._report(f"  it {trial.ending} after {trial.used.timeout:.1f} s")
        return trial

    def _policy(self, grants: Sequence[Grant]) -> ResolvedPolicy:
        return with_grants(self._origin.given, grants)

    def _grant_until_it_passes(self) -> Used | None:
        """Return what a passing run used. Recording is slow, so it starts only after a failure."""
        found, records, passed_with = self.findings, False, None
        while found.runs < self._max_runs:
            what = "recording the paths that it misses" if records else "watching its connections"
            trial = self._run(
                what, self._policy(found.grants), on_host=self._on_host, records=records
            )
            tried = frozenset(found.grants)
            self._consider_refused_hosts(trial)
            if trial.passed and not records:
                return trial.used
            if trial.passed:  # once more, to measure it at its usual speed
                records, passed_with = False, tried
                continue
            if trial.reason in _MENDABLE:
                self._failures[tried] = trial.ending
                self._consider_paths(trial)
            if frozenset(found.grants) == tried:
                if records or trial.reason not in _MENDABLE:
                    found.failure = f"the command {trial.ending}, and nothing is left to grant"
                    return None
                if tried == passed_with:
                    found.failure = _VARIES
                    return None
                records = True
        found.failure = (
            f"the command has not passed in {found.runs} runs; allow more with --max-runs"
        )
        return None

    def _on_host(self, target: AskTarget) -> bool:
        return self._consider_host(Destination.parse(target), lambda: target.is_open)

    def _consider_host(
        self, destination: Destination, is_wanted: Callable[[], bool] = lambda: True
    ) -> bool:
        grant = Grant("network.allow", str(destination), "it connected to this host")
        if why := why_host_is_withheld(destination):
            self._withhold(replace(grant, why=why))
            return False
        return self._consider(grant, is_wanted)

    def _consider_refused_hosts(self, trial: Trial) -> None:
        """Addresses are not asked about while the command runs, and a question may have lapsed."""
        for blocked in trial.blocked:
            with contextlib.suppress(ValueError):  # a lookup, or a summary of many
                if blocked.kind == "host":
                    destination = Destination.parse(blocked.target)
                    if not trial.passed or why_host_is_withheld(destination):
                        self._consider_host(destination)
                elif blocked.kind == "port":
                    destination = Destination.parse(blocked.target)
                    if presence.listens_on(destination.port):
                        self._consider_host(destination)

    def _consider_paths(self, trial: Trial) -> None:
        """Offer the narrowest entries. If none is granted, offer the wider ones."""
        self._paths.note(trial.misses)
        before = set(self.findings.grants)
        while before == set(self.findings.grants) and (new := self._paths.proposals(self._settled)):
            for grant, is_withheld, replaces in new:
                if is_withheld:
                    self._withhold(grant)
                elif self._consider(grant):
                    self.findings.grants = [g for g in self.findings.grants if g not in replaces]
                    self._paths.forget(replaces)
                self._settled.add(grant)

    def _consider(self, grant: Grant, is_wanted: Callable[[], bool] = lambda: True) -> bool:
        found = self.findings
        if grant in self._settled:
            return grant in found.grants
        if len(found.grants) >= MAX_GRANTS:
            self._note(
                f"it wants over {MAX_GRANTS} entries; grant some with a wildcard or a folder"
            )
            return False
        wider = self._settings._replace(policy=self._policy([*found.grants, grant]))
        if refusals := ceilings.in_force().refusals_of(wider):
            self._withhold(replace(grant, why=f"the ceiling refuses it: {refusals[0]}"))
            return False
        if (answer := self._approve(grant, is_wanted)) is not None:
            self._settled.add(grant)
            (found.grants if answer else found.declined).append(grant)
        if answer:
            self._report(f"  trying {grant}")
        return bool(answer)

    def _withhold(self, grant: Grant) -> None:
        if grant not in self._settled:
            self._settled.add(grant)
            if len(self.findings.withheld) < MAX_LISTED:
                self.findings.withheld.append(grant)
            else:
                self._note(f"more than the {MAX_LISTED} listed entries were withheld")

    def _note(self, note: str) -> None:
        if note not in self.findings.notes:
            self.findings.notes.append(note)

    def _minimise(self, used: Used) -> Used:
        """Keep only the needed grants, and return what the command used with just those."""
        found = self.findings
        ordered = sorted(found.grants, key=lambda grant: _REMOVAL_ORDER.index(grant.setting))
        minimiser = Minimiser(ordered, list(self._failures))
        # A client may retry a refused host for minutes. The written policy would not wait either.
        timeout = next((each.amount for each in self._limits(used) if each.name == "timeout"), None)

        def passes_without(dropped: list[Grant]) -> bool:
            nonlocal used
            rest = [grant for grant in minimiser.kept if grant not in dropped]
            names = short_list([grant.value for grant in dropped], limit=3, quoted=False)
            what = f"without {names} ({len(minimiser.untried)} left to try)"
            trial = self._run(what, self._policy(rest), timeout=timeout)
            if trial.passed:
                found.grants, used = rest, trial.used
            else:
                self._failures[frozenset(rest)] = trial.ending
            return trial.passed

        minimiser.run(passes_without, self._max_runs - found.runs)
        found.untried = minimiser.untried
        found.grants = [self._explained(grant) for grant in found.grants]
        return used

    def _explained(self, grant: Grant) -> Grant:
        ending = self._failures.get(frozenset(self.findings.grants) - {grant})
        evidence = f"and {ending} without it" if ending else "but may not need it"
        return replace(grant, why=f"{grant.why}, {evidence}")

    def _limits(self, used: Used, widened: int = 1) -> list[Limit]:
        given = self._origin.given
        in_memory = given.filesystem.scratch == "memory"
        return limits_for(used, given.limits, self._fixed_limits, in_memory, widened)

    def _prove(self, used: Used) -> bool:
        """Run under the file's own text. Samples can miss a peak, so limits get two more tries."""
        found = self.findings
        attempts: list[list[Limit]] = [self._limits(used), self._limits(used, _WIDER_HEADROOM), []]
        for number, limits in enumerate(dict.fromkeys(map(tuple, attempts))):
            found.limits = list(limits)
            wider = ", with wider limits" if number else ""
            policy = policy_text.loaded(self.text(), self._origin)
            if self._run(f"proving the written policy{wider}", policy).passed:
                if number:
                    self._note(
                        "the first proof failed: its limits were tight, or the command varies"
                    )
                return True
        found.failure = _VARIES
        return False
