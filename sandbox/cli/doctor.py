"""`fumehood doctor`."""

from collections.abc import Sequence

import click

from fumehood.cli.checks.doctor import RuntimeCheck, diagnose
from fumehood.cli.options import SandboxOptions, json_option, sandbox_options
from fumehood.cli.printing import print_json, print_table, print_text
from fumehood.policies.escaping import one_line


@click.command()
@sandbox_options
@json_option
def doctor(options: SandboxOptions, as_json: bool) -> int:
    """Start each runtime, and say how to mend those that fail.

    Exits with 1 if the chosen runtime cannot run the policy; for auto, if none can.
    """
    config, _ = options.resolve()
    checks = diagnose(config)
    chosen = [check for check in checks if config.runtime in ("auto", check.runtime)]
    ok = any(check.ok for check in chosen)
    if as_json:
        runtimes = [{**vars(c), "report": c.report and c.report.to_dict()} for c in checks]
        print_json({"ok": ok, "runtimes": runtimes})
    else:
        print_text(one_line(_verdict(chosen)))
        rows = []
        for check in checks:
            rows.append((check.runtime, "ok" if check.ok else "fails", check.detail))
            if check.fix:
                rows.append(("", "fix", check.fix))
        print_table(("RUNTIME", "STATE", "DETAIL"), rows)
    return 0 if ok else 1


def _verdict(chosen: Sequence[RuntimeCheck]) -> str:
    if not (working := next((check for check in chosen if check.ok), None)):
        return f"This machine is not ready. See the fix for {chosen[0].runtime} below."
    gaps = [control.name for control in working.report.not_enforced] if working.report else []
    but = f", but cannot enforce {', '.join(gaps)}" if gaps else ""
    return f"This machine is ready: {working.runtime} runs the policy{but}."
