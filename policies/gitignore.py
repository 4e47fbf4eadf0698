"""Gitignore patterns, read as git reads them."""

import os
import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from fumehood.policies.errors import PolicyError


class Rule(NamedTuple):
    expression: bytes  # matches a whole path from the patterns' folder, with no final slash
    ignores: bool  # False for a "!" pattern
    only_folders: bool


def parse_line(line: bytes) -> Rule | None:
    """The rule of one line, or None for a comment or a pattern that can match nothing."""
    # Imported late, because most policies hide nothing.
    from dulwich import wildmatch  # noqa: PLC0415

    pattern = line.rstrip(b" ")
    if pattern != line and _ends_in_escape(pattern):
        pattern += b" "
    ignores, only_folders = not pattern.startswith(b"!"), pattern.endswith(b"/")
    pattern = pattern.removeprefix(b"!").removesuffix(b"/")
    if not pattern or line.startswith(b"#") or _ends_in_escape(pattern):
        return None
    prefix = b"" if b"/" in pattern else b"(?>(?:.*/)?)"
    # Two spellings that dulwich reads otherwise than git: "\/", and "***" for "**".
    pattern = re.sub(rb"\\(/)|(\\.)", rb"\1\2", pattern.removeprefix(b"/"))
    pattern = re.sub(rb"(?<![^/])\*{3,}(?![^/])", b"**", pattern)
    try:
        return Rule(prefix + wildmatch.translate(pattern), ignores, only_folders)
    except wildmatch.MalformedPattern:
        return None


def _ends_in_escape(pattern: bytes) -> bool:
    return (len(pattern) - len(pattern.rstrip(b"\\"))) % 2 == 1


def for_hiding(patterns: Sequence[str]) -> list[str]:
    """The patterns of `filesystem.hide`, in the form in which they are matched.

    `a/**` becomes `/a/` unless an exception follows. It hides the same files, with one mount.
    """
    last = max((at for at, each in enumerate(patterns) if each.startswith("!")), default=-1)
    trimmed = (re.sub(r"(?<!\\)\s+\Z", "", each) for each in patterns)
    return [
        re.sub(r"(?s)\A/?(.*[^/*].*?)(/\*\*)+\Z", r"/\1/", each) if at > last else each
        for at, each in enumerate(trimmed)
    ]


class HidePatterns:
    """The patterns of `filesystem.hide` that apply in one folder. Names are relative to it."""

    def __init__(self, patterns: Sequence[str]) -> None:
        rules = []
        for text in for_hiding(patterns):
            if rule := parse_line(os.fsencode(text)):
                rules.append(rule)
            elif not text.startswith("!") and text != "/":  # that is the folder's own whole path
                raise PolicyError(f"filesystem.hide: {text!r:.60} can match nothing; mend it")
        self._for_folders = _Alternatives(reversed(rules))
        self._for_files = _Alternatives(rule for rule in reversed(rules) if not rule.only_folders)

    def matches(self, name: str, is_folder: bool) -> bool:
        """Whether the last pattern that matches this very entry hides it."""
        return (self._for_folders if is_folder else self._for_files).ignores(os.fsencode(name))

    def hides(self, name: str, is_folder: bool) -> bool:
        """Whether it matches, or lies in a folder that does. No exception reaches into one."""
        folders = (name[: slash.start()] for slash in re.finditer("/", name))
        return self.matches(name, is_folder) or any(self.matches(each, True) for each in folders)


class _Alternatives:
    """Rules as one expression, in which the first that matches decides."""

    def __init__(self, rules: Iterable[Rule]) -> None:
        self._rules = list(rules)
        joined = b"|".join(b"(%s)" % rule.expression for rule in self._rules)
        self._expression = re.compile(joined or b"(?!)", re.DOTALL)

    def ignores(self, path: bytes) -> bool:
        found = self._expression.fullmatch(path)
        return bool(found and found.lastindex and self._rules[found.lastindex - 1].ignores)
