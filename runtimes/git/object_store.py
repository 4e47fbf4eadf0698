"""A hostile repository's objects, each checked against its id. Only object_reader.py runs this."""

import contextlib
import hashlib
import os
import re
import resource
import stat
import sys
from collections.abc import Iterator
from typing import BinaryIO, NamedTuple

from dulwich.object_format import SHA1, SHA256
from dulwich.objects import ObjectID, RawObjectID, ShaFile, parse_tree
from dulwich.pack import Pack, PackData, load_pack_index_file

from fumehood.runtimes.git.index_file import git_mode

MAX_MEMORY_BYTES = 2**30  # besides the packs, which are mapped
MAX_OBJECT_BYTES = 64 * 2**20
MAX_LIST_BYTES = 2**20  # of `alternates` and `commondir`
MAX_OBJECT_FOLDERS = 64  # the repository's own and its alternates
MAX_PACKS = 2000
MAX_TREE_ENTRIES = 1_000_000  # visited in one request: a few trees can name billions of paths
MAX_TREE_DEPTH = 2048  # the same as git's limit

COMMIT, TREE, BLOB, TAG = 1, 2, 3, 4
TYPE_NAMES = {COMMIT: "commit", TREE: "tree", BLOB: "blob", TAG: "tag"}
FOLDER, SUBMODULE = 0o040000, 0o160000
FORMATS = {40: SHA1, 64: SHA256}  # by the length of an id
_ID = "[0-9a-f]{40}(?:[0-9a-f]{24})?"
_COMMIT_START = re.compile(rf"tree ({_ID})\n((?:parent {_ID}\n)*)(?!parent )".encode())
_COMMIT_TIME = re.compile(rb"\ncommitter [^\n]*> (\d{1,19}) ")

TreeEntry = tuple[int, str]  # a mode and an object id


class BadRepositoryError(Exception):
    """The repository is damaged, forged or past a limit."""


class MissingObjectError(BadRepositoryError):
    """An object is not there, which is normal in a shallow or partial clone."""


class CommitHeader(NamedTuple):
    tree: str
    parents: list[str]
    time: int


class Stored(NamedTuple):
    type: int
    content: bytes
    pack: Pack | None  # None for a loose object


