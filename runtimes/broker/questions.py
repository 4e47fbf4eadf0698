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

COUNTERS = struct.Struct("=III")  # the rules' version, the survey's, and 1 to ask about git
QUESTION = struct.Struct("=IIIII")  # kind, flags, mode, and the lengths of two texts
_ANSWER = struct.Struct("=iI")  # the verdict, and the length of a text
MAX_TEXT = 8192

PROCEED, DONE, USE_SHADOW = 0, 1, 2


class Ask(IntEnum):
    RULES = 0
    SURVEY = 1
    RECOVER = 2  # the sandbox's mounts have changed, so a hidden file may lie open
    READ = 3
    OPEN = 4
    ALTER = 5  # a mode, owner, time, size or extended attribute
    MKDIR = 6
    MKNOD = 7  # a FIFO, a socket, or a name for an open file
    SYMLINK = 8
    UNLINK = 9
    RMDIR = 10
    RENAME = 11
    LINK = 12
    GIT = 13  # a program of that name is about to run


class Question(NamedTuple):
    kind: Ask
    flags: int  # of an open or a rename
    mode: int
    path: str
    other: str  # the second path, or a link's text


class Rule(StrEnum):
    """What makes the broker ask. Letter case is ignored."""

    NAME = "n"  # at any depth, and all below it
    PART = "p"  # "FOLDER/START": the names in such a folder that start so
    PART_FOLDER = "f"
    PACKAGES = "k"  # below it, only git's names count
    GIT_PART = "g"
    GIT_CONFIG = "c"  # a git part of which reads matter too
    GUARDED_PATH = "w"  # and all below it
    HIDDEN_PATH = "h"  # and all below it; reads matter too
    PARENT_PATH = "a"  # only itself
    LINKED_INODE = "i"
    SHADOWED_FOLDER = "d"  # an inode: its listing needs correcting
    UNLISTED = "u"  # "INODE/NAME": left out of that folder's listing


def encode_rules(rules: Iterable[tuple[Rule, str | int]]) -> bytes:
    return os.fsencode("".join(f"{kind}{text}\0" for kind, text in rules))


def encode_answer(verdict: int, text: bytes = b"") -> bytes:
    return _ANSWER.pack(verdict, len(text)) + text
