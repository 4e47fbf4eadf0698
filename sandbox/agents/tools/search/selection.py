"""Which paths a search takes: those that `.gitignore` files leave, and that a glob names."""

import os
import re
from collections.abc import Sequence
from typing import TYPE_CHECKING

from fumehood.base.timeouts import Deadline
from fumehood.capabilities.files.entries import parents
from fumehood.policies.errors import UsageError

if TYPE_CHECKING:
    from fumehood.capabilities.workspace.review.git.ignoring import RuleFile

MAX_GLOBS = 100
_BRACES = re.compile(r"(?<!\\)\{([^{}]*,[^{}]*)\}")

Rules = Sequence["RuleFile"]  # the strongest first


def rule_file(folder: str, content: bytes) -> "RuleFile":
    # Imported late, because the git readers are slow to load.
    from fumehood.capabilities.workspace.review.git import ignoring  # noqa: PLC0415

    return ignoring.RuleFile(folder, content, ignores_case=False)


def is_ignored(rules: Rules, path: str, is_folder: bool, deadline: Deadline) -> bool:
    encoded = os.fsencode(path)
    for each in rules:
        if deadline.passed:  # each file's own time is bounded, but there may be many
            raise TimeoutError
        if (verdict := each.verdict(encoded, is_folder)) is not None:
            return verdict
    return False


class GlobFilter:
    """A glob as ripgrep takes it: a `.gitignore` pattern with `{a,b}`, and `!` to leave out."""

    def __init__(self, glob: str) -> None:
        self._excludes = glob.startswith("!")
        forms = _expanded(glob.removeprefix("!").removeprefix("./"))
        lines = (re.sub(r"^[#!]", r"\\\g<0>", form) for form in forms)
        self._rule = rule_file("", "\n".join(lines).encode(errors="replace"))

    def takes(self, *names: str) -> bool:
        """Whether it takes the file that has these relative names."""
        is_named = any(
            self._rule.verdict(os.fsencode(f"/{path}"), path != name)
            for name in names
            for path in (name, *parents(name))
        )
        return is_named != self._excludes


def _expanded(glob: str) -> list[str]:
    pending, forms = [glob], list[str]()
    while pending:
        if len(pending) + len(forms) > MAX_GLOBS:
            raise UsageError(f"the braces in the glob give over {MAX_GLOBS} patterns; use *")
        if found := _BRACES.search(form := pending.pop()):
            before, after = form[: found.start()], form[found.end() :]
            pending += [before + choice + after for choice in found[1].split(",")]
        else:
            forms.append(form)
    return forms
