"""Compares histories that span the host's repository and the objects that a sandbox wrote.

Only object_reader.py runs this. Dates can be forged, so they only order a walk: a wrong one can
make an old commit count as new, but never a new one as old.
"""

import contextlib
import heapq
import itertools
import re
import sys
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any

from fumehood.runtimes.git.object_store import (
    COMMIT,
    TAG,
    BadRepositoryError,
    CommitHeader,
    MissingObjectError,
    Objects,
    Stored,
    TreeEntry,
    allow_memory,
    check_limit,
)

MAX_SENT_OBJECT_BYTES = 2**29  # the size above which git itself treats a file as big
MAX_LISTED_COMMITS = 1000  # for one ref
MAX_COMPARED_COMMITS = 2000  # in one request; the others are listed without their paths
MAX_COMPARED_REFS = 200  # in one request; the others have only their commits' paths
MAX_NESTED_TAGS = 64
_MAX_TEXT = 200  # characters of a subject or an author
_CLOCK_SKEW = 24 * 3600  # seconds by which a commit may seem older than its parent

_TAG_START = re.compile(rb"object ([0-9a-f]{40}(?:[0-9a-f]{24})?)\ntype (\w+)\ntag [^\n]+\n")


class History(Objects):
    """The objects in `sent`, a copy of a sandbox's, behind those of the host's repository.

    The commits in `shallow` count as having no parents.
    """

    max_bytes = MAX_SENT_OBJECT_BYTES

    def __init__(self, host: str | None, sent: str, shallow: Collection[str]) -> None:
        super().__init__(sent, every_copy=False)
        allow_memory(4 * self.max_bytes)
        self._host = Objects(host, every_copy=False) if host else None
        if self._host:
            self._host.max_bytes = self.max_bytes
        self._shallow = set(shallow)
        self._commits: dict[str, CommitHeader] = {}
        self.may_lack_parents: set[str] = set()
        self.lacks_parents: set[str] = set()  # those of them that were found to

    def close(self) -> None:
        super().close()
        if self._host:
            self._host.close()

    def is_on_host(self, object_id: str) -> bool:
        return self._host is not None and self._host.has(object_id)

    def get(self, object_id: str) -> Stored | None:
        if self._host and self._host.has(object_id):
            return self._host.get(object_id)
        return super().get(object_id)

    def commit(self, commit_id: str) -> CommitHeader:
        if not (commit := self._commits.get(commit_id)):
            commit = super().commit(commit_id)
            if commit_id in self._shallow:
                commit = commit._replace(parents=[])
            elif commit_id in self.may_lack_parents and not all(map(self.get, commit.parents)):
                self.lacks_parents.add(commit_id)
                commit = commit._replace(parents=[])
            self._commits[commit_id] = commit
        return commit

    def peel(self, object_id: str) -> list[tuple[int, str]]:
        """The type and id of an object, and, if it is a tag, of each object that it leads to."""
        chain, claimed = list[tuple[int, str]](), None
        while found := self.get(object_id):
            chain.append((found.type, object_id))
            check_limit(len(chain), MAX_NESTED_TAGS, "tags of tags")
            if claimed not in (None, (b"commit", b"tree", b"blob", b"tag")[found.type - 1]):
                raise BadRepositoryError(f"a tag gives the wrong type for object {object_id}")
            if found.type != TAG:
                return chain
            if not (start := _TAG_START.match(found.content)):
                raise BadRepositoryError(f"tag {object_id} is malformed")
            object_id, claimed = start[1].decode(), start[2]
        raise MissingObjectError(f"object {object_id} is missing")

    def commits_among(self, tips: Iterable[str | None]) -> list[str]:
        """The commits that the tips are or tag. A missing one is left out."""
        found = []
        for tip in set(filter(None, tips)):
            with contextlib.suppress(MissingObjectError):
                kind, object_id = self.peel(tip)[-1]
                found += [object_id] * (kind == COMMIT)
        return found

    def only_from(self, tips: Iterable[str], others: Iterable[str]) -> set[str]:
        """The commits that `tips` reach and `others` do not."""
        found, common, queued = set[str](), set[str](), set[str]()
        queue: list[tuple[int, int, str]] = []
        waiting: set[str] = set()  # in the queue, and not known to be common
        order = itertools.count()
        oldest: list[tuple[int, str]] = []  # a heap of what is, or once was, in `found`

        def reach(commit_id: str, is_common: bool) -> None:
            pending = [commit_id]
            while pending:
                if (each := pending.pop()) in common:
                    continue
                if is_common:
                    common.add(each)
                    waiting.discard(each)
                    if each in found:
                        found.remove(each)
                        pending += self.commit(each).parents
                if each not in queued:
                    try:
                        heapq.heappush(queue, (-self.commit(each).time, next(order), each))
                    except MissingObjectError:
                        if not is_common:
                            raise
                    queued.add(each)
                    waiting.update(() if is_common else [each])

        for is_common, ids in ((True, others), (False, tips)):
            for commit_id in ids:
                reach(commit_id, is_common)
        while queue:
            while oldest and oldest[0][1] not in found:
                heapq.heappop(oldest)
            if not waiting and (not oldest or -queue[0][0] < oldest[0][0] - _CLOCK_SKEW):
                break
            commit = self.commit(commit_id := heapq.heappop(queue)[2])
            if commit_id not in common:
                waiting.remove(commit_id)
                found.add(commit_id)
                heapq.heappush(oldest, (commit.time, commit_id))
            for parent in commit.parents:
                reach(parent, commit_id in common)
        return found

    def parents_first(self, tips: Iterable[str], among: Collection[str]) -> Iterator[str]:
        """The commits of `among` that the tips reach through it, each after its parents."""
        pending, seen = [(tip, False) for tip in tips], set[str]()
        while pending:
            commit_id, is_ready = pending.pop()
            if is_ready:
                yield commit_id
            elif commit_id in among and commit_id not in seen:
                seen.add(commit_id)
                pending.append((commit_id, True))
                pending += ((each, False) for each in reversed(self.commit(commit_id).parents))

    def changed(self, old: str | None, new: str | None) -> dict[str, TreeEntry | None]:
        """Each file that differs between two commits or trees, with its state in `new`."""
        trees = [each and self._tree_of(each) for each in (old, new)]
        self.forget_trees()
        return dict(self.differences(*trees))

    def _tree_of(self, object_id: str) -> str:
        found = self.get(object_id)
        return self.commit(object_id).tree if found and found.type == COMMIT else object_id