class Objects:
    """A repository's objects for the length of one request, each checked against its id.

    Dulwich's own store is not used, since it would wait on a pipe and trust a multi-pack index.
    With `every_copy`, all copies of an object are checked, as git may read any of them.
    """

    max_bytes = MAX_OBJECT_BYTES

    def __init__(self, common_folder: str, every_copy: bool = True) -> None:
        self._own_folder, self._every_copy = f"{common_folder}/objects", every_copy
        self._folders: list[str] = []
        self._packs: dict[str, Pack] = {}
        self._trees: dict[str, dict[str, TreeEntry]] = {}
        self._open_files = contextlib.ExitStack()
        self._visited = 0

    def close(self) -> None:
        self._open_files.close()

    def commit(self, commit_id: str) -> CommitHeader:
        header = self.read(commit_id, COMMIT).partition(b"\n\n")[0] + b"\n"
        if not (start := _COMMIT_START.match(header)):
            raise BadRepositoryError(f"commit {commit_id} is malformed")
        time = _COMMIT_TIME.search(header)
        parents = start[2].decode().split()[1::2]
        return CommitHeader(start[1].decode(), parents, int(time[1]) if time else 0)

    def content(self, entry: TreeEntry) -> bytes:
        return b"" if entry[0] == SUBMODULE else self.read(entry[1], BLOB)

    def find(self, tree_id: str, name: str) -> TreeEntry | None:
        entry: TreeEntry | None = (FOLDER, tree_id)
        for part in name.split("/"):
            entry = self._tree(entry[1]).get(part) if entry and entry[0] == FOLDER else None
        return entry

    def differences(
        self, old_tree: str | None, new_tree: str | None
    ) -> Iterator[tuple[str, TreeEntry | None]]:
        """Each path, other than a folder's, that differs between two trees, with its new state."""
        pending = [("", old_tree, new_tree)]
        while pending:
            prefix, *tree_ids = pending.pop()
            old, new = (self._tree(tree_id) if tree_id else {} for tree_id in tree_ids)
            self._visited += max(len(old), len(new))
            check_limit(self._visited, MAX_TREE_ENTRIES, "entries in the trees")
            check_limit(prefix.count("/"), MAX_TREE_DEPTH, "levels of folders")
            for name in sorted({name for name, _ in old.items() ^ new.items()}):
                (old_file, old_tree), (new_file, new_tree) = map(
                    file_or_tree, (old.get(name), new.get(name))
                )
                if old_file != new_file:
                    yield prefix + name, new_file
                if old_tree != new_tree:
                    pending.append((f"{prefix}{name}/", old_tree, new_tree))

    def forget_tree(self, tree_id: str) -> None:
        self._trees.pop(tree_id, None)

    def forget_trees(self) -> None:
        """Start afresh for another comparison, with the memory and the entries that it may use."""
        self._trees.clear()
        self._visited = 0

    def _tree(self, tree_id: str) -> dict[str, TreeEntry]:
        if tree_id not in self._trees:
            entries = {}
            for name, mode, entry_id in parse_tree(self.read(tree_id, TREE), len(tree_id) // 2):
                # With such a name, git could write a path that no lookup here would find.
                if name in (b"", b".", b"..") or b"/" in name or os.fsdecode(name) in entries:
                    raise BadRepositoryError(f"tree {tree_id} has a bad or repeated name")
                entries[os.fsdecode(name)] = git_mode(mode), entry_id.decode()
            self._trees[tree_id] = entries
        return self._trees[tree_id]

    def read(self, object_id: str, wanted_type: int) -> bytes:
        type_name = TYPE_NAMES[wanted_type]
        if found := self.get(object_id):
            if found.type != wanted_type:
                raise BadRepositoryError(f"object {object_id} is not a {type_name}")
            return found.content
        if object_id == _hash(type_name, b"", len(object_id)):
            return b""  # git knows the empty tree without storing it
        raise MissingObjectError(f"{type_name} {object_id} is missing")

    def get(self, object_id: str) -> Stored | None:
        if not re.fullmatch(_ID, object_id):
            raise BadRepositoryError(f"{object_id!r} is not an object id")
        self._open(len(object_id))
        if not (found := self._read_copies(object_id)):  # a repack may have moved it just now
            self._open_new_packs(len(object_id))
            found = self._read_copies(object_id)
        return found

    def has(self, object_id: str) -> bool:
        """Whether something is stored under this id. It is not read."""
        self._open(len(object_id))
        raw_id, name = RawObjectID(bytes.fromhex(object_id)), f"{object_id[:2]}/{object_id[2:]}"
        return any(raw_id in pack for pack in self._packs.values()) or any(
            os.path.lexists(f"{folder}/{name}") for folder in self._folders
        )

    def offset(self, object_id: str) -> int:
        """Where an object lies in the first pack that has it, or 0."""
        self._open(len(object_id))
        raw_id = RawObjectID(bytes.fromhex(object_id))
        packs = (pack for pack in self._packs.values() if raw_id in pack)
        return next((pack.index.object_offset(raw_id) for pack in packs), 0)

    def _open(self, id_length: int) -> None:
        if not self._folders:
            self._folders = _object_folders(self._own_folder)
            self._open_new_packs(id_length)

    def _read_copies(self, object_id: str) -> Stored | None:
        found = None
        for found in self._copies(object_id):
            check_limit(len(found.content), self.max_bytes, f"bytes in object {object_id}")
            type_name = TYPE_NAMES[found.type]
            if _hash(type_name, found.content, len(object_id)) != object_id:
                raise BadRepositoryError(f"{type_name} {object_id} does not match its id")
            if not self._every_copy:
                break
        return found

    def _copies(self, object_id: str) -> Iterator[Stored]:
        raw_id = RawObjectID(bytes.fromhex(object_id))
        for pack in self._packs.values():
            if raw_id in pack:
                yield Stored(*pack.get_raw(raw_id), pack)
        for folder in self._folders:
            if file := _open_regular(f"{folder}/{object_id[:2]}/{object_id[2:]}"):
                with file:
                    loose = ShaFile.from_file(
                        file,
                        ObjectID(object_id.encode()),
                        object_format=FORMATS[len(object_id)],
                        max_size=self.max_bytes,
                    )
                yield Stored(loose.type_num, loose.as_raw_string(), None)

    def _open_new_packs(self, id_length: int) -> None:
        for folder in self._folders:
            with contextlib.suppress(FileNotFoundError, NotADirectoryError):
                for name in os.listdir(f"{folder}/pack"):
                    base, extension = os.path.splitext(f"{folder}/pack/{name}")
                    if extension == ".idx" and base not in self._packs:
                        self._open_pack(base, id_length)

    def _open_pack(self, base: str, id_length: int) -> None:
        check_limit(len(self._packs) + 1, MAX_PACKS, "packs")
        opened = []
        for extension in (".idx", ".pack"):
            if not (file := _open_regular(base + extension)):
                return
            opened.append(self._open_files.enter_context(file))
            allow_memory(os.fstat(file.fileno()).st_size)
        index = load_pack_index_file(f"{base}.idx", opened[0], FORMATS[id_length])
        self._open_files.callback(index.close)
        data = PackData(f"{base}.pack", FORMATS[id_length], opened[1])
        self._open_files.callback(data.close)
        self._packs[base] = self._open_files.enter_context(Pack.from_objects(data, index))


def _object_folders(own: str) -> list[str]:
    if not os.path.isdir(own):
        raise BadRepositoryError("it has no folder of objects")
    folders = [os.path.realpath(own)]
    for folder in folders:  # the loop appends to this list
        for line in (read_file(f"{folder}/info/alternates", MAX_LIST_BYTES) or b"").split(b"\n"):
            if line.startswith(b'"'):  # quoted as in C
                line = line[1:-1].decode("unicode_escape").encode("latin-1")
            elif line.startswith(b"#"):
                continue
            if (other := os.path.realpath(os.path.join(folder, os.fsdecode(line)))) not in folders:
                folders.append(other)
                check_limit(len(folders), MAX_OBJECT_FOLDERS, "folders of objects")
    return folders


def _hash(type_name: str, content: bytes, id_length: int) -> str:
    digest = hashlib.new(FORMATS[id_length].name, f"{type_name} {len(content)}\0".encode())
    digest.update(content)
    return digest.hexdigest()


def file_or_tree(entry: TreeEntry | None) -> tuple[TreeEntry | None, str | None]:
    return (None, entry[1]) if entry and entry[0] == FOLDER else (entry, None)


def _open_regular(path: str) -> BinaryIO | None:
    """A regular file, or None if there is nothing. Opening a pipe or a device could do harm."""
    try:
        if stat.S_ISREG(os.lstat(path).st_mode):
            descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY)
            if stat.S_ISREG(os.fstat(descriptor).st_mode):
                return open(descriptor, "rb")
            os.close(descriptor)
    except (FileNotFoundError, NotADirectoryError):
        return None
    raise BadRepositoryError(f"{path!r} is not a regular file")


def read_file(path: str, limit: int) -> bytes | None:
    if not (file := _open_regular(path)):
        return None
    with file:
        size = os.fstat(file.fileno()).st_size
        check_limit(size, limit, f"bytes in {path!r}")
        return file.read(size)


def check_limit(count: int, limit: int, what: str) -> None:
    if count > limit:
        raise BadRepositoryError(f"there are over {limit:,} {what}")


def allow_memory(more_bytes: int) -> None:
    """Raise the limit on memory for the rest of this request."""
    if (limit := resource.getrlimit(resource.RLIMIT_AS)[0]) != resource.RLIM_INFINITY:
        set_soft_limit(resource.RLIMIT_AS, limit + more_bytes)


def set_soft_limit(which: int, limit: int) -> None:
    if which == resource.RLIMIT_AS and sys.platform != "linux":  # macOS refuses this limit
        return
    hard = resource.getrlimit(which)[1]
    resource.setrlimit(which, (limit if hard == resource.RLIM_INFINITY else min(limit, hard), hard))
