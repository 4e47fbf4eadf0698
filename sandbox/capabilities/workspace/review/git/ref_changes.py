"""What a review says of one of git's refs."""

import dataclasses
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from fumehood.policies.escaping import printable, short_list
from fumehood.runtimes.git.refs import is_object_id

_MAX_PRINTED = 20  # commits for one ref
_MAX_NAMED = 5  # paths for one commit
_KINDS = {"heads": "branch", "tags": "tag", "remotes": "remote branch", "notes": "notes"}


@dataclass(frozen=True)
class Commit:
    """A git commit in a review. Its text was chosen inside the sandbox, so treat it as untrusted.

    Attributes:
        id: Its whole id.
        subject: The first line of its message, cut at 200 characters.
        author: The name and address that it claims.
        time: When it claims to have been committed, in seconds since the epoch.
        paths: The files that it changes, relative to its repository. None if they were not
            compared, because the review has over 2,000 commits.
        protected: Those of them that the host would run unasked.
    """

    id: str
    subject: str
    author: str
    time: int
    paths: list[str] | None = None
    protected: list[str] = field(default_factory=list)

    def __str__(self) -> str:
        paths = f" ({short_list(self.paths, _MAX_NAMED, quoted=False)})" if self.paths else ""
        return f"{self.id[:10]} {printable(self.subject)}{paths}"


@dataclass(frozen=True)
class RefChange:
    """What `apply()` would do to a branch, a tag, HEAD, or one entry of the stash.

    Attributes:
        name: Its full name, such as "refs/heads/main", "refs/stash" or "HEAD".
        old: The id that it had, or None if it is new. For one that names another ref, as HEAD
            does, it is that ref's name.
        new: The same, afterwards. None if it is deleted.
        commits: The commits that it gains, each before its parents, and at most 1,000. A tag or
            a remote's branch leaves out those that another ref in the review lists.
        lost: The commits that no ref would reach any more, in the same order and number.
        commit_count: How many commits it gains, listed or not.
        lost_count: How many would be lost, listed or not.
        needs_force: Whether it is deleted or rewound, which only `apply(force=True)` does.
        protected: The files that it changes and that the host would run unasked. Your own checkout
            of it would make them live.
        repository: Its repository's git folder, relative to the workspace.
    """

    name: str
    old: str | None
    new: str | None
    commits: list[Commit] = field(default_factory=list)
    lost: list[Commit] = field(default_factory=list)
    commit_count: int = 0
    lost_count: int = 0
    needs_force: bool = False
    protected: list[str] = field(default_factory=list)
    repository: str = ".git"

    @property
    def path(self) -> str:
        """What stands for it in `apply`'s `paths` and `exclude`."""
        return f"{self.repository}/{self.name}".removeprefix("/")

    @property
    def is_lost(self) -> bool:
        """Whether any commit would be lost."""
        return bool(self.lost)

    def to_dict(self) -> dict[str, Any]:
        """Convert it for JSON.

        Returns:
            Its attributes as plain data.
        """
        return {**dataclasses.asdict(self), "path": self.path, "is_lost": self.is_lost}

    def __str__(self) -> str:
        old, new = _short(self.old), _short(self.new)
        if not old or not new:
            facts = [f"new at {new}" if new else f"deleted, was {old}"]
        else:
            facts = [f"{old} -> {new}"]
        if self.commit_count:
            facts.append(_commits(self.commit_count))
        if self.needs_force:
            facts += [f"loses {_commits(self.lost_count)}", "needs force"]
        where = "" if self.repository in (".git", "") else f" in {self.repository}"
        return printable(f"{_title(self.name)}{where.removesuffix('/.git')}: {', '.join(facts)}")

    def lines(self) -> Iterator[str]:
        """Describe this change with its commits.

        Returns:
            Lines that are safe to print.
        """
        yield str(self)
        for sign, commits, count in (
            ("+", self.commits, self.commit_count),
            ("-", self.lost, self.lost_count),
        ):
            yield from (f"  {sign} {commit}" for commit in commits[:_MAX_PRINTED])
            if count > _MAX_PRINTED:
                yield f"  {sign} and {count - _MAX_PRINTED:,} more"
        if self.protected:
            names = short_list(self.protected, quoted=False)
            yield f"  ! changes protected files, which your checkout of it would make live: {names}"


def _title(name: str) -> str:
    kind, _, rest = name.removeprefix("refs/").partition("/")
    return f"{_KINDS[kind]} {rest}" if kind in _KINDS else name.removeprefix("refs/")


def _short(value: str | None) -> str | None:
    return value and (value[:10] if is_object_id(value) else value.removeprefix("refs/heads/"))


def _commits(count: int) -> str:
    return f"{count:,} commits" if count > 1 else "1 commit" if count else "no commit"
