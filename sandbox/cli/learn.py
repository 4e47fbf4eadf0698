"""`fumehood policy learn`."""

import shlex
import warnings
from collections.abc import Callable
from dataclasses import asdict
from typing import Any

import click

from fumehood.base.settings.config import SandboxConfig, settings_of
from fumehood.cli import prompt
from fumehood.cli.foreground import PASSED_ON, handling, leave
from fumehood.cli.options import SandboxOptions, json_option, sandbox_options, user_option
from fumehood.cli.printing import FAILED, print_json, print_text, say
from fumehood.cli.script import chosen_command, script_option
from fumehood.learning import policy_text
from fumehood.learning.grants import Grant
from fumehood.learning.learner import MAX_RUNS, Findings, Learner
from fumehood.learning.origin import origin_of
from fumehood.learning.output_file import OutputFile
from fumehood.learning.trials import Trial, Trials
from fumehood.learning.withholding import holds_secret
from fumehood.policies.audit.secrets import is_secret
from fumehood.policies.errors import EnforcementWarning, FumehoodError, UsageError
from fumehood.policies.escaping import one_line, printable

NOT_LEARNT = 1

_QUESTIONS = {
    "network.allow": "Let it connect to {}?",
    "filesystem.read": "Let it read {}?",
    "filesystem.write": "Let it write {}? While learning, it gets a copy.",
}
_LIMIT_OPTIONS = {"timeout": "--timeout", "out_of_memory": "--memory"}


@click.command(context_settings={"allow_interspersed_args": False})
@sandbox_options
@script_option
@user_option
@click.option("-o", "--output", metavar="FILE", required=True, help="Write the policy here.")
@click.option("-y", "--yes", is_flag=True, help="Grant without asking. Only for code you trust.")
@click.option("--force", is_flag=True, help="Replace FILE if it exists.")
@click.option(
    "--max-runs",
    type=click.IntRange(1, 10_000),
    default=MAX_RUNS,
    metavar="N",
    help=f"The most runs before the proof. Default: {MAX_RUNS}.",
)
@json_option
@click.argument("argv", nargs=-1, type=click.UNPROCESSED, metavar="[--] CMD [ARG]...")
def learn(
    options: SandboxOptions,
    script: str | None,
    user: str | None,
    output: str,
    yes: bool,
    force: bool,
    max_runs: int,
    as_json: bool,
    argv: tuple[str, ...],
) -> int:
    """Write the smallest policy under which a command passes.

    The command runs several times, and none of its writes reach the host. Credentials, private
    addresses and whole homes are never granted, only listed. Exits with 1 if it does not pass.
    """
    command = chosen_command(script, argv)
    if not (yes or prompt.has_terminal()):
        raise UsageError(
            "learning asks before each grant, and there is no terminal to ask on. Run it on one, "
            "or give --yes if you trust the command."
        )
    file = OutputFile(output)
    config, policy = options.resolve(fresh_per_command=False, track_changes=False)
    _refuse_unusable(options, config)
    named: dict[str, Any] = {"policy": options.policy} if options.policy else {}
    origin = origin_of(SandboxConfig(**named).policy, policy, file.path)
    if file.exists and not force and (yes or not _may_replace(output)):
        raise UsageError(f"{output} exists. Give --force to replace it, or name another file.")
    settings = settings_of(config)
    learner = Learner(
        settings,
        Trials(settings, command, user),
        origin,
        heading=_heading(options, command, user),
        approve=(lambda *_: True) if yes else _ask,
        report=say,
        fixed_limits=[name for name in ("memory", "timeout") if getattr(options, name)],
        max_runs=max_runs,
    )
    warnings.simplefilter("once", EnforcementWarning)
    code, found = _learn_and_write(learner, file), learner.findings
    if as_json:
        digest = policy_text.loaded(learner.text(), origin).digest
        written = {"file": None if code else file.path, "digest": digest, "toml": learner.text()}
        print_json({"ok": not code, **written, **_as_json(found)})
    else:
        _tell(learner, output)
    return code


def _learn_and_write(learner: Learner, file: OutputFile) -> int:
    found = learner.findings
    try:
        with handling(PASSED_ON, leave):
            learner.learn()
    except SystemExit as interrupted:
        found.last = None
        return int(interrupted.code or FAILED)
    except FumehoodError as error:
        if not found.last:  # there is nothing to lose yet
            raise
        found.failure, found.last = str(error), None
        return FAILED
    if found.failure:
        return NOT_LEARNT
    try:
        file.write(learner.text())
    except OSError as error:
        found.failure = f"the policy is proven, but cannot be put in {file.name}: {error.strerror}"
        return FAILED
    return 0


