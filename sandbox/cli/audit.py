"""`fumehood policy audit`."""

import datetime
from dataclasses import replace
from functools import partial

import click

from fumehood.base.settings.config import SandboxConfig
from fumehood.cli.audit_report import print_report
from fumehood.cli.options import SandboxOptions, json_option, sandbox_options
from fumehood.cli.printing import say
from fumehood.policies.audit.accepting import AcceptFile
from fumehood.policies.audit.files import STDIN
from fumehood.policies.audit.rules import SEVERITIES, STANDARDS
from fumehood.policies.audit.run import GIT, Audit, is_folder, is_no_file
from fumehood.policies.errors import PolicyError, UsageError
from fumehood.policies.model import Policy
from fumehood.policies.pinning import explain_preset_change
from fumehood.policies.presets import PRESETS

CLEAN, FOUND, UNREADABLE = 0, 1, 2
NEVER = "never"


@click.command()
@click.argument("files", metavar="[FILE|FOLDER]...", nargs=-1)
@click.option(
    "--standard",
    "standards",
    type=click.Choice(STANDARDS),
    multiple=True,
    help="Apply only its rules. Repeatable. Default: all.",
)
@click.option(
    "--fail-on",
    type=click.Choice([*SEVERITIES, NEVER]),
    default="low",
    help="The least severity that exits with 1. Default: low.",
)
@click.option(
    "--against",
    metavar="OLD",
    help="Report only what is looser than in OLD: git:REVISION, a file or a preset.",
)
@click.option("--accept", metavar="FILE", help="Pass the findings that this file accepts.")
@click.option("--write-accept", metavar="FILE", help="Add each finding to this accept file.")
@click.option("--reason", metavar="TEXT", help="The reason that --write-accept records.")
@click.option(
    "--expires",
    type=click.DateTime(["%Y-%m-%d"]),
    metavar="YYYY-MM-DD",
    help="The last day on which what --write-accept adds is accepted.",
)
@click.option(
    "--exclude",
    "excluded",
    metavar="PATTERN",
    multiple=True,
    help="Leave this out of a folder, written as in .gitignore. Repeatable.",
)
@click.option("--all", "each", is_flag=True, help="List every finding, and group none.")
@click.option("--format", "form", type=click.Choice(["table", "json", "sarif"]), help="The output.")
@json_option
@sandbox_options
def audit(
    options: SandboxOptions,
    *,
    files: tuple[str, ...],
    standards: tuple[str, ...],
    fail_on: str,
    against: str | None,
    accept: str | None,
    write_accept: str | None,
    reason: str | None,
    expires: datetime.datetime | None,
    excluded: tuple[str, ...],
    each: bool,
    form: str | None,
    as_json: bool,
) -> int:
    """Find what policies, containers and agents' sandboxes leave open.

    FILE is a policy or preset, a Compose file, Kubernetes objects, a devcontainer.json, settings
    of Claude Code, sandbox-runtime or Codex, a script with `docker run`, a seccomp profile, an OCI
    config.json, `docker inspect` output, or - for stdin. A FOLDER is searched for all of these.
    With neither, the effective policy is audited.

    Exits with 0 if clean, 1 on findings, and 2 if a file cannot be read.
    """
    names = _names(files, options)
    if as_json and form not in (None, "json"):
        raise UsageError(f"--json and --format {form} contradict each other; give one")
    if against is not None:
        _check_against(against, names, standards)
    today = datetime.datetime.now(datetime.UTC).date()
    last_day = expires.date() if expires else None
    _check_accepting(write_accept, reason, last_day, today)
    standards = () if against is not None else standards or STANDARDS

    result = Audit(excluded)
    result.read(names, partial(_effective, options))
    if options.any_given and not result.errors and not any(s.digest for s in result.sources):
        raise UsageError("options that describe a sandbox need a fumehood policy among the files")
    if against is None:
        result.judge(standards)
    else:
        result.compare(against)
    try:
        if accept is not None and accept != write_accept:
            result.accept(AcceptFile(accept), today)
        if write_accept is not None:
            reason = reason or f"Known on {today}, and not yet reviewed."
            count = AcceptFile(write_accept, may_be_new=True).add(result.findings, reason, last_day)
            say(f"added {count} to the accepted findings in {write_accept}")
            result.accept(AcceptFile(write_accept), today)
    except PolicyError as error:
        result.fail(error)

    failed = fail_on != NEVER and any(finding.reaches(fail_on) for finding in result.findings)
    code = UNREADABLE if result.errors else FOUND if failed else CLEAN
    print_report(result, "json" if as_json else form, standards, ok=code == CLEAN, each=each)
    for problem in result.errors:
        say(problem)
    return code


def _names(files: tuple[str, ...], options: SandboxOptions) -> list[str]:
    names = [*files, *([] if options.policy is None else [options.policy])]
    return list(dict.fromkeys(names)) or [str(SandboxConfig().policy)]


def _check_against(against: str, names: list[str], standards: tuple[str, ...]) -> None:
    if standards:
        raise UsageError("--against reports whatever is looser, so it takes no --standard")
    if not against.startswith(GIT):
        if len(names) > 1 or is_folder(names[0]):
            commit = GIT + (against if against and is_no_file(against) else "main")
            raise UsageError(f"--against OLD compares one FILE. For more, give --against {commit}")
    elif against == GIT:
        raise UsageError("--against git: needs a revision, as in git:main or git:HEAD")
    elif any(name in (*PRESETS, STDIN) for name in names):
        raise UsageError("--against git:REVISION needs files or folders of the repository")


def _check_accepting(
    file: str | None, reason: str | None, last_day: datetime.date | None, today: datetime.date
) -> None:
    if file is None and (reason is not None or last_day):
        raise UsageError("--reason and --expires go with --write-accept FILE")
    if file in ("", STDIN):
        raise UsageError("--write-accept needs the name of a file")
    if reason is not None and not reason.strip():
        raise UsageError("--reason is empty; say why the findings are accepted")
    if last_day and last_day < today:
        raise UsageError(f"--expires {last_day} has passed; give a later day")


def _effective(options: SandboxOptions, policy: Policy) -> Policy:
    alone = replace(options, policy=None, workspace=None, no_workspace=True)
    config, effective = alone.resolve(policy=policy)
    if (pinned := config.expect_policy) and pinned != effective.digest:
        name = policy.files[-1] if policy.files else "the policy"
        advice = explain_preset_change(pinned, effective) or "See what changed with --against"
        raise PolicyError(f"{name} has the digest {effective.digest}, not {pinned}. {advice}")
    return effective
