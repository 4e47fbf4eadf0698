"""What a repository's refs, stash and checkouts are at one moment, in a layer or on the host."""

import hashlib
import json
import os
import re
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import NamedTuple

from dulwich.refs import Ref, check_ref_format

from fumehood.capabilities.workspace.review.git import trees
from fumehood.capabilities.workspace.review.git.trees import Tree, join
from fumehood.runtimes.git import refs
from fumehood.runtimes.git.errors import UnreadableError

MAX_REFS = 500_000
MAX_LIST_BYTES = 16 << 20  # of the stash's log, the list of shallow commits, or a config
MAX_NAME_PART_BYTES = 250  # so that ".lock" still fits in a file's name
MAX_NAME_BYTES = 1024

STASH = "refs/stash"
RECORD = "fumehood-agreed.json"
# By what git knows that one of these is in progress.
OPERATIONS = {
    "rebase-merge": "rebase",
    "rebase-apply": "rebase",
    "MERGE_HEAD": "merge",
    "CHERRY_PICK_HEAD": "cherry-pick",
    "REVERT_HEAD": "revert",
    "sequencer": "series of picks",
    "BISECT_START": "bisect",
}

_APPLIED = re.compile("refs/(heads|tags|remotes|notes)/")
_STASH_LINE = re.compile(r"(?m)^[0-9a-f]+ ([0-9a-f]+) ([^\t\n]*)\t?([^\n]*)$")


@dataclass
class Agreed:
    """What has been applied since the start, and so overrides a git folder's own files.

    It is kept in the layer of what was applied, and never reaches the host or a sandbox.
    """

    refs: dict[str, str | None] = field(default_factory=dict)  # None: deleted
    stash: list[str] | None = None
    heads: dict[str, str] = field(default_factory=dict)  # by git folder
    finished: list[str] = field(default_factory=list)  # git folders whose operation has ended
    notes: list[str] = field(default_factory=list)  # that an apply has passed over

    @classmethod
    def read(cls, tree: Tree, folder: str) -> "Agreed":
        try:
            found = cls(**json.loads(trees.read(tree, join(folder, RECORD), 1 << 28) or b"{}"))
            texts = [*filter(None, found.refs.values()), *found.heads.values()]
            texts += [*(found.stash or ()), *found.finished, *found.notes]
            return found if all(isinstance(text, str) for text in texts) else cls()
        except (ValueError, TypeError, AttributeError, RecursionError, UnreadableError):
            return cls()  # an earlier sandbox left a file of this name

    def to_bytes(self) -> bytes:
        return json.dumps(asdict(self)).encode()


class StashEntry(NamedTuple):
    id: str
    who: str = ""  # a name, an address and a date
    message: str = ""


class RefsState(NamedTuple):
    refs: Mapping[str, str] = {}  # an id, "ref: " and a name, or "" for a broken one
    stash: tuple[StashEntry, ...] = ()  # the oldest first
    shallow: tuple[str, ...] = ()

    @property
    def tips(self) -> list[str]:
        return [*filter(refs.is_object_id, self.refs.values()), *(each.id for each in self.stash)]


class CheckoutState(NamedTuple):
    head: str = ""  # as in RefsState.refs
    commit: str | None = None
    operation: Mapping[str, str] = {}  # a digest of each file of a merge or rebase in progress

    @property
    def branch(self) -> str | None:
        return target_of(self.head)


def target_of(value: str | None) -> str | None:
    """The ref that a symbolic ref's value names."""
    return value[5:] if value and value.startswith("ref: ") else None


def resolve(all_refs: Mapping[str, str], value: str | None) -> str | None:
    for _ in range(refs.MAX_SYMBOLIC_REFS + 1):
        if not (name := target_of(value)):
            return value or None
        value = all_refs.get(name)
    return None


def is_applied_name(name: str) -> bool:
    """Whether this is the valid name of a branch, a tag, a remote's branch or notes."""
    encoded = os.fsencode(name)
    return (
        bool(_APPLIED.match(name))
        and check_ref_format(Ref(encoded))
        and not re.match(r"refs/(heads|tags)/(-|HEAD\Z)", name)
        and len(encoded) <= MAX_NAME_BYTES
        and max(map(len, encoded.split(b"/"))) <= MAX_NAME_PART_BYTES
    )


def read_text(tree: Tree, name: str, limit: int = MAX_LIST_BYTES) -> str:
    return os.fsdecode(trees.read(tree, name, limit) or b"")


def read_refs(tree: Tree, folder: str, agreed: Agreed | None = None) -> RefsState:
    # Loose refs first: git removes them only after it has written the packed ones.
    found, prefix = dict[str, str](), len(join(folder, "refs")) - len("refs")
    for count, entry in enumerate(trees.files_under(tree, join(folder, "refs"))):
        if count >= MAX_REFS:
            raise UnreadableError(f"there are over {MAX_REFS:,} refs")
        name = entry.path[prefix:]
        is_ref = not name.endswith(".lock") and "/." not in name
        if is_ref and (value := _value(tree, entry.path)) is not None:
            found[name] = value
    packed = read_text(tree, join(folder, "packed-refs"), refs.MAX_PACKED_BYTES)
    found = refs.packed_refs(packed) | found
    if len(found) > MAX_REFS:
        raise UnreadableError(f"there are over {MAX_REFS:,} refs")
    stash = _read_stash(tree, folder, found.pop(STASH, ""))
    if agreed:
        found = {name: value for name, value in (found | agreed.refs).items() if value is not None}
        stash = stash if agreed.stash is None else list(map(StashEntry, agreed.stash))
    shallow = filter(refs.is_object_id, read_text(tree, join(folder, "shallow")).split())
    return RefsState(found, tuple(stash), tuple(shallow))


def _value(tree: Tree, name: str) -> str | None:
    try:
        content = trees.read(tree, name, refs.MAX_REF_BYTES)
    except UnreadableError:
        return ""
    return None if content is None else refs.loose_value(os.fsdecode(content)) or ""


def _read_stash(tree: Tree, folder: str, tip: str) -> list[StashEntry]:
    if not refs.is_object_id(tip):
        return []
    lines = _STASH_LINE.findall(read_text(tree, join(folder, f"logs/{STASH}")))
    entries = [StashEntry(*line) for line in lines if refs.is_object_id(line[0])]
    entries = [entry for entry in entries if entry.id.strip("0")]
    return entries if any(entry.id == tip for entry in entries) else [*entries, StashEntry(tip)]


def read_checkout(
    tree: Tree, folder: str, state: RefsState, agreed: Agreed | None = None
) -> CheckoutState:
    """`folder` is the git folder of the repository, or of one of its linked worktrees."""
    head = (agreed and agreed.heads.get(folder)) or _value(tree, join(folder, "HEAD")) or ""
    operation = {}
    for marker in () if agreed and folder in agreed.finished else OPERATIONS:
        if entry := tree.lookup(path := join(folder, marker)):
            for each in trees.files_under(tree, path) if entry.kind == "directory" else [entry]:
                content = trees.read(tree, each.path, refs.MAX_PACKED_BYTES) or b""
                name = marker + each.path[len(path) :]
                operation[name] = hashlib.sha256(content).hexdigest()
    return CheckoutState(head, resolve(state.refs, head), operation)


def operation_name(operation: Mapping[str, str]) -> str:
    markers = {name.partition("/")[0] for name in operation}
    return next(name for marker, name in OPERATIONS.items() if marker in markers)
