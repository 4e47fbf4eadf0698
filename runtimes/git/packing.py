"""Checks the objects that some refs need from a sandbox, and packs those that the host lacks.

Only object_reader.py runs this. The pack is written anew, so the host's git reads no byte that
was not checked.
"""

import contextlib
import hashlib
import re
import zlib
from collections.abc import Sequence
from typing import Any, BinaryIO

from dulwich.objects import RawObjectID, parse_tree
from dulwich.pack import OFS_DELTA, pack_object_header, write_pack_index_v2

from fumehood.runtimes.git import fsck
from fumehood.runtimes.git.history import History
from fumehood.runtimes.git.object_store import (
    BLOB,
    COMMIT,
    FOLDER,
    FORMATS,
    MAX_TREE_DEPTH,
    SUBMODULE,
    TAG,
    TREE,
    TYPE_NAMES,
    BadRepositoryError,
    Stored,
    check_limit,
)

MAX_PACKED_OBJECTS = 5_000_000
MAX_PACK_BYTES = 8 << 30
_MAX_DELTA_DEPTH = 50  # git's own default
_MAX_GITMODULES_BYTES = 1 << 20
_LFS_POINTER = re.compile(rb"version https://\S+\n(?:.*\n)*?oid sha256:([0-9a-f]{64})\n")
_MAX_LFS_POINTER_BYTES = 1024


def make_pack(
    host: str | None,
    sent: str,
    shallow: Sequence[str],
    shallow_inside: Sequence[str],
    tips: Sequence[str],
    staged: Sequence[tuple[bytes, str]],
    host_tips: Sequence[str],
    is_partial: bool,
) -> dict[str, Any]:
    """Write `new.pack` and `new.idx` in `sent`, with all that the tips and the staged files need.

    The commits in `shallow_inside` may lack their parents. The answer has the pack's "name" (None
    if nothing is needed), the "commits" that no ref of the host reaches, those of them that are
    "shallow", and the ids of the "lfs" files that the pack points to. Only if `is_partial` may a
    commit's files be missing, and "lacks_files" says whether any is.
    """
    with contextlib.closing(History(host, sent, shallow)) as history:
        # Many public repositories have an old commit with a malformed date, and clones keep it.
        needs = _Needs(history, bool(host_tips), is_partial)
        commits = []
        for kind, object_id in (each for tip in tips for each in history.peel(tip)):
            if kind == COMMIT:
                commits.append(object_id)
            elif kind == TREE:
                needs.add_tree(object_id, [])
            else:
                needs.add(object_id, kind)
        history.may_lack_parents.update(shallow_inside)
        known = history.commits_among(tip for tip in host_tips if history.is_on_host(tip))
        new = history.only_from(commits, known)
        # In this order, what a commit shares with a parent has been checked already.
        for commit_id in history.parents_first(commits, new):
            commit = history.commit(commit_id)
            needs.add(commit_id, COMMIT)
            needs.add_tree(commit.tree, [history.commit(each).tree for each in commit.parents])
        for name, blob in staged:
            needs.add_file(name.rpartition(b"/")[2], blob)
        writer = _PackWriter(history, needs.missing)
        return {
            "name": writer.write(f"{sent}/new") if needs.missing else None,
            "commits": list(new),
            "shallow": sorted(history.lacks_parents & new),
            "lacks_files": needs.lacks_files,
            "lfs": sorted(writer.lfs),
        }


def _refuse(kind: int, object_id: str, fault: str | None) -> None:
    if fault:
        raise BadRepositoryError(f"{TYPE_NAMES[kind]} {object_id} {fault}")


