"""`fumehood doctor`."""

from collections.abc import Iterator, Sequence

import click

from fumehood.cli.checks.doctor import RuntimeCheck, ceiling_problems, diagnose
from fumehood.cli.options import SandboxOptions, json_option, sandbox_options
from fumehood.cli.printing import print_json, print_table, print_text
from fumehood.policies.escaping import one_line, printable

_STOPPED_BY_CEILING = "This machine is not ready, because of its ceiling:"


@click.command()
@sandbox_options
@json_option
def doctor(options: SandboxOptions, as_json: bool) -> int:
    """Start each runtime, and say how to mend those that fail.

    Exits with 1 if the chosen runtime cannot run the policy; for auto, if none can.
    It also does if a ceiling would stop the start.
    """
    config, _ = options.resolve()
    checks, problems = diagnose(config), ceiling_problems(config)
    chosen = [check for check in checks if config.runtime in ("auto", check.runtime)]
    ok = not problems and any(check.ok for check in chosen)
    if as_json:
        runtimes = [{**vars(c), "report": c.report and c.report.to_dict()} for c in checks]
        print_json({"ok": ok, "ceiling_problems": problems, "runtimes": runtimes})
    else:
        print_text(_STOPPED_BY_CEILING if problems else one_line(_verdict(chosen)))
        for line in "\n".join(problems).splitlines():
            print_text(f"  {printable(line)}")
        print_table(("RUNTIME", "STATE", "DETAIL"), _rows(checks))
        for command, names in _commands(checks).items():
            print_text(f"\n# For {', '.join(names)}:\n{one_line(command)}")
    return 0 if ok else 1


def _rows(checks: Sequence[RuntimeCheck]) -> Iterator[tuple[str, str, str]]:
    first_with: dict[tuple[str, str], str] = {}
    for check in checks:
        state = "ok" if check.ok else "fails"
        first = first_with.setdefault((check.detail, check.fix), check.runtime)
        if check.fix and first != check.runtime:
            yield check.runtime, state, f"the same as {first}"
            continue
        yield check.runtime, state, check.detail
        if check.fix:
            yield "", "fix", check.fix


def _commands(checks: Sequence[RuntimeCheck]) -> dict[str, list[str]]:
    """Each command to paste, with the runtimes that it mends. A fix has them in backticks."""
    found: dict[str, list[str]] = {}
    for check in checks:
        for command in dict.fromkeys(check.fix.split("`")[1::2]):
            found.setdefault(command, []).append(check.runtime)
    return found


def _verdict(chosen: Sequence[RuntimeCheck]) -> str:
    if not (working := next((check for check in chosen if check.ok), None)):
        which = f"the fix for {chosen[0].runtime}" if len(chosen) == 1 else "the fixes"
        return f"This machine is not ready. See {which} below."
    gaps = [control.name for control in working.report.not_enforced] if working.report else []
    but = f", but cannot enforce {', '.join(gaps)}" if gaps else ""
    return f"This machine is ready: {working.runtime} runs the policy{but}."
