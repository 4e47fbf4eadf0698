"""The program that reads a hostile repository's objects and index for `objects.ObjectReader`.

It runs as a script, with limits on memory and time, and loads no package of fumehood. Its
arguments are the seconds that a request may take, then the folders to look for dulwich in.

Its stdin is a socket. A request is (method, arguments), and the answer is (True, result) or
(False, reason). Each is in marshal's format, after its length in eight bytes.
"""

import contextlib
import hashlib
import heapq
import marshal
import os
import re
import resource
import signal
import stat
import struct
import sys
import zlib
from collections.abc import Callable, Iterator, Sequence
from importlib.machinery import PathFinder
from typing import TYPE_CHECKING, Any, BinaryIO, NamedTuple

if __name__ == "__main__":
    # Add only the folders of these two packages, so no other folder can supply a module to dulwich.
    for _package in ("dulwich", "typing_extensions"):
        sys.path += [path for path in sys.argv[2:] if PathFinder.find_spec(_package, [path])][:1]

from dulwich.object_format import SHA1, SHA256
from dulwich.objects import ObjectID, RawObjectID, ShaFile, parse_tree
from dulwich.pack import Pack, PackData, load_pack_index_file

if TYPE_CHECKING or __package__:
    from fumehood.runtimes.git.index_file import DamagedIndexError, IndexEntry, IndexFile
else:
    sys.path.append(os.path.dirname(__file__))
    from index_file import DamagedIndexError, IndexEntry, IndexFile

MAX_MEMORY_BYTES = 2**30  # besides the packs, which are mapped
MAX_OBJECT_BYTES = 64 * 2**20
MAX_ANSWER_BYTES = 128 * 2**20
MAX_INDEX_BYTES = 256 * 2**20
MAX_LIST_BYTES = 2**20  # of `alternates` and `commondir`
MAX_OBJECT_FOLDERS = 64  # the repository's own and its alternates
MAX_PACKS = 2000
MAX_TREE_ENTRIES = 1_000_000  # visited in one request: a few trees can name billions of paths
MAX_TREE_DEPTH = 2048  # the same as git's limit
HISTORY_COMMITS = 2000

_COMMIT, _TREE, _BLOB = 1, 2, 3
_TYPE_NAMES = {_COMMIT: "commit", _TREE: "tree", _BLOB: "blob"}
_FOLDER, _SUBMODULE = 0o040000, 0o160000
_FORMATS = {40: SHA1, 64: SHA256}  # by the length of an id
_ID = "[0-9a-f]{40}(?:[0-9a-f]{24})?"
_COMMIT_START = re.compile(rf"tree ({_ID})\n((?:parent {_ID}\n)*)(?!parent )".encode())
_COMMIT_TIME = re.compile(rb"\ncommitter [^\n]*> (\d{1,19}) ")

_Entry = tuple[int, str]  # a mode and an object id


class BadRepositoryError(Exception):
    """The repository is damaged, forged or past a limit."""


class MissingObjectError(BadRepositoryError):
    """An object is not there, which is normal in a shallow or partial clone."""


class _Commit(NamedTuple):
    tree: str
    parents: list[str]
    time: int


def files(common_folder: str, commit: str, names: Sequence[str]) -> dict[str, _Entry]:
    with contextlib.closing(_Objects(common_folder)) as objects:
        root = objects.commit(commit).tree
        entries = ((name, objects.find(root, name)) for name in names)
        found = {name: entry for name, entry in entries if entry and entry[0] != _FOLDER}
        for entry in set(found.values()):
            with contextlib.suppress(MissingObjectError):
                objects.content(entry)  # verify its hash: git checks out forged blobs silently
        return found


def changed(common_folder: str, old: str | None, new: str) -> dict[str, _Entry | None]:
    with contextlib.closing(_Objects(common_folder)) as objects:
        commit = objects.commit(new)
        before = None if old is None else objects.commit(old).tree
        if old is None and commit.parents:
            with contextlib.suppress(MissingObjectError):  # the edge of a shallow clone
                before = objects.commit(commit.parents[0]).tree
        return dict(objects.differences(before, commit.tree))