class _Needs:
    """Follows objects to all that they name, and finds those that the host lacks."""

    def __init__(self, history: History, checks_headers: bool, is_partial: bool) -> None:
        self._is_partial, self.lacks_files = is_partial, False
        self._history, self._checks_headers = history, checks_headers
        self._seen: set[tuple[str, int]] = set()
        self.missing: dict[str, int] = {}  # the type of each

    def add(self, object_id: str, kind: int) -> bool:
        """Returns whether the object is new here."""
        if (object_id, kind) in self._seen:
            return False
        self._seen.add((object_id, kind))
        check_limit(len(self._seen), MAX_PACKED_OBJECTS, "new objects")
        if self._history.is_on_host(object_id):
            self._history.read(object_id, kind)  # which checks its type
        elif self.missing.setdefault(object_id, kind) != kind:
            raise BadRepositoryError(f"object {object_id} is used as two types")
        if kind in (COMMIT, TAG) and self._checks_headers:
            _refuse(kind, object_id, fsck.header_fault(self._history.read(object_id, kind)))
        return True

    def add_file(self, name: bytes, blob: str) -> None:
        self.add(blob, BLOB)
        if fsck.is_gitmodules(name):
            content = self._history.read(blob, BLOB)
            check_limit(len(content), _MAX_GITMODULES_BYTES, "bytes in a .gitmodules")
            _refuse(BLOB, blob, fsck.gitmodules_fault(content))

    def add_tree(self, top: str, complete: list[str]) -> None:
        """Add a tree, but not what it shares with the trees in `complete`, which need nothing."""
        pending = [(top, complete, 0)]
        while pending:
            tree, complete, depth = pending.pop()
            if tree in complete or not self.add(tree, TREE):
                continue
            check_limit(depth, MAX_TREE_DEPTH, "levels of folders")
            entries = self._entries(tree)
            _refuse(TREE, tree, fsck.order_fault(entries))
            others = [self._entries(each) for each in complete]
            folders = [{name: id for name, mode, id in each if mode == FOLDER} for each in others]
            for name, mode, object_id in set(entries).difference(*others):
                _refuse(TREE, tree, fsck.entry_fault(name, mode, object_id))
                if mode == FOLDER:
                    inner = [each[name] for each in folders if name in each]
                    pending.append((object_id, inner, depth + 1))
                elif mode == SUBMODULE:
                    continue
                elif not self._is_partial or self._is_stored(object_id):
                    self.add_file(name, object_id)
                else:
                    self.lacks_files = True

    def _is_stored(self, object_id: str) -> bool:
        return self._history.has(object_id) or self._history.is_on_host(object_id)

    def _entries(self, tree: str) -> list[tuple[bytes, int, str]]:
        parsed = parse_tree(self._history.read(tree, TREE), len(tree) // 2)
        return [(name, mode, object_id.decode()) for name, mode, object_id in parsed]


class _PackWriter:
    """Writes a pack that keeps the sandbox's deltas, without which a clone would be far larger."""

    def __init__(self, history: History, objects: dict[str, int]) -> None:
        self._history, self._objects = history, objects
        self._format = FORMATS[len(next(iter(objects), "0" * 40))]
        self._digest = hashlib.new(self._format.name)
        self._size = 0
        # By an object's place in the sandbox's packs: its offset in this one, and its delta depth.
        self._written: dict[tuple[int, int], tuple[int, int]] = {}
        self.lfs: set[str] = set()

    def write(self, base: str) -> str:
        index = []
        with open(f"{base}.pack", "wb") as file:
            self._put(file, b"PACK" + (2).to_bytes(4) + len(self._objects).to_bytes(4))
            # A delta lies after its base.
            for object_id in sorted(self._objects, key=self._history.offset):
                raw_id, offset = RawObjectID(bytes.fromhex(object_id)), self._size
                record = self._record(raw_id, self._stored(object_id))
                self._put(file, record)
                index.append((raw_id, offset, zlib.crc32(record)))
            file.write(self._digest.digest())
        with open(f"{base}.idx", "wb") as file:
            write_pack_index_v2(file, sorted(index), self._digest.digest())
        return self._digest.hexdigest()

    def _stored(self, object_id: str) -> Stored:
        kind = self._objects[object_id]
        found = self._history.get(object_id)
        if not found or found.type != kind:
            found = Stored(kind, self._history.read(object_id, kind), None)  # raises, unless empty
        is_short = kind == BLOB and len(found.content) < _MAX_LFS_POINTER_BYTES
        if is_short and (pointer := _LFS_POINTER.match(found.content)):
            self.lfs.add(pointer[1].decode())
        return found

    def _record(self, raw_id: RawObjectID, found: Stored) -> bytes:
        kind, content, distance, depth = found.type, found.content, None, 0
        if found.pack is not None:
            offset = found.pack.index.object_offset(raw_id)
            stored = found.pack.data.get_unpacked_object_at(offset)
            if isinstance(stored.delta_base, int):
                base = self._written.get((id(found.pack), offset - stored.delta_base))
                if base and base[1] < _MAX_DELTA_DEPTH:
                    kind, content = OFS_DELTA, b"".join(stored.decomp_chunks)
                    distance, depth = self._size - base[0], base[1] + 1
            self._written[id(found.pack), offset] = self._size, depth
        header = pack_object_header(kind, distance, len(content), self._format)
        return bytes(header) + zlib.compress(content)

    def _put(self, file: BinaryIO, data: bytes) -> None:
        self._size += len(data)
        check_limit(self._size, MAX_PACK_BYTES, "bytes of new objects")
        self._digest.update(data)
        file.write(data)
