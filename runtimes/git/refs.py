"""Read the branches and HEAD of a repository that may be hostile. No link in it is followed."""

import contextlib
import os
import re
import stat
from collections.abc import Iterator

from fumehood.runtimes.git.errors import UnreadableError

MAX_PACKED_BYTES = 256 * 2**20  # about three million refs
MAX_REF_BYTES = 8192  # "ref: " and a path
MAX_LOOSE_REFS = 200_000  # folders included
MAX_REF_DEPTH = 64  # of folders under refs/heads
MAX_SYMBOLIC_REFS = 5  # in one chain, the same as git's limit

_ID = "[0-9a-fA-F]{40}(?:[0-9a-fA-F]{24})?"
_OBJECT_ID = re.compile(_ID)
_LOOSE = re.compile(rf"({_ID})(?:[ \t\r\n\0]|\Z)")
_BRANCHES = "refs/heads/"
_OF_ONE_WORKTREE = ("refs/bisect/", "refs/worktree/", "refs/rewritten/")
_READ = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY


def is_object_id(text: str) -> bool:
    """Whether `text` is a whole SHA-1 or SHA-256 id, in lower case as git writes it."""
    return bool(_OBJECT_ID.fullmatch(text)) and text == text.lower()


def branch_tips(common_folder: str) -> dict[str, str]:
    """The commit id of each branch, by full name. Symbolic and broken refs are left out.

    A reftable repository has none. Going past a limit raises UnreadableError.
    """
    # Loose refs first: `git pack-refs` removes them only after it has written the packed ones.
    loose = _loose_branches(common_folder)
    tips = packed_tips(_read(common_folder, "packed-refs", MAX_PACKED_BYTES) or "")
    for name, text in loose.items():
        if match := _LOOSE.match(text):
            tips[name] = match[1].lower()
        else:
            tips.pop(name, None)
    return tips


def packed_tips(text: str) -> dict[str, str]:
    """The branches in the text of a packed-refs file."""
    return dict(_packed(text, _BRANCHES))


def packed_refs(text: str) -> dict[str, str]:
    """All refs in the text of a packed-refs file."""
    return dict(_packed(text, "refs/"))


def loose_value(text: str) -> str | None:
    """What a ref's file says: an id, or "ref: " and another ref's name. None if it is broken."""
    if text.startswith("ref:"):
        return "ref: " + text.removeprefix("ref:").strip(" \t\r\n")
    return match[1].lower() if (match := _LOOSE.match(text)) else None


def head(git_folder: str, common_folder: str) -> str | None:
    """The id of the commit that is checked out, or None if there is none."""
    return resolve(git_folder, common_folder, "HEAD")


def resolve(git_folder: str, common_folder: str, name: str) -> str | None:
    """The id that a ref has, by its full name, or None if there is no such ref."""
    for _ in range(MAX_SYMBOLIC_REFS + 1):
        is_own = name == "HEAD" or name.startswith(_OF_ONE_WORKTREE)
        text = _read(git_folder if is_own else common_folder, name, MAX_REF_BYTES)
        if text is None:
            packed = _read(common_folder, "packed-refs", MAX_PACKED_BYTES) or ""
            return dict(_packed(packed, name)).get(name)
        if not text.startswith("ref:"):
            return match[1].lower() if (match := _LOOSE.match(text)) else None
        name = text.removeprefix("ref:").strip(" \t\r\n")
        if not name.startswith("refs/") or ".." in name or "\0" in name:
            return None
    return None


def _packed(text: str, prefix: str) -> Iterator[tuple[str, str]]:
    # A search for the prefix passes over tags and remotes far faster than a loop over lines.
    end = 0
    while (at := text.find(f" {prefix}", end)) >= 0:
        start = text.rfind("\n", 0, at) + 1
        end = found if (found := text.find("\n", at)) >= 0 else len(text)
        if _OBJECT_ID.fullmatch(text, start, at):
            yield text[at + 1 : end], text[start:at].lower()


def _loose_branches(common_folder: str) -> dict[str, str]:
    texts: dict[str, str] = {}
    pending, count = [_BRANCHES], 0
    while pending:
        folder = pending.pop()
        if folder.count("/") - _BRANCHES.count("/") > MAX_REF_DEPTH:
            raise _past_limit(common_folder, f"{MAX_REF_DEPTH} levels of folders of branches")
        with (
            contextlib.suppress(OSError),
            _open_folder(common_folder, folder) as descriptor,
            os.scandir(descriptor) as entries,
        ):
            for entry in entries:
                if (count := count + 1) > MAX_LOOSE_REFS:
                    raise _past_limit(common_folder, f"{MAX_LOOSE_REFS:,} loose branches")
                if entry.name.startswith(".") or entry.name.endswith(".lock"):
                    continue
                name = folder + entry.name
                if entry.is_dir(follow_symlinks=False):
                    pending.append(f"{name}/")
                    continue
                text = _read_at(descriptor, common_folder, name, MAX_REF_BYTES)
                if text is not None:
                    texts[name] = text
    return texts


@contextlib.contextmanager
def _open_folder(top: str, relative: str) -> Iterator[int]:
    descriptor = os.open(top, os.O_RDONLY | os.O_DIRECTORY)
    try:
        for part in filter(None, relative.split("/")):
            outer, descriptor = descriptor, os.open(part, _READ | os.O_DIRECTORY, dir_fd=descriptor)
            os.close(outer)
        yield descriptor
    finally:
        os.close(descriptor)


def _read(top: str, name: str, limit: int) -> str | None:
    try:
        with _open_folder(top, os.path.dirname(name)) as descriptor:
            return _read_at(descriptor, top, name, limit)
    except OSError:
        return None


def _read_at(folder: int, top: str, name: str, limit: int) -> str | None:
    """A file's text, or None if there is no file. A link, a pipe or a device reads as empty."""
    leaf = os.path.basename(name)
    try:
        mode = os.lstat(leaf, dir_fd=folder).st_mode
        if not stat.S_ISREG(mode):
            return None if stat.S_ISDIR(mode) else ""
        descriptor = os.open(leaf, _READ, dir_fd=folder)
        try:
            if (size := os.fstat(descriptor).st_size) > limit:
                raise _past_limit(top, f"{limit:,} bytes in {name!r}")
            return os.fsdecode(os.read(descriptor, size))
        finally:
            os.close(descriptor)
    except FileNotFoundError:
        return None
    except OSError:
        return ""


def _past_limit(folder: str, what: str) -> UnreadableError:
    return UnreadableError(f"cannot read the git repository {folder!r}: there are over {what}")
