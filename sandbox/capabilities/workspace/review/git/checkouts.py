"""What a sandbox did to the HEAD and the index of one working tree."""

import os
from dataclasses import dataclass, field

from fumehood.capabilities.workspace.review.git import staged, states
from fumehood.capabilities.workspace.review.git.sent_objects import SentObjects
from fumehood.capabilities.workspace.review.git.staged import Index
from fumehood.capabilities.workspace.review.git.states import CheckoutState
from fumehood.capabilities.workspace.review.git.trees import join
from fumehood.capabilities.workspace.review.git.volume import ReviewedVolume
from fumehood.policies.escaping import short_list
from fumehood.runtimes.git.errors import UnreadableError
from fumehood.runtimes.git.refs import is_object_id


@dataclass
class CheckoutChange:
    folder: str  # the git folder of the repository, or of a linked worktree
    top: str | None  # of the working tree; None for a bare repository
    before: CheckoutState
    after: CheckoutState
    agreed_index: Index = field(default_factory=dict)
    index: Index = field(default_factory=dict)
    changed: set[bytes] = field(default_factory=set)  # the paths that differ between those two
    staged: list[str] = field(default_factory=list)  # those that the move of HEAD does not explain
    pointer: bytes = b""  # the `gitdir` file of a linked worktree that is new

    @property
    def is_moved(self) -> bool:
        return self.before[:2] != self.after[:2]

    @property
    def ends_operation(self) -> bool:
        return bool(self.before.operation) and not self.after.operation

    @property
    def path(self) -> str:
        """What selects this change as a whole."""
        return join(self.folder, "HEAD" if self.before != self.after else "index")

    def __bool__(self) -> bool:
        return self.before != self.after or bool(self.changed)

    @property
    def problem(self) -> str | None:
        """Why it cannot land. The files of a rebase hold commands, so they never reach the host."""
        if not self.after.operation or self.after.operation == self.before.operation:
            return None
        name = states.operation_name(self.after.operation)
        return f"a {name} is in progress in the sandbox; finish or abort it there"

    def compare_indexes(self, volume: ReviewedVolume, objects: SentObjects) -> None:
        head, branch = self.after.head, self.after.branch or ""
        is_branch = branch.startswith("refs/heads/") and states.is_applied_name(branch)
        if not (is_branch or is_object_id(head) or (head and head == self.before.head)):
            raise UnreadableError("its HEAD is neither a branch nor a commit")
        if self.top is None:
            return
        self.agreed_index = staged.read_index(volume.before, self.folder, objects)
        self.index = staged.read_index(volume.after, self.folder, objects)
        self.changed = staged.differing(self.agreed_index, self.index)
        staged.check(self.index.get(name, ()) for name in self.changed)
        moved: Index = {}
        if self.before.commit != self.after.commit:
            (files,) = objects.ask("tree_changes", [(self.before.commit, self.after.commit)])
            moved = staged.as_index(files)
        self.staged = sorted(
            os.fsdecode(name)
            for name in self.changed
            if name not in moved
            or staged.content_of(moved[name]) != staged.content_of(self.index.get(name))
        )

    def lines(self, volume: ReviewedVolume) -> list[str]:
        if self.problem:
            return [f"{self.path}: cannot be applied: {self.problem}"]
        lines, index = [], join(self.folder, "index")
        if self.ends_operation:
            name = states.operation_name(self.before.operation)
            lines.append(f"{self.path}: ends the {name} that was in progress")
        if self.staged:
            lines.append(f"{index}: stages or unstages {short_list(self.staged, quoted=False)}")
        if names := [n for n in self.staged if volume.is_protected(join(self.top or "", n))]:
            risk = "which your checkout, stash or commit would take up"
            lines.append(
                f"{index}: stages protected files, {risk}: {short_list(names, quoted=False)}"
            )
        return lines