def staged(
    git_folder: str, common_folder: str, names: Sequence[str]
) -> dict[str, tuple[int, bytes]]:
    found, size = {}, 0
    with contextlib.closing(_Objects(common_folder)) as objects:
        for name, entry in _index_entries(git_folder, objects, names).items():
            content = objects.content(entry)
            size += len(content)
            _check(size, MAX_ANSWER_BYTES, "bytes in the staged files")
            found[name] = entry[0], content
    return found


def tracked(git_folder: str, names: Sequence[str]) -> set[str]:
    common = os.fsdecode(_read_file(f"{git_folder}/commondir", MAX_LIST_BYTES) or b"")
    with contextlib.closing(_Objects(os.path.join(git_folder, common.rstrip("\r\n")))) as objects:
        found = _index_entries(git_folder, objects, names)
    return {part for name in found for part in _with_parents(name)} & set(names)


def in_history(common_folder: str, tips: Sequence[str], names: Sequence[str]) -> set[str]:
    not_found = set(names)
    with contextlib.closing(_Objects(common_folder, every_copy=False)) as objects:
        for _, commit in _history(objects, tips):
            for name in list(not_found):
                with contextlib.suppress(MissingObjectError):
                    if objects.find(commit.tree, name):
                        not_found.remove(name)
            objects.forget_tree(commit.tree)  # root trees are rarely shared, and can be large
            if not not_found:
                break
    return set(names) - not_found


def parents(common_folder: str, commit: str) -> list[str]:
    with contextlib.closing(_Objects(common_folder)) as objects:
        return list(objects.commit(commit).parents)


def ancestors_among(common_folder: str, commit: str, others: Sequence[str]) -> set[str]:
    with contextlib.closing(_Objects(common_folder, every_copy=False)) as objects:
        return {each for each, _ in _history(objects, [commit])}.intersection(others)


def _history(objects: "_Objects", tips: Sequence[str]) -> Iterator[tuple[str, "_Commit"]]:
    """Yield `(id, commit)` for the newest HISTORY_COMMITS commits reachable from the tips."""
    seen: set[str] = set()
    newest: list[tuple[int, str, _Commit]] = []
    for _ in range(HISTORY_COMMITS):
        for commit_id in set(tips) - seen:
            seen.add(commit_id)
            with contextlib.suppress(MissingObjectError):
                commit = objects.commit(commit_id)
                heapq.heappush(newest, (-commit.time, commit_id, commit))
        if not newest:
            return
        _, commit_id, commit = heapq.heappop(newest)
        tips = commit.parents
        yield commit_id, commit


