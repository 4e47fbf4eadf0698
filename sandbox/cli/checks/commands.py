"""The probe of command rules: a command that ran leaves a file."""

from fumehood.cli.checks.trial import ASKED, DENIED, Finding, Trial, judged, unused


def rules(trial: Trial) -> Finding:
    commands = trial.policy.commands
    if not (commands.allow or commands.ask or commands.deny):
        return unused("has no rules")
    ran = []
    for rule, path in (("deny", DENIED), ("ask", ASKED)):
        trial.main.run("write", path, "ran")
        if trial.main.can("read", path):
            ran.append(rule)
    evidence = "neither a denied command nor one that needs approval ran"
    return judged(not ran, evidence, f"a command ran despite its rule: {', '.join(ran)}")