def _refuse_unusable(options: SandboxOptions, config: SandboxConfig) -> None:
    if config.expect_policy:
        raise UsageError(
            "the policy is pinned, and learning would run under others. Leave out "
            "--expect-policy, also from FUMEHOOD_EXPECT_POLICY and the config file."
        )
    if options.forward:
        raise UsageError("--forward is no part of a policy; give it to `fumehood run` afterwards")
    for name, _, value in (entry.partition("=") for entry in options.env):
        if value and is_secret(name, value):
            raise UsageError(
                f"-e {name}=... looks like a secret, and would be written into the policy. "
                f"Export the variable, and give -e {name} alone."
            )


def _heading(options: SandboxOptions, command: str | list[str], user: str | None) -> list[str]:
    words = ["-c", command] if isinstance(command, str) else ["--", *command]
    if holds_secret("\n".join(" ".join(words).split())):
        words = ["--", "COMMAND"]
    beside = {"--image": options.image, "--snapshot": options.snapshot, "--user": user}
    flags = [word for flag, value in beside.items() if value for word in (flag, value)]
    flags += ["--no-workspace"] * options.no_workspace
    return [
        "Written by `fumehood policy learn`, for:",
        f"  fumehood run --policy FILE {shlex.join([*flags, *words])}",
    ]


def _may_replace(output: str) -> bool:
    return prompt.choose(f"Replace {output}?", {"yes": "to replace it"}) == "yes"


def _ask(grant: Grant, is_wanted: Callable[[], bool]) -> bool | None:
    question = _QUESTIONS[grant.setting].format(grant.value)
    answer = prompt.choose(question, {"yes": "to grant it"}, is_wanted=is_wanted)
    return None if answer is None else answer == "yes"


def _tell(learner: Learner, output: str) -> None:
    found = learner.findings
    if found.failure and found.last and not found.last.passed:
        _explain(found.last)
    for grant in found.declined:
        say(f"declined: {grant}")
    for grant in found.withheld:
        say(f"for you to decide: {grant}: {printable(grant.why)}. {_how_to_grant(grant)}")
    for note in found.notes:
        say(f"note: {note}")
    if found.failure:
        say(f"{output} was not written: {found.failure.removesuffix('.')}. Learnt so far:")
        print_text(learner.text().rstrip())
        return
    for grant in found.grants:
        say(f"learnt: {grant}")
    if found.limits:
        say(f"learnt: limits {', '.join(f'{each.name} {each.written}' for each in found.limits)}")
    if found.untried:
        say(f"{len(found.untried)} of the entries may be needless. To find out, raise --max-runs.")
    passes = "passes under it" + ", without what is left for you to decide" * bool(found.withheld)
    say(f"wrote {output} after {found.runs} runs. The command {passes}.")


def _explain(trial: Trial) -> None:
    for name, text in (("stdout", trial.stdout), ("stderr", trial.stderr)):
        for line in text.split("\n") if text else ():
            say(f"{name}| {line}")
    for blocked in trial.blocked:
        say(one_line(f"blocked ({blocked.kind}): {blocked.target}. See {blocked.setting}."))
    for obstacle in trial.obstacles:
        say(one_line(obstacle))
    if option := _LIMIT_OPTIONS.get(trial.reason):
        say(f"learning raises no limit by itself. Allow more with {option}.")


def _how_to_grant(grant: Grant) -> str:
    if grant.setting == "network.allow":
        return f"To grant it, add --allow-host {shlex.quote(grant.value)}"
    return "To grant it, list it in a policy file, and give that as --policy."


def _as_json(found: Findings) -> dict[str, Any]:
    last = found.last if found.failure else None
    return {
        "error": found.failure,
        "runs": found.runs,
        "minimal": not (found.failure or found.untried),
        "learnt": list(map(asdict, found.grants)),
        "limits": [
            {"setting": f"limits.{each.name}", "value": each.written, "why": each.why}
            for each in found.limits
        ],
        "withheld": list(map(asdict, found.withheld)),
        "declined": list(map(asdict, found.declined)),
        "notes": found.notes,
        "failed_run": last
        and {
            **{key: getattr(last, key) for key in ("reason", "exit_code", "stdout", "stderr")},
            "blocked": list(map(asdict, last.blocked)),
            "obstacles": last.obstacles,
        },
    }