def describe_moves(
    host: str | None,
    sent: str,
    shallow: Sequence[str],
    shallow_inside: Sequence[str],
    moves: Sequence[tuple[str | None, str | None, bool]],
    tips: Mapping[str, Sequence[str]],
    head: str | None,
) -> tuple[list[dict[str, Any]], dict[str, tuple[str, str, int, list[str] | None]]]:
    """What each move of a ref from one id to another gains and loses, and those commits.

    `tips` has the ids of all refs "before" and "after". A new ref's files are compared with `head`.
    A move that is flagged gains all its commits. The others gain only those not listed yet,
    or a clone would list its history again for each tag.
    """
    with contextlib.closing(History(host, sent, shallow)) as history:
        history.may_lack_parents.update(shallow_inside)
        peeled = {each: history.peel(each) for move in moves for each in move[:2] if each}
        commits = {each: chain[-1][1] for each, chain in peeled.items() if chain[-1][0] == COMMIT}
        pairs = [(commits.get(old or ""), commits.get(new or "")) for old, new, _ in moves]
        before, after = (history.commits_among(tips[when]) for when in ("before", "after"))
        gained = history.only_from((new for old, new in pairs if new and not old), before)
        lost = history.only_from((old for old, _ in pairs if old), after)
        described: list[dict[str, Any]] = [{} for _ in moves]
        listed, shown, compared = dict[str, None](), set[str](), 0
        unshown = set(gained)
        for at in sorted(range(len(moves)), key=lambda at: not moves[at][2]):
            (old, new), (_, new_id, is_flagged), move = pairs[at], moves[at], described[at]
            is_whole = is_flagged and compared < MAX_COMPARED_REFS
            if old and new:
                added = history.only_from([new], [old])
                added = added if is_whole else added - shown
            else:
                added = gained if is_whole else unshown
            for key, tip, among in (("lost", old, lost), ("commits", new, added)):
                ids = list(history.parents_first([tip] if tip else [], among))[::-1]
                move[key], move[f"{key}_count"] = ids[:MAX_LISTED_COMMITS], len(ids)
                listed.update(dict.fromkeys(move[key]))
            shown.update(ids)
            unshown.difference_update(ids)
            move["is_commit"] = not new_id or new == new_id
            move["is_forward"] = bool(old and new and not history.only_from([old], [new]))
            move["old_commit"], move["changed"] = old, []
            if new and (is_whole or ids) and (compared := compared + 1) <= MAX_COMPARED_REFS:
                move["changed"] = list(map(sys.intern, history.changed(old or head, new)))
        return described, {
            each: _described(history, each, at < MAX_COMPARED_COMMITS)
            for at, each in enumerate(listed)
        }


def _described(
    history: History, commit_id: str, with_paths: bool
) -> tuple[str, str, int, list[str] | None]:
    header, _, message = history.read(commit_id, COMMIT).partition(b"\n\n")
    commit, author = history.commit(commit_id), re.search(rb"\nauthor ([^\n>]*>)", header)
    subject, name = (
        text[: 4 * _MAX_TEXT].decode(errors="replace")[:_MAX_TEXT]
        for text in (message.lstrip(b"\n").partition(b"\n")[0], author[1] if author else b"")
    )
    paths = None
    if with_paths:
        with contextlib.suppress(MissingObjectError):  # as in a partial clone
            paths = sorted(history.changed(next(iter(commit.parents), None), commit_id))
    return subject, name, commit.time, paths


def are_ancestors(
    host: str | None, sent: str, shallow: Sequence[str], pairs: Sequence[tuple[str, str]]
) -> list[bool]:
    """For each pair, whether the first commit is the second or one of its ancestors."""

    def is_ancestor(one: str, other: str) -> bool:
        try:
            return not history.only_from([one], [other])
        except MissingObjectError:
            return False

    with contextlib.closing(History(host, sent, shallow)) as history:
        return [is_ancestor(*pair) for pair in pairs]


def tree_changes(
    host: str | None, sent: str, pairs: Sequence[tuple[str | None, str | None]]
) -> list[dict[str, TreeEntry | None]]:
    with contextlib.closing(History(host, sent, ())) as history:
        return [history.changed(*pair) for pair in pairs]
