"""The program that reads a hostile repository's objects and index for `objects.ObjectReader`.

It runs as a script, with limits on memory and time, and loads only its own folder. Its
arguments are the seconds that a request may take, then the folders to look for dulwich in.

Its stdin is a socket. A request is (method, arguments), and the answer is (True, result) or
(False, reason). Each is in marshal's format, after its length in eight bytes.
"""

import contextlib
import heapq
import marshal
import os
import resource
import signal
import sys
import types
import zlib
from collections.abc import Callable, Iterator, Sequence
from importlib.machinery import PathFinder
from typing import Any

if __name__ == "__main__":
    # Add only the folders of these two packages, so no other folder can supply a module to dulwich.
    for _package in ("dulwich", "typing_extensions"):
        sys.path += [path for path in sys.argv[2:] if PathFinder.find_spec(_package, [path])][:1]
    # Empty packages, through which only this folder's modules can be imported.
    for _package in ("fumehood", "fumehood.runtimes", "fumehood.runtimes.git"):
        sys.modules[_package] = types.ModuleType(_package)
    sys.modules[_package].__path__ = [os.path.dirname(__file__)]

from fumehood.runtimes.git import history, packing
from fumehood.runtimes.git.index_file import (
    MAX_INDEX_BYTES,
    DamagedIndexError,
    IndexEntry,
    whole_index,
)
from fumehood.runtimes.git.object_store import (
    FOLDER,
    MAX_LIST_BYTES,
    MAX_MEMORY_BYTES,
    MAX_OBJECT_BYTES,
    MAX_PACKS,
    BadRepositoryError,
    CommitHeader,
    MissingObjectError,
    Objects,
    TreeEntry,
    check_limit,
    file_or_tree,
    read_file,
    set_soft_limit,
)

MAX_ANSWER_BYTES = 128 * 2**20
HISTORY_COMMITS = 2000


def files(common_folder: str, commit: str, names: Sequence[str]) -> dict[str, TreeEntry]:
    with contextlib.closing(Objects(common_folder)) as objects:
        root = objects.commit(commit).tree
        entries = ((name, objects.find(root, name)) for name in names)
        found = {name: entry for name, entry in entries if entry and entry[0] != FOLDER}
        for entry in set(found.values()):
            with contextlib.suppress(MissingObjectError):
                objects.content(entry)  # verify its hash: git checks out forged blobs silently
        return found


def changed(common_folder: str, old: str | None, new: str) -> dict[str, TreeEntry | None]:
    with contextlib.closing(Objects(common_folder)) as objects:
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
    with contextlib.closing(Objects(common_folder)) as objects:
        for name, entry in _index_entries(git_folder, objects, names).items():
            content = objects.content(entry)
            size += len(content)
            check_limit(size, MAX_ANSWER_BYTES, "bytes in the staged files")
            found[name] = entry[0], content
    return found


def tracked(git_folder: str, names: Sequence[str]) -> set[str]:
    common = os.fsdecode(read_file(f"{git_folder}/commondir", MAX_LIST_BYTES) or b"")
    with contextlib.closing(Objects(os.path.join(git_folder, common.rstrip("\r\n")))) as objects:
        found = _index_entries(git_folder, objects, names)
    return {part for name in found for part in _with_parents(name)} & set(names)


def in_history(common_folder: str, tips: Sequence[str], names: Sequence[str]) -> set[str]:
    not_found = set(names)
    with contextlib.closing(Objects(common_folder, every_copy=False)) as objects:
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
    with contextlib.closing(Objects(common_folder)) as objects:
        return list(objects.commit(commit).parents)


def ancestors_among(common_folder: str, commit: str, others: Sequence[str]) -> set[str]:
    with contextlib.closing(Objects(common_folder, every_copy=False)) as objects:
        return {each for each, _ in _history(objects, [commit])}.intersection(others)


def _history(objects: Objects, tips: Sequence[str]) -> Iterator[tuple[str, CommitHeader]]:
    """Yield `(id, commit)` for the newest HISTORY_COMMITS commits reachable from the tips."""
    seen: set[str] = set()
    newest: list[tuple[int, str, CommitHeader]] = []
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


def _with_parents(name: str) -> Iterator[str]:
    while name:
        yield name
        name = name.rpartition("/")[0]


def _index_entries(git_folder: str, objects: Objects, names: Sequence[str]) -> dict[str, TreeEntry]:
    """The entries that are, or lie under, one of the names. In a conflict, "ours" is taken."""
    wanted, found = set(names), {}
    for entry in sorted(_read_index(git_folder), key=lambda entry: entry.stage in (0, 2)):
        name = os.fsdecode(entry.name).rstrip("/")
        is_wanted = not wanted.isdisjoint(_with_parents(name))
        if entry.mode != FOLDER:
            if is_wanted:
                found[name] = entry.mode, entry.id
            continue
        # A sparse index has one entry for a whole folder.
        inside = {name: (FOLDER, entry.id)} if is_wanted else _inside(objects, entry, wanted)
        for inner, inner_entry in inside.items():
            file, tree = file_or_tree(inner_entry)
            if file:
                found[inner] = file
            found |= {f"{inner}/{path}": e for path, e in objects.differences(None, tree) if e}
    return found


def _inside(objects: Objects, folder: IndexEntry, names: set[str]) -> dict[str, TreeEntry]:
    prefix = os.fsdecode(folder.name)  # ends in "/"
    under = (name for name in names if name.startswith(prefix))
    return {n: entry for n in under if (entry := objects.find(folder.id, n.removeprefix(prefix)))}


def _read_index(git_folder: str) -> list[IndexEntry]:
    return whole_index(lambda leaf: read_file(f"{git_folder}/{leaf}", MAX_INDEX_BYTES))


_METHODS: dict[str, Callable[..., Any]] = {
    "files": files,
    "changed": changed,
    "staged": staged,
    "tracked": tracked,
    "in_history": in_history,
    "parents": parents,
    "ancestors_among": ancestors_among,
    "describe_moves": history.describe_moves,
    "are_ancestors": history.are_ancestors,
    "tree_changes": history.tree_changes,
    "make_pack": packing.make_pack,
}


def _answer(method: str, arguments: Sequence[Any]) -> bytes:
    try:
        answer = marshal.dumps((True, _METHODS[method](*arguments)))
        check_limit(len(answer), MAX_ANSWER_BYTES, "bytes in the answer")
        return answer
    except (BadRepositoryError, DamagedIndexError) as error:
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
    set_soft_limit(resource.RLIMIT_CORE, 0)
    with contextlib.suppress(ValueError):  # over what macOS allows
        set_soft_limit(resource.RLIMIT_NOFILE, 4 * MAX_PACKS + 64)  # two files, and their maps
    with open(0, "rb") as requests, open(os.dup(0), "wb") as answers:
        while size := requests.read(8):
            set_soft_limit(resource.RLIMIT_AS, MAX_MEMORY_BYTES)
            # The parent enforces the timeout too. This alarm ends us if the parent has died.
            signal.setitimer(signal.ITIMER_REAL, float(sys.argv[1]) + 1)
            answer = _answer(*marshal.loads(requests.read(int.from_bytes(size))))
            signal.setitimer(signal.ITIMER_REAL, 0)
            answers.write(len(answer).to_bytes(8))
            answers.write(answer)
            answers.flush()


if __name__ == "__main__":
    main()
