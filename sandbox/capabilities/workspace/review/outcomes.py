"""What `stat()` and `apply()` return, and what `apply()` raises when it refuses."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal

from fumehood.capabilities.workspace.review.reasons import CONFLICT, NEEDS_FORCE, PROTECTED
from fumehood.policies.errors import FumehoodError
from fumehood.policies.escaping import one_line, short_list

if TYPE_CHECKING:
    from fumehood.capabilities.workspace.review.git.ref_changes import RefChange


@dataclass(frozen=True)
class FileStat:
    """How much one file changed.

    Attributes:
        kind: "added", "modified" or "deleted".
        added: How many lines are new. None for a binary file, or one over 64 MiB.
        removed: How many lines are gone. None likewise.
    """

    kind: Literal["added", "modified", "deleted"]
    added: int | None = None
    removed: int | None = None


@dataclass(frozen=True)
class Applied:
    """What one `apply()` did.

    Attributes:
        paths: The files and links that landed, as sorted relative paths.
        merged: Those of them that you had edited too, and that now hold both sets of edits.
        refs: The changes to git's branches, tags and stash that landed.
        kept: The refs that were left as they are, because only `force` deletes or rewinds one.
    """

    paths: list[str] = field(default_factory=list)
    merged: list[str] = field(default_factory=list)
    refs: "list[RefChange]" = field(default_factory=list)
    kept: "list[RefChange]" = field(default_factory=list)


class ApplyError(FumehoodError):
    """`apply()` refused some of the chosen changes, so it wrote none of them.

    To apply the rest, call it again with `exclude=error.paths`.

    Args:
        protected: The paths that were refused as protected.
        conflicts: The paths that were refused as conflicts.
        refused: The paths that were refused for another reason, each with that reason.

    Attributes:
        protected: The chosen paths that the host would run unasked, such as a git hook. They are
            relative to the workspace.
        conflicts: The chosen paths that have changed on the host too, in a way that does not
            merge. They are relative to the workspace.
        refused: Those of git's paths that cannot land for another reason, each with that reason.
        paths: All of these.
        advice: What to do next, as the message's last sentence.
    """

    def __init__(
        self,
        protected: Sequence[str],
        conflicts: Sequence[str],
        refused: Mapping[str, str] | None = None,
    ) -> None:
        super().__init__(protected, conflicts, refused)
        self.protected, self.conflicts = list(protected), list(conflicts)
        self.refused = dict(refused or {})
        self.paths = sorted({*protected, *conflicts, *self.refused})
        self.advise(force="apply(force=True)", exclude="apply(exclude=[...])")

    def advise(self, force: str, exclude: str) -> None:
        """Set `advice`.

        Args:
            force: How the caller applies with force.
            exclude: How the caller leaves a path out.
        """
        # Leaving out a branch that is checked out would land its files without it.
        forced = [path for path, why in self.refused.items() if why == NEEDS_FORCE]
        if not forced:
            self.advice = f"Leave those out with {exclude}."
        else:
            self.advice = f"To do the same on the host, use {force}."
            if len(forced) < len(self.paths):
                self.advice += f" Leave the others out with {exclude}."

    def __str__(self) -> str:
        causes = {PROTECTED: self.protected, CONFLICT: self.conflicts}
        for reason in dict.fromkeys(self.refused.values()):
            causes[one_line(reason)] = [n for n, why in self.refused.items() if why == reason]
        listed = "; ".join(
            f"{cause}: {short_list(names)}" for cause, names in causes.items() if names
        )
        return f"nothing was applied ({listed}). {self.advice}"
