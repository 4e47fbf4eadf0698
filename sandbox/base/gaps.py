"""The warning about controls that a runtime does not enforce."""

from collections.abc import Sequence

from fumehood.policies.report import Control


def gap_warning(runtime: str, controls: Sequence[Control]) -> str:
    """One short line, since every start repeats it. The report has each cause and fix."""
    names = ", ".join(control.name for control in controls)
    subject = "running on landlock, a weaker tier, which" if runtime == "landlock" else runtime
    return f"{subject} does not enforce {names} here; `fumehood doctor` says why"