class _Objects:
    """A repository's objects for the length of one request, each checked against its id.

    Dulwich's own store is not used, since it would wait on a pipe and trust a multi-pack index.
    With `every_copy`, all copies of an object are checked, as git may read any of them.
    """

    def __init__(self, common_folder: str, every_copy: bool = True) -> None:
        self._own_folder, self._every_copy = f"{common_folder}/objects", every_copy
        self._folders: list[str] = []
        self._packs: dict[str, Pack] = {}
        self._trees: dict[str, dict[str, _Entry]] = {}
        self._open_files = contextlib.ExitStack()
        self._mapped_bytes = self._visited = 0

    def close(self) -> None:
        self._open_files.close()

    def commit(self, commit_id: str) -> _Commit:
        header = self._read(commit_id, _COMMIT).partition(b"\n\n")[0] + b"\n"
        if not (start := _COMMIT_START.match(header)):
            raise BadRepositoryError(f"commit {commit_id} is malformed")
        time = _COMMIT_TIME.search(header)
        parents = start[2].decode().split()[1::2]
        return _Commit(start[1].decode(), parents, int(time[1]) if time else 0)

    def content(self, entry: _Entry) -> bytes:
        return b"" if entry[0] == _SUBMODULE else self._read(entry[1], _BLOB)

    def find(self, tree_id: str, name: str) -> _Entry | None:
        entry: _Entry | None = (_FOLDER, tree_id)
        for part in name.split("/"):
            entry = self._tree(entry[1]).get(part) if entry and entry[0] == _FOLDER else None
        return entry

    def differences(
        self, old_tree: str | None, new_tree: str | None
    ) -> Iterator[tuple[str, _Entry | None]]:
        """Each path, other than a folder's, that differs between two trees, with its new state."""
        pending = [("", old_tree, new_tree)]
        while pending:
            prefix, *tree_ids = pending.pop()
            old, new = (self._tree(tree_id) if tree_id else {} for tree_id in tree_ids)
            self._visited += max(len(old), len(new))
            _check(self._visited, MAX_TREE_ENTRIES, "entries in the trees")
            _check(prefix.count("/"), MAX_TREE_DEPTH, "levels of folders")
            for name in sorted({name for name, _ in old.items() ^ new.items()}):
                (old_file, old_tree), (new_file, new_tree) = map(
                    _file_or_tree, (old.get(name), new.get(name))
                )
                if old_file != new_file:
                    yield prefix + name, new_file
                if old_tree != new_tree:
                    pending.append((f"{prefix}{name}/", old_tree, new_tree))

    def forget_tree(self, tree_id: str) -> None:
        self._trees.pop(tree_id, None)

    def _tree(self, tree_id: str) -> dict[str, _Entry]:
        if tree_id not in self._trees:
            entries = {}
            for name, mode, entry_id in parse_tree(self._read(tree_id, _TREE), len(tree_id) // 2):
                # With such a name, git could write a path that no lookup here would find.
                if name in (b"", b".", b"..") or b"/" in name or os.fsdecode(name) in entries:
                    raise BadRepositoryError(f"tree {tree_id} has a bad or repeated name")
                entries[os.fsdecode(name)] = _git_mode(mode), entry_id.decode()
            self._trees[tree_id] = entries
        return self._trees[tree_id]

    def _read(self, object_id: str, wanted_type: int) -> bytes:
        if not re.fullmatch(_ID, object_id):
            raise BadRepositoryError(f"{object_id!r} is not an object id")
        type_name = _TYPE_NAMES[wanted_type]
        if not self._folders:
            self._folders = _object_folders(self._own_folder)
            self._open_new_packs(len(object_id))
        content = self._read_copies(object_id, wanted_type)
        if content is None:  # a repack may have moved it just now
            self._open_new_packs(len(object_id))
            content = self._read_copies(object_id, wanted_type)
        if content is not None:
            return content
        if object_id == _hash(type_name, b"", len(object_id)):
            return b""  # git knows the empty tree without storing it
        raise MissingObjectError(f"{type_name} {object_id} is missing")

    def _read_copies(self, object_id: str, wanted_type: int) -> bytes | None:
        type_name, content = _TYPE_NAMES[wanted_type], None
        for found_type, content in self._copies(object_id):
            _check(len(content), MAX_OBJECT_BYTES, f"bytes in object {object_id}")
            if found_type != wanted_type:
                raise BadRepositoryError(f"object {object_id} is not a {type_name}")
            if _hash(type_name, content, len(object_id)) != object_id:
                raise BadRepositoryError(f"{type_name} {object_id} does not match its id")
            if not self._every_copy:
                break
        return content

    def _copies(self, object_id: str) -> Iterator[tuple[int, bytes]]:
        raw_id = RawObjectID(bytes.fromhex(object_id))
        for pack in self._packs.values():
            if raw_id in pack:
                yield pack.get_raw(raw_id)
        for folder in self._folders:
            if file := _open_regular(f"{folder}/{object_id[:2]}/{object_id[2:]}"):
                with file:
                    loose = ShaFile.from_file(
                        file,
                        ObjectID(object_id.encode()),
                        object_format=_FORMATS[len(object_id)],
                        max_size=MAX_OBJECT_BYTES,
                    )
                yield loose.type_num, loose.as_raw_string()

    def _open_new_packs(self, id_length: int) -> None:
        for folder in self._folders:
            with contextlib.suppress(FileNotFoundError, NotADirectoryError):
                for name in os.listdir(f"{folder}/pack"):
                    base, extension = os.path.splitext(f"{folder}/pack/{name}")
                    if extension == ".idx" and base not in self._packs:
                        self._open_pack(base, id_length)

    def _open_pack(self, base: str, id_length: int) -> None:
        _check(len(self._packs) + 1, MAX_PACKS, "packs")
        opened = []
        for extension in (".idx", ".pack"):
            if not (file := _open_regular(base + extension)):
                return
            opened.append(self._open_files.enter_context(file))
            self._mapped_bytes += os.fstat(file.fileno()).st_size
        _limit_memory(self._mapped_bytes)
        index = load_pack_index_file(f"{base}.idx", opened[0], _FORMATS[id_length])
        self._open_files.callback(index.close)
        data = PackData(f"{base}.pack", _FORMATS[id_length], opened[1])
        self._open_files.callback(data.close)
        self._packs[base] = self._open_files.enter_context(Pack.from_objects(data, index))


def _object_folders(own: str) -> list[str]:
    if not os.path.isdir(own):
        raise BadRepositoryError("it has no folder of objects")
    folders = [os.path.realpath(own)]
    for folder in folders:  # the loop appends to this list
        for line in (_read_file(f"{folder}/info/alternates", MAX_LIST_BYTES) or b"").split(b"\n"):
            if line.startswith(b'"'):  # quoted as in C
                line = line[1:-1].decode("unicode_escape").encode("latin-1")
            elif line.startswith(b"#"):
                continue
            if (other := os.path.realpath(os.path.join(folder, os.fsdecode(line)))) not in folders:
                folders.append(other)
                _check(len(folders), MAX_OBJECT_FOLDERS, "folders of objects")
    return folders


def _hash(type_name: str, content: bytes, id_length: int) -> str:
    digest = hashlib.new(_FORMATS[id_length].name, f"{type_name} {len(content)}\0".encode())
    digest.update(content)
    return digest.hexdigest()


def _git_mode(mode: int) -> int:
    """Normalise `mode` to one of the five modes that git uses."""
    kind = mode & 0o170000
    if kind == stat.S_IFREG:
        return 0o100755 if mode & stat.S_IXUSR else 0o100644
    return kind if kind in (stat.S_IFLNK, _FOLDER) else _SUBMODULE


def _file_or_tree(entry: _Entry | None) -> tuple[_Entry | None, str | None]:
    return (None, entry[1]) if entry and entry[0] == _FOLDER else (entry, None)


def _with_parents(name: str) -> Iterator[str]:
    while name:
        yield name
        name = name.rpartition("/")[0]


def _index_entries(git_folder: str, objects: _Objects, names: Sequence[str]) -> dict[str, _Entry]:
    """The entries that are, or lie under, one of the names. In a conflict, "ours" is taken."""
    wanted, found = set(names), {}
    for entry in sorted(_read_index(git_folder), key=lambda entry: entry.stage in (0, 2)):
        name = os.fsdecode(entry.name).rstrip("/")
        is_wanted = not wanted.isdisjoint(_with_parents(name))
        if entry.mode != _FOLDER:
            if is_wanted:
                found[name] = entry.mode, entry.id
            continue
        # A sparse index has one entry for a whole folder.
        inside = {name: (_FOLDER, entry.id)} if is_wanted else _inside(objects, entry, wanted)
        for inner, inner_entry in inside.items():
            file, tree = _file_or_tree(inner_entry)
            if file:
                found[inner] = file
            found |= {f"{inner}/{path}": e for path, e in objects.differences(None, tree) if e}
    return found


def _inside(objects: _Objects, folder: IndexEntry, names: set[str]) -> dict[str, _Entry]:
    prefix = os.fsdecode(folder.name)  # ends in "/"
    under = (name for name in names if name.startswith(prefix))
    return {n: entry for n in under if (entry := objects.find(folder.id, n.removeprefix(prefix)))}


def _read_index(git_folder: str) -> list[IndexEntry]:
    data = _read_file(f"{git_folder}/index", MAX_INDEX_BYTES)
    if data is None:
        return []
    entries, extensions, id_bytes = _parse_index(data)
    link = extensions.get(b"link", b"")
    if not any(link[:id_bytes]):
        return entries
    # A split index lists its changes to a shared one: replacements first, then additions.
    shared = _read_file(f"{git_folder}/sharedindex.{link[:id_bytes].hex()}", MAX_INDEX_BYTES)
    if shared is None:
        raise BadRepositoryError("the shared part of its index is missing")
    base = _parse_index(shared)[0]
    deleted, end = _parse_bitmap(link, id_bytes, len(base))
    replaced = sorted(_parse_bitmap(link, end, len(base))[0])
    for position, entry in zip(replaced, entries[: len(replaced)], strict=True):
        base[position] = entry._replace(name=base[position].name)
    kept = [entry for position, entry in enumerate(base) if position not in deleted]
    return kept + entries[len(replaced) :]


def _parse_index(data: bytes) -> tuple[list[IndexEntry], dict[bytes, bytes], int]:
    """An index file's entries, its extensions, and the size of an id in it."""
    try:
        index = IndexFile(data)
        entries = [entry._replace(mode=_git_mode(entry.mode)) for _, entry in index.entries()]
    except DamagedIndexError as error:
        raise BadRepositoryError(str(error)) from None
    return entries, index.extensions, index.id_bytes


def _parse_bitmap(data: bytes, at: int, size: int) -> tuple[set[int], int]:
    """The set bits of an EWAH bitmap of at most `size` bits, and where it ends."""
    if at == len(data):
        return set(), at
    (count,) = struct.unpack_from(">4xL", data, at)
    bits, position, literals = set[int](), 0, 0
    for word in struct.unpack_from(f">{count}Q", data, at + 8):
        if literals:
            bits.update(position + bit for bit in range(64) if word >> bit & 1)
            position, literals = position + 64, literals - 1
        else:
            run, literals = (word >> 1 & 0xFFFFFFFF) * 64, word >> 33
            _check(position + run, size + 64, "bits in a bitmap of the index")
            bits.update(range(position, position + run) if word & 1 else ())
            position += run
    return bits, at + 12 + 8 * count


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


def _read_file(path: str, limit: int) -> bytes | None:
    if not (file := _open_regular(path)):
        return None
    with file:
        size = os.fstat(file.fileno()).st_size
        _check(size, limit, f"bytes in {path!r}")
        return file.read(size)


def _check(count: int, limit: int, what: str) -> None:
    if count > limit:
        raise BadRepositoryError(f"there are over {limit:,} {what}")


def _limit_memory(mapped_bytes: int) -> None:
    if sys.platform == "linux":  # macOS refuses this limit
        _set_soft_limit(resource.RLIMIT_AS, MAX_MEMORY_BYTES + mapped_bytes)


def _set_soft_limit(which: int, limit: int) -> None:
    hard = resource.getrlimit(which)[1]
    resource.setrlimit(which, (limit if hard == resource.RLIM_INFINITY else min(limit, hard), hard))


_METHODS: dict[str, Callable[..., Any]] = {
    "files": files,
    "changed": changed,
    "staged": staged,
    "tracked": tracked,
    "in_history": in_history,
    "parents": parents,
    "ancestors_among": ancestors_among,
}


def _answer(method: str, arguments: Sequence[Any]) -> bytes:
    try:
        answer = marshal.dumps((True, _METHODS[method](*arguments)))
        _check(len(answer), MAX_ANSWER_BYTES, "bytes in the answer")
        return answer
    except BadRepositoryError as error:
        reason = str(error)
    except zlib.error as error:
        reason = f"an object is damaged, or has over {MAX_OBJECT_BYTES:,} bytes ({error})"
    except MemoryError:
        reason = f"reading it takes over {MAX_MEMORY_BYTES:,} bytes of memory"
    except Exception as error:  # dulwich raises many kinds, and may quote hostile bytes
        reason = f"{type(error).__name__}: {str(error)!r}"
    return marshal.dumps((False, reason))


def main() -> None:
    os.chdir("/")
    os.closerange(3, os.sysconf("SC_OPEN_MAX"))
    _set_soft_limit(resource.RLIMIT_CORE, 0)
    with contextlib.suppress(ValueError):  # over what macOS allows
        _set_soft_limit(resource.RLIMIT_NOFILE, 4 * MAX_PACKS + 64)  # two files, and their maps
    with open(0, "rb") as requests, open(os.dup(0), "wb") as answers:
        while size := requests.read(8):
            _limit_memory(0)
            # The parent enforces the timeout too. This alarm ends us if the parent has died.
            signal.setitimer(signal.ITIMER_REAL, float(sys.argv[1]) + 1)
            answer = _answer(*marshal.loads(requests.read(int.from_bytes(size))))
            signal.setitimer(signal.ITIMER_REAL, 0)
            answers.write(len(answer).to_bytes(8))
            answers.write(answer)
            answers.flush()


if __name__ == "__main__":
    main()
