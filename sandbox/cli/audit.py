"""`fumehood policy audit`."""

from collections import Counter
from dataclasses import dataclass, field, replace
from importlib.metadata import version
from typing import Any

import click

from fumehood.base.settings.config import SandboxConfig
from fumehood.cli.options import SandboxOptions, json_option, sandbox_options
from fumehood.cli.printing import print_json, print_table, print_text, say
from fumehood.policies.audit import sources
from fumehood.policies.audit.findings import Finding, judge, ranked
from fumehood.policies.audit.loosening import loosened
from fumehood.policies.audit.model import Source
from fumehood.policies.audit.rules import SEVERITIES, STANDARDS
from fumehood.policies.audit.sarif import to_sarif
from fumehood.policies.errors import PolicyError, UsageError
from fumehood.policies.escaping import printable
from fumehood.policies.model import Policy
from fumehood.policies.pinning import explain_preset_change

CLEAN, FOUND, UNREADABLE = 0, 1, 2
JSON_VERSION = 1
NEVER = "never"


@dataclass
class _Audit:
    sources: list[Source] = field(default_factory=list)
    old: Source | None = None
    findings: list[Finding] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)

    def read(self, name: str, options: SandboxOptions | None = None) -> Source | None:
        def effective(policy: Policy) -> Policy:
            if options is None:
                return policy
            alone = replace(options, policy=None, workspace=None, no_workspace=True)
            config, policy = alone.resolve(policy=policy)
            if (pinned := config.expect_policy) and pinned != policy.digest:
                advice = explain_preset_change(pinned, policy) or "See what changed with --against"
                raise PolicyError(f"{name} has the digest {policy.digest}, not {pinned}. {advice}")
            return policy

        try:
            return sources.read(name, effective)
        except PolicyError as error:
            self.errors.append(printable(str(error).replace("\n", " ")))
            return None

    def judge(self, standards: tuple[str, ...]) -> None:
        subjects = [subject for source in self.sources for subject in source.subjects]
        if not subjects and not self.errors:
            self.errors.append("nothing here describes a container. Give the workloads too")
        try:
            if self.old and self.sources:
                self.findings = ranked(loosened(self.old, self.sources[0]))
            elif standards:
                self.findings = ranked(judge(subjects, standards))
        except PolicyError as error:
            self.errors.append(str(error))


@click.command()
@click.argument("files", metavar="[FILE]...", nargs=-1)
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
@click.option("--against", metavar="OLD", help="Report only what FILE allows and OLD did not.")
@click.option("--format", "form", type=click.Choice(["table", "json", "sarif"]), help="The output.")
@json_option
@sandbox_options
def audit(
    options: SandboxOptions,
    files: tuple[str, ...],
    standards: tuple[str, ...],
    fail_on: str,
    against: str | None,
    form: str | None,
    as_json: bool,
) -> int:
    """Find what policies and containers leave open.

    FILE is a policy or preset, an OCI config.json, `docker inspect` output, a Compose file,
    Kubernetes objects, or - for stdin. With none, the effective policy is audited.

    Exits with 0 if clean, 1 on findings, and 2 if a file cannot be read.
    """
    names = _names(files, options)
    if as_json and form not in (None, "json"):
        raise UsageError(f"--json and --format {form} contradict each other; give one")
    if against is not None and (standards or len(names) > 1):
        raise UsageError("--against compares one FILE with OLD, and takes no --standard")
    standards = () if against is not None else standards or STANDARDS

    result = _Audit()
    result.sources = [source for name in names if (source := result.read(name, options))]
    if options.any_given and not result.errors and not any(s.digest for s in result.sources):
        raise UsageError("options that describe a sandbox need a fumehood policy among the files")
    if against is not None:
        result.old = result.read(against)
    result.judge(standards)

    failed = fail_on != NEVER and any(finding.reaches(fail_on) for finding in result.findings)
    code = UNREADABLE if result.errors else FOUND if failed else CLEAN
    _print(result, "json" if as_json else form, standards, code)
    for error in result.errors:
        say(error)
    return code


def _names(files: tuple[str, ...], options: SandboxOptions) -> list[str]:
    names = [*files, *([] if options.policy is None else [options.policy])]
    return list(dict.fromkeys(names)) or [str(SandboxConfig().policy)]


def _print(result: _Audit, form: str | None, standards: tuple[str, ...], code: int) -> None:
    scope = {
        "standards": list(standards),
        "files": [_described(source) for source in result.sources],
        "against": result.old and _described(result.old),
    }
    if form == "sarif":
        print_json(to_sarif(result.findings, result.errors, scope, version("fumehood")))
    elif form == "json":
        findings = [finding.to_dict() for finding in result.findings]
        outcome = {"ok": code == CLEAN, "findings": findings, "errors": result.errors}
        print_json({"version": JSON_VERSION, **scope, **outcome})
    else:
        _print_findings(result.findings)
        _print_summary(result)


def _described(source: Source) -> dict[str, Any]:
    return {
        "file": printable(source.name),
        "subjects": len(source.subjects),
        "digest": source.digest,
    }


def _print_findings(findings: list[Finding]) -> None:
    if not findings:
        return
    rows = (
        (
            f.severity,
            f.rule.id,
            f"{printable(f.place.file)}:{f.place.line}",
            f"{f.subject}: {f.found}",
        )
        for f in findings
    )
    print_table(("SEVERITY", "ID", "WHERE", "FOUND"), rows)
    for rule in dict.fromkeys(finding.rule for finding in findings):
        print_text(f"\n{rule.id}: {rule.reason}\n  Fix: {rule.fix}")
    print_text("")


def _print_summary(result: _Audit) -> None:
    for source in (result.old, *result.sources):
        if source and source.digest:
            print_text(f"digest: {source.digest}  {printable(source.name)}")
    counts = Counter(finding.severity for finding in result.findings)
    found = ", ".join(f"{count} {severity}" for severity, count in counts.items())
    if result.errors:
        print_text(f"incomplete: {found or 'no findings'} in what could be read")
    elif found:
        print_text(f"findings: {found}")
    else:
        print_text("clean: nothing is loosened" if result.old else "clean: no findings")
