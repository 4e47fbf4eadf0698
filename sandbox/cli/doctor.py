"""`fumehood doctor`."""

import click

from fumehood.cli.checks.doctor import diagnose
from fumehood.cli.options import SandboxOptions, json_option, sandbox_options
from fumehood.cli.printing import print_json, print_table


@click.command()
@sandbox_options
@json_option
def doctor(options: SandboxOptions, as_json: bool) -> int:
    """Start each runtime, and say how to mend those that fail.

    Exits with 1 if the chosen runtime cannot run the policy; for auto, if none can.
    """
    config, _ = options.resolve()
    checks = diagnose(config)
    ok = any(check.ok for check in checks if config.runtime in ("auto", check.runtime))
    if as_json:
        runtimes = [{**vars(c), "report": c.report and c.report.to_dict()} for c in checks]
        print_json({"ok": ok, "runtimes": runtimes})
    else:
        rows = []
        for check in checks:
            rows.append((check.runtime, "ok" if check.ok else "fails", check.detail))
            if check.fix:
                rows.append(("", "fix", check.fix))
        print_table(("RUNTIME", "STATE", "DETAIL"), rows)
    return 0 if ok else 1
