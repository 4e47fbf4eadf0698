"""The review of all that git did in one volume. It blocks, and runs no git."""

import contextlib
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from fumehood.capabilities.files.beneath import Beneath
from fumehood.capabilities.workspace.held.own_tips import OwnTips
from fumehood.capabilities.workspace.review.git.applying import RepositoryWriter
from fumehood.capabilities.workspace.review.git.folders import by_git_folder, is_repository
from fumehood.capabilities.workspace.review.git.host_repository import BusyError, HostRepository
from fumehood.capabilities.workspace.review.git.planning import RepositoryPlan, Selection, Verdicts
from fumehood.capabilities.workspace.review.git.ref_changes import RefChange as RefChange
from fumehood.capabilities.workspace.review.git.repositories import RepositoryChange
from fumehood.capabilities.workspace.review.git.states import RECORD
from fumehood.capabilities.workspace.review.git.trees import Tree, join
from fumehood.capabilities.workspace.review.git.volume import ReviewedVolume
from fumehood.policies.escaping import printable
from fumehood.runtimes.git.errors import UnreadableError
from fumehood.runtimes.hostfs.subtrees import all_parents

MAX_REPOSITORIES = 1000  # that have changed, and are not ignored


@dataclass
class GitPlan(Verdicts):
    """What an apply would do. Call `write` only if nothing is protected, in conflict or refused."""

    steps: list[Callable[[], Iterator[tuple[str, bytes]]]] = field(default_factory=list)

    def write(self) -> Iterator[tuple[str, bytes]]:
        """Write to the host, and yield each file that the agreed state gains by that."""
        for step in self.steps:
            yield from step()


class GitReview:
    """Git's part of the changed paths `names`, between the agreed state `before` and `after`.

    `root` is the host folder that the volume stands for, if any, and `folder` is the state folder.

    Attributes:
        files: The names that are not git's own, and are to be reviewed as files.
        refs: What would happen to branches, tags, HEAD and the stash.
        other: A printable line for each other change, and for each that cannot be applied.
        protected: The configs with a key that the host would run.
        paths: What stands for these changes among the paths that `apply` is given.
    """

    def __init__(
        self,
        root: str | None,
        before: Tree,
        after: Tree,
        names: Sequence[str],
        *,
        folder: Path,
        is_protected: Callable[[str], bool],
        is_ignored: Callable[[str, bool], bool],
        lifted: Collection[str] = (),
    ) -> None:
        volume = ReviewedVolume(root, before, after, folder, is_protected, lifted)
        groups = by_git_folder(before, after, root, names)
        self.files = set(groups[None])
        self._shown: list[RepositoryChange] = []
        self._ignored: list[RepositoryChange] = []  # new ones, examined only if they are to land
        for name in sorted(name for name in groups if name is not None):
            change = RepositoryChange(volume, name, groups[name])
            self.files.update(change.plain_files)
            is_left_out = not is_repository(before, name) and is_ignored(name, True)
            (self._ignored if is_left_out else self._shown).append(change)
        for change in self._shown[MAX_REPOSITORIES:]:
            change.refuse(f"over {MAX_REPOSITORIES:,} repositories have changed")
        for change in self._shown:
            change.examine()
        self.refs = [ref for change in self._shown for ref in change.refs]
        self.other = [printable(line) for change in self._shown for line in change.lines()]
        self.protected = [c.path for change in self._shown for c in change.configs if c.risky]
        self.paths = [path for change in self._shown for path in change.paths]

    def __bool__(self) -> bool:
        return bool(self.refs or self.other)

    def digests(self) -> dict[str, str]:
        """Identify each change by its path, to tell later whether it is one that was reviewed."""
        return {path: each for change in self._shown for path, each in change.digests().items()}

    def lines(self) -> list[str]:
        """The whole review, as lines that are safe to print."""
        return [*(line for ref in self.refs for line in ref.lines()), *self.other]

    @contextlib.contextmanager
    def plan(
        self,
        tree: Beneath,
        is_chosen: Callable[[str], bool],
        *,
        force: bool,
        ignored: bool,
        tips: OwnTips,
        landing: Collection[str] = (),
    ) -> Iterator[GitPlan]:
        """Check the chosen changes against the host, and hold git's locks until the block ends.

        An ignored repository lands with `ignored`, or if any of the files in `landing` lies in it.
        """
        plan, folders = GitPlan(), all_parents(landing) if self._ignored else set()
        asked = [
            change
            for change in self._ignored
            if ignored or change.folder.partition("/.git")[0] in folders
        ]
        with contextlib.ExitStack() as held:
            for change in sorted((*self._shown, *asked), key=lambda change: change.folder):
                change.examine()
                if any(map(is_chosen, change.paths)):
                    self._plan(change, tree, Selection(is_chosen, force, landing), tips, plan, held)
            plan.conflicts = sorted(set(plan.conflicts))
            plan.paths = sorted({*plan.paths, *(ref.path for ref in plan.refs)})
            yield plan

    def _plan(
        self,
        change: RepositoryChange,
        tree: Beneath,
        selection: Selection,
        tips: OwnTips,
        plan: GitPlan,
        held: contextlib.ExitStack,
    ) -> None:
        name, writer = change.folder or ".", None
        if change.problem:
            plan.refused[name] = change.problem
            return
        if change.refs or change.checkouts or change.configs:
            host = held.enter_context(contextlib.closing(HostRepository(tree, change.folder)))
            objects = held.enter_context(change.objects())
            try:
                own = RepositoryPlan(change, host, objects, selection, plan)
                own.check()
                if plan.protected or plan.conflicts or plan.refused:
                    return
                writer = RepositoryWriter(own)
            except UnreadableError as error:
                plan.refused[name] = str(error)
            except BusyError as error:
                plan.refused[name] = f"git holds {error}; if no git is running, remove that file"
            finally:
                objects.end_questions()

        def write() -> Iterator[tuple[str, bytes]]:
            if writer:
                yield from writer.write(tips)
            if writer or change.notes != change.agreed.notes:
                change.agreed.notes = change.notes
                yield join(change.folder, RECORD), change.agreed.to_bytes()

        plan.steps.append(write)
