"""The checks that `git fsck` makes of one object or path. Each gives what is wrong, or None."""

import os
import re
import stat
from collections.abc import Sequence

from fumehood.runtimes.git.config_syntax import ConfigSyntaxError, parse

# What macOS leaves out when it compares names.
_INVISIBLE = re.compile(rb"\xe2\x80[\x8c-\x8f\xaa-\xae]|\xe2\x81[\xaa-\xaf]|\xef\xbb\xbf")
# With the short names, trailing dots and streams by which Windows reaches the same file.
_DOT_GIT = re.compile(rb"(?i)(?:\A|\\)(?:\.git|git~1)[. ]*(?:[:\\]|\Z)")
_GITMODULES = re.compile(rb"(?i)(?:\A|\\)(?:\.gitmodules|gitmod~[1-4]|gi7eba~\d)[. ]*(?::|\Z)")
_MODES = frozenset({0o100644, 0o100755, 0o100664, 0o120000, 0o040000, 0o160000})
_PERSON = rb"[^<>\n]* <[^<>\n]*> (?:0|[1-9]\d{0,17}) [+-]\d{4}\n"
_COMMIT = re.compile(rb"tree \w+\n(?:parent \w+\n)*author %scommitter %s" % (_PERSON, _PERSON))
_TAG = re.compile(rb"object \w+\ntype \w+\ntag [^\n]+\n(?:tagger %s|(?!tagger ))" % _PERSON)


def is_safe_name(name: bytes) -> bool:
    """Whether a checkout may create a file or folder of this name, on any system."""
    is_special = name in (b"", b".", b"..") or b"/" in name
    return not is_special and not _DOT_GIT.search(_INVISIBLE.sub(b"", name))


def is_gitmodules(name: bytes) -> bool:
    return bool(_GITMODULES.search(_INVISIBLE.sub(b"", name)))


def entry_fault(name: bytes, mode: int, object_id: str) -> str | None:
    """For one entry of a tree, or the last part of a path in the index."""
    if not is_safe_name(name):
        return f"has the forbidden name {os.fsdecode(name)!r}"
    if mode not in _MODES or not object_id.strip("0"):
        return f"has a bad mode or id for {os.fsdecode(name)!r}"
    if not stat.S_ISREG(mode) and is_gitmodules(name):
        return "has a .gitmodules that is not a file"
    return None


def order_fault(entries: Sequence[tuple[bytes, int, str]]) -> str | None:
    keys = [name + b"/" * stat.S_ISDIR(mode) for name, mode, _ in entries]
    if keys != sorted(keys) or len({name for name, _, _ in entries}) < len(entries):
        return "has names that are repeated or out of order"
    return None


def header_fault(content: bytes) -> str | None:
    """For a commit or a tag."""
    header, blank, _ = content.partition(b"\n\n")
    if b"\0" in header or not (blank or header.endswith(b"\n")):
        return "has a malformed header"
    if not (_COMMIT.match(content) or _TAG.match(content)):
        return "has a malformed name, address or date"
    return None


def gitmodules_fault(content: bytes) -> str | None:
    try:
        settings = [each for each in parse(os.fsdecode(content)) if each.section == "submodule"]
    except ConfigSyntaxError:
        return None  # git then uses none of it
    unsafe = {"url": r"(?i)\A-|\n|%0a|\A(\.\.?/)+[:/]", "path": r"\A-", "update": r"\A!"}
    for setting in settings:
        name, pattern = setting.subsection, unsafe.get(setting.name)
        if name is not None and (not name or ".." in re.split(r"[/\\]", name)):
            return f"is a .gitmodules with the unsafe name {name!r}"
        if pattern and re.search(pattern, setting.value or ""):
            return f"is a .gitmodules with an unsafe {setting.name}"
    return None
