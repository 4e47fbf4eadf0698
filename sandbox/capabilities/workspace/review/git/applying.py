"""Writes a checked plan to the host's repository. Objects go first, so no ref ever dangles."""

import hashlib
import os
import re
from collections.abc import Iterator
from typing import Any, BinaryIO

from fumehood.capabilities.files.jobs import CHUNK
from fumehood.capabilities.workspace.held.own_tips import SUBMODULE_MODE, OwnTips
from fumehood.capabilities.workspace.review.git import states
from fumehood.capabilities.workspace.review.git.host_repository import signature
from fumehood.capabilities.workspace.review.git.planning import CheckoutPlan, RepositoryPlan
from fumehood.capabilities.workspace.review.git.staged import Index
from fumehood.capabilities.workspace.review.git.states import STASH, CheckoutState, StashEntry
from fumehood.capabilities.workspace.review.git.trees import join
from fumehood.policies.escaping import escape_controls
from fumehood.runtimes.git.errors import UnreadableError
from fumehood.runtimes.git.index_file import SKIP_WORKTREE, index_bytes
from fumehood.runtimes.git.refs import is_object_id

# What git removes, besides states.OPERATIONS, when one of those ends.
_LEFTOVERS = (
    *("MERGE_MODE", "MERGE_MSG", "MERGE_AUTOSTASH", "MERGE_RR", "AUTO_MERGE", "REBASE_HEAD"),
    *(f"BISECT_{name}" for name in ("LOG", "NAMES", "TERMS", "EXPECTED_REV", "ANCESTORS_OK")),
)
_SIGNATURE = re.compile(r"[^<>]* <[^<>]*> [1-9]\d{0,17} [+-]\d{4}")
_UNBORN = "ref: refs/heads/unborn"  # for a new repository whose own HEAD was left out


