"""What the broker asks the holder, and how the holder answers. No I/O.

The broker asks about a call on a guarded name, and waits. The verdict is a negative errno, or:

    PROCEED      make the call on the host's folder after all
    DONE         the holder has done what the call asks
    USE_SHADOW   make the call on the shadow that the answer names, then send one byte

The holder counts up in shared memory when the rules have changed, and when a survey is due before
the next write. The broker then asks for those.
"""

import os
import struct
from collections.abc import Iterable
from enum import IntEnum, StrEnum
from typing import NamedTuple

COUNTERS = struct.Struct("=III")  # rules version, survey version, and 1 to ask before git runs
QUESTION = struct.Struct("=IIIII")  # kind, flags, mode, and the lengths of two texts
_ANSWER = struct.Struct("=iI")  # the verdict, and the length of a text
MAX_TEXT = 8192

PROCEED, DONE, USE_SHADOW = 0, 1, 2


class Ask(IntEnum):
    RULES = 0
    SURVEY = 1
    RECOVER = 2  # the sandbox's mounts have changed, so a hidden file may be exposed
    READ = 3
    OPEN = 4
    ALTER = 5  # change a mode, owner, time, size or extended attribute
    MKDIR = 6
    MKNOD = 7  # create a FIFO or a socket, or give an open file a name
    SYMLINK = 8
    UNLINK = 9
    RMDIR = 10
    RENAME = 11
    LINK = 12
    GIT = 13  # a program named git is about to run


class Question(NamedTuple):
    kind: Ask
    flags: int  # of an open or a rename
    mode: int
    path: str
    other: str  # the second path, or a link's text


class Rule(StrEnum):
    """The kinds of rule that make the broker ask the holder. Letter case is ignored."""

    NAME = "n"  # a name at any depth, and everything below it
    PART = "p"  # "FOLDER/PREFIX": the names with that prefix in a folder of that name
    PART_FOLDER = "f"
    PACKAGES = "k"  # a package folder: only git's names count below it
    GIT_PART = "g"
    GIT_CONFIG = "c"  # a file in a git folder whose reads are checked too
    GUARDED_PATH = "w"  # a path, and everything below it
    HIDDEN_PATH = "h"  # like GUARDED_PATH, but reads are checked too
    PARENT_PATH = "a"  # this path alone, not what is below it
    LINKED_INODE = "i"
    SHADOWED_FOLDER = "d"  # the inode of a folder whose listing must be corrected
    UNLISTED = "u"  # "INODE/NAME": left out of that folder's listing


def encode_rules(rules: Iterable[tuple[Rule, str | int]]) -> bytes:
    return os.fsencode("".join(f"{kind}{text}\0" for kind, text in rules))


def encode_answer(verdict: int, text: bytes = b"") -> bytes:
    return _ANSWER.pack(verdict, len(text)) + text