class RepositoryWriter:
    """On creation, checks and packs the objects that the plan needs. Raises UnreadableError."""

    def __init__(self, plan: RepositoryPlan) -> None:
        self._plan, self._change, self._host = plan, plan.change, plan.host
        self._dropped = {ref.old for ref in plan.refs if ref.name == STASH and ref.old}
        added = {ref.new for ref in plan.refs if ref.name == STASH}
        added -= {entry.id for entry in plan.state.stash}
        self._stash = [entry for entry in plan.state.stash if entry.id not in self._dropped]
        self._stash += {
            e.id: _cleaned(e) for e in plan.change.after.stash if e.id in added
        }.values()
        values = [*plan.moves.values(), *added, *(c.head for c in plan.checkouts if c.is_taken)]
        self._tips = [value for value in values if value and is_object_id(value)]
        self._pack = self._make_pack()
        self._lfs = [*filter(None, map(self._lfs_file, self._pack.get("lfs", ())))]

    def _make_pack(self) -> dict[str, Any]:
        plan = self._plan
        staged = [
            (entry.name, entry.id)
            for checkout in plan.checkouts
            for entries in checkout.updates.values()
            for entry in entries
            if entry.mode != SUBMODULE_MODE
            and not (plan.is_partial and entry.flags & SKIP_WORKTREE)
        ]
        if not self._tips and not staged:
            return {}
        # A repository that has all of its history is never made shallow.
        inside = self._change.after.shallow if plan.state.shallow or not plan.state.tips else ()
        arguments = plan.state.shallow, inside, self._tips, staged, plan.state.tips
        pack: dict[str, Any] = plan.objects.ask("make_pack", *arguments, plan.is_partial)
        return pack

    def _lfs_file(self, digest: str) -> str | None:
        name, after = f"lfs/objects/{digest[:2]}/{digest[2:4]}/{digest}", self._change.volume.after
        entry = after.lookup(path := join(self._change.folder, name))
        if not entry or entry.kind != "file" or self._host.files.lookup(path):
            return None
        with after.open(path) as file:
            found = hashlib.sha256()
            for piece in _pieces(file):
                found.update(piece)
        if found.hexdigest() != digest:
            raise UnreadableError(f"LFS object {digest} does not match its id")
        return name

    def write(self, tips: OwnTips) -> Iterator[tuple[str, bytes]]:
        """Yields the files that record, in the agreed state, what has landed."""
        plan, host = self._plan, self._host
        if plan.is_new:
            for folder in ("objects/info", "objects/pack", "refs/heads", "refs/tags"):
                host.make_folder(folder)
        self._write_objects()
        commits = [*self._pack.get("commits", ()), *self._tips]
        tips.add_sandbox_commits(f"{self._change.volume.root}/{host.folder}".rstrip("/"), commits)
        for config, text, _ in plan.configs:
            if text is not None:
                host.put(plan.inner(config.path), [os.fsencode(text)])
        for checkout in plan.checkouts:
            self._write_index(checkout)
        self._write_refs()
        self._write_stash()
        for checkout in reversed(plan.checkouts):  # git sees a repository once it has its HEAD
            self._write_head(checkout)
        yield from self._settle()

    def _write_objects(self) -> None:
        for name in self._lfs:
            with self._change.volume.after.open(join(self._change.folder, name)) as file:
                self._host.put(name, _pieces(file), is_object=True)
        if shallow := self._pack.get("shallow"):
            ids = sorted({*shallow, *self._plan.state.shallow})
            self._host.put("shallow", [f"{each}\n".encode() for each in ids])
        if not self._pack.get("name"):
            return
        base = f"objects/pack/pack-{self._pack['name']}"
        if self._pack["lacks_files"]:  # this tells git to fetch them when it needs them
            self._host.put(f"{base}.promisor", [])
        for ending in ("pack", "idx"):
            with open(f"{self._plan.objects.scratch}/new.{ending}", "rb") as file:
                self._host.put(f"{base}.{ending}", _pieces(file), is_object=True)

    def _write_index(self, checkout: CheckoutPlan) -> None:
        if checkout.updates:
            old = self._host.files.lookup(join(checkout.change.folder, "index"))
            written = old.modified_ns // 10**9 if old else 0
            content = _index_file(checkout.index | checkout.updates, checkout.index, written)
            self._host.put(join(checkout.inner, "index"), [content])

    def _write_refs(self) -> None:
        plan, host, now = self._plan, self._host, self._plan.state.refs
        for name in plan.moves:
            if name.startswith("refs/tags/") or not plan.moves[name]:
                self._keep_in_reflog(name, now.get(name))
        if deleted := [name for name, value in plan.moves.items() if not value]:
            host.delete_refs(deleted)
        for name, value in plan.moves.items():
            if value and is_object_id(value) and not name.startswith("refs/tags/"):
                old = states.resolve(now, now.get(name))
                if old and not host.files.lookup(join(host.folder, f"logs/{name}")):
                    host.log(name, None, old, "fumehood apply: before")
                host.log(name, old, value, "fumehood apply")
            if value:
                host.put(name, [os.fsencode(f"{value}\n")])

    def _keep_in_reflog(self, name: str, old: str | None) -> None:
        """A deleted ref has no reflog, so HEAD's is made to visit its commit."""
        if commit := self._change.old_commits.get(old or ""):
            head = states.read_checkout(
                self._host.files, self._host.folder, self._plan.state
            ).commit
            self._host.log("HEAD", head, commit, f"fumehood apply: {name} was {old}")
            self._host.log("HEAD", commit, head or commit, "fumehood apply: back to HEAD")

    def _write_stash(self) -> None:
        if not any(ref.name == STASH for ref in self._plan.refs):
            return
        for dropped in self._dropped.intersection(entry.id for entry in self._plan.state.stash):
            self._keep_in_reflog(STASH, dropped)
        if not self._stash:
            self._host.delete_refs([STASH])
            return
        earlier = [StashEntry("0" * len(self._stash[0].id)), *self._stash]
        lines = (
            os.fsencode(f"{old.id} {new.id} {new.who or signature()}\t{new.message}\n")
            for old, new in zip(earlier, self._stash, strict=False)
        )
        self._host.put(f"logs/{STASH}", lines)
        self._host.put(STASH, [f"{self._stash[-1].id}\n".encode()])

    def _write_head(self, checkout: CheckoutPlan) -> None:
        host, old, change = self._host, checkout.host, checkout.change
        name = join(checkout.inner, "HEAD")
        if checkout.is_taken and change.pointer:
            host.put(join(checkout.inner, "commondir"), [b"../..\n"])
            host.put(join(checkout.inner, "gitdir"), [change.pointer])
        if old.head and checkout.head != old.head:  # in these words, `git switch -` finds it
            names = (h.removeprefix("ref: refs/heads/") for h in (old.head, checkout.head))
            message = "checkout: moving from {} to {}".format(*names)
            if (
                old.commit
                and not old.branch
                and not host.files.lookup(join(change.folder, "logs/HEAD"))
            ):
                host.log(name, None, old.commit, "fumehood apply: before")
            host.log(name, old.commit, checkout.commit, message)
        elif checkout.commit != old.commit:
            host.log(name, old.commit, checkout.commit, "fumehood apply")
        if checkout.head != old.head:
            host.put(name, [os.fsencode(f"{checkout.head}\n")])
        elif not old.head and not checkout.inner:
            host.put(name, [os.fsencode(f"{_UNBORN}\n")])
        if checkout.is_taken and change.ends_operation:
            for leaf in (*_LEFTOVERS, *states.OPERATIONS):
                host.remove_tree(join(checkout.inner, leaf))

    def _settle(self) -> Iterator[tuple[str, bytes]]:
        plan, change = self._plan, self._change
        for checkout in plan.checkouts:
            own = checkout.change
            if checkout.is_taken and own.pointer:
                yield join(own.folder, "gitdir"), own.pointer
            if checkout.is_index_agreed and own.changed:
                yield join(own.folder, "index"), _index_file(own.index, own.agreed_index)
                own.agreed_index, own.changed = own.index, set()
        for config, _, text in plan.configs:
            config.before = text
            yield config.path, os.fsencode(text)
        if plan.is_new:
            change.agreed.heads[change.folder] = _UNBORN
            change.checkouts[0].before = CheckoutState(_UNBORN)
        change.settle(plan.refs, [each.change for each in plan.checkouts if each.is_taken])


def _cleaned(entry: StashEntry) -> StashEntry:
    """`git stash list` prints these texts as they are, and skips a line with a malformed name."""
    who = escape_controls(entry.who, "") if _SIGNATURE.fullmatch(entry.who) else ""
    return StashEntry(entry.id, who, escape_controls(entry.message, ""))


def _index_file(index: Index, other: Index, trusted_before: int = 0) -> bytes:
    """`other` gives the length of an id, in case `index` is empty."""
    entries = [entry for each in index.values() for entry in each]
    some = entries[0] if entries else next(iter(other.values()))[0]
    return index_bytes(entries, len(some.id) // 2, trusted_before)


def _pieces(file: BinaryIO) -> Iterator[bytes]:
    return iter(lambda: file.read(CHUNK), b"")
