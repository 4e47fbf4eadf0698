"""Parse and edit the text of a git config file, by git's own rules and in linear time.

A *key* is `section.name` or `section.subsection.name`; only the subsection keeps its case.
A *prefix* is a key without its name, so it ends in a dot. It is empty before the first header.
"""

import functools
import os
import re
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

_MAX_CACHED_LENGTH = 16 << 10
_BOM = os.fsdecode(b"\xef\xbb\xbf")
_STATEMENT = re.compile(
    r"""[ \t\r\n]*
    (?: (?P<comment>[\#;][^\n]*)
      | (?P<header>\[(?P<section>[A-Za-z0-9.-]*)
          (?:[ \t\r]+"(?P<subsection>(?:[^"\\\n\0]|\\[^\n\0])*)")?\])
      | (?P<name>[A-Za-z][A-Za-z0-9-]*)[ \t]*(?:(?P<equals>=)|\r?\n|\Z)
    )?""",
    re.VERBOSE,
)
_VALUE_PART = re.compile(r'[^"\\\n#; \t\r]+|[ \t\r]+|\\\r\n|\\.?|.', re.DOTALL)
_ESCAPES = {"n": "\n", "t": "\t", "b": "\b", '"': '"', "\\": "\\", "\n": "", "\r\n": "", "": ""}


class ConfigSyntaxError(ValueError):
    """The text is one that git refuses with "bad config line"."""


class Setting(NamedTuple):
    """One `name = value` statement, which spans `start:end` with its comment and line end."""

    key: str
    section: str
    subsection: str | None
    name: str
    value: str | None  # None for a name alone, which git reads as true
    start: int
    end: int
    comment: str


class Header(NamedTuple):
    """A `[section "subsection"]` statement."""

    prefix: str
    start: int
    end: int


class Comment(NamedTuple):
    """A comment that follows no value. Its span lacks the line end."""

    start: int
    end: int


Statement = Setting | Header | Comment
Edit = tuple[int, int, str]  # a span, and the text that replaces it


def parse(text: str) -> list[Setting]:
    """The settings of a config file, in order. Raises ConfigSyntaxError."""
    return [found for found in statements(text) if isinstance(found, Setting)]


def statements(text: str) -> Iterator[Statement]:
    """The statements of a config file, up to the first error, which is then raised.

    Stricter than git in one case: a NUL in a subsection, which would make git read another key.
    """
    if len(text) <= _MAX_CACHED_LENGTH and (cached := _cached_statements(text)) is not None:
        return iter(cached)
    return _scan(text)


@functools.lru_cache(maxsize=16)
def _cached_statements(text: str) -> tuple[Statement, ...] | None:
    """None for invalid text. Cached, because a start parses each config several times."""
    try:
        return tuple(_scan(text))
    except ConfigSyntaxError:
        return None


def _scan(text: str) -> Iterator[Statement]:
    at, prefix, section, subsection = _first_position(text), "", "", None
    while match := _STATEMENT.match(text, at):
        at = match.end()
        if match["comment"]:
            yield Comment(match.start("comment"), at)
        elif match["header"] and match["header"] != "[]":
            prefix = match["section"].lower() + "."
            if match["subsection"] is not None:
                prefix += re.sub(r"\\(.)", r"\1", match["subsection"]) + "."
            section, subsection, _ = split_key(prefix)
            yield Header(prefix, match.start("header"), at)
        elif match["name"]:
            name, start = match["name"].lower(), match.start("name")
            value, comment, at = _read_value(text, at) if match["equals"] else (None, "", at)
            yield Setting(prefix + name, section, subsection, name, value, start, at, comment)
        elif at == len(text) and not match["header"]:
            return
        else:
            raise _error(text, at)


def split_key(key: str) -> tuple[str, str | None, str]:
    """The section, subsection and name of a key. Section and name keep the case given."""
    rest, _, name = key.rpartition(".")
    section, dot, subsection = rest.partition(".")
    return section, subsection if dot else None, name


def canonical_key(key: str) -> str:
    """A key as `git config --list` prints it."""
    section, _, name = split_key(key)
    return section.lower() + key[len(section) : len(key) - len(name)] + name.lower()


def header_text(key: str) -> str:
    """The header, with no line end, under which a key (or a prefix) stands."""
    section, subsection, _ = split_key(key)
    if not re.fullmatch(r"[A-Za-z0-9-]*", section) or not (section or subsection is not None):
        raise ValueError(f"{section!r} is not a section of a git config")
    if subsection is None:
        return f"[{section}]"
    if "\n" in subsection or "\0" in subsection:
        raise ValueError("a subsection of a git config cannot hold a newline or a NUL")
    return '[{} "{}"]'.format(section, subsection.replace("\\", "\\\\").replace('"', '\\"'))


def setting_text(name: str, value: str | None) -> str:
    """The statement, with no indent or line end, that gives a name its value."""
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9-]*", name):
        raise ValueError(f"{name!r} is not a name in a git config")
    if value is None:
        return name
    if "\0" in value:
        raise ValueError("a value of a git config cannot hold a NUL")
    quote = '"' if value != value.strip(" ") or any(c in value for c in "#;\r") else ""
    for plain, escaped in (("\\", "\\\\"), ('"', '\\"'), ("\n", "\\n"), ("\t", "\\t")):
        value = value.replace(plain, escaped)
    return f"{name} = {quote}{value}{quote}"


def with_values(text: str, changes: Mapping[str, Sequence[str | None]]) -> str:
    """The config `text`, with each key of `changes` set to exactly its values.

    An empty list removes a key. As with `git config`, a new line spells its key as given, and
    a line that is changed or removed takes its own trailing comment along.
    Raises ConfigSyntaxError for bad text, and ValueError for what no config can hold.
    """
    found = list(statements(text))
    present: dict[str, list[Setting]] = {}
    section_ends = {"": _first_position(text)}
    prefix = ""
    for statement in found:
        if isinstance(statement, Header):
            prefix = statement.prefix
            section_ends[prefix] = _past_line_end(text, statement.end)
        elif isinstance(statement, Setting):
            present.setdefault(statement.key, []).append(statement)
            section_ends[prefix] = statement.end

    rewritten: dict[Setting, str] = {}
    edits: list[Edit] = []
    added: dict[str, list[str]] = {}
    for key, spelled in {canonical_key(key): key for key in changes}.items():
        name = split_key(spelled)[2]
        prefix = key.removesuffix(name.lower())
        for old, new, following in _differences(present.get(key, []), changes[spelled]):
            lines = [f"\t{setting_text(name, value)}\n" for value in new]
            for at, setting in enumerate(old):
                rewritten[setting] = lines[at] if at < len(lines) else ""
            if not (extra := "".join(lines[len(old) :])):
                continue
            if following:
                start = _before_blanks(text, following.start)
                edits.append((start, start, extra))
            else:
                if prefix not in section_ends and prefix not in added:
                    added[prefix] = [f"{header_text(spelled)}\n"]
                added.setdefault(prefix, []).append(extra)

    edits += _line_edits(text, found, rewritten, added.keys())
    for prefix in sorted(added, key=lambda prefix: (prefix not in section_ends, prefix != "")):
        end = section_ends.get(prefix, len(text))
        edits.append((end, end, "".join(added[prefix])))
    last = found[-1] if found else None
    is_continued = isinstance(last, Setting) and last not in rewritten and _continues(text, last)
    return _edited(text, edits, is_continued)


def _first_position(text: str) -> int:
    return len(_BOM) if text.startswith(_BOM) else 0


def _error(text: str, at: int) -> ConfigSyntaxError:
    line = text.count("\n", 0, at) + 1
    return ConfigSyntaxError(f"bad config line {line}")  # not quoted: the line may hold a token


def _read_value(text: str, at: int) -> tuple[str, str, int]:
    """The value that starts at `at`, its comment, and the start of the next line."""
    parts: list[str] = []
    blanks = comment = ""
    is_quoted = False
    end = len(text)
    for match in _VALUE_PART.finditer(text, at):
        part = match[0]
        if part == "\n" or (part in "#;" and not is_quoted):
            end = text.find("\n", match.start()) + 1 or len(text)
            comment = text[match.start() : end].removesuffix("\n")
            break
        if part[0] in " \t\r" and not is_quoted:
            blanks = part if parts else ""  # git before 2.45 turns each blank into a space
            continue
        if part == '"':
            is_quoted, part = not is_quoted, ""
        elif part[0] == "\\":
            if part[1:] not in _ESCAPES:
                raise _error(text, match.start())
            part = _ESCAPES[part[1:]]
        if blanks or part:
            parts.append(blanks + part)
        blanks = ""
    if is_quoted:
        raise _error(text, end - 1)
    return "".join(parts).partition("\0")[0], comment, end


def _differences(
    old: Sequence[Setting], new: Sequence[str | None]
) -> Iterator[tuple[Sequence[Setting], Sequence[str | None], Setting | None]]:
    """Yield `(removed_settings, inserted_values, next_kept_setting)` for each run of changes."""
    places: dict[str | None, deque[int]] = {}
    for at, setting in enumerate(old):
        places.setdefault(setting.value, deque()).append(at)
    old_from = new_from = 0
    for at, value in enumerate(new):
        same = places.get(value)
        while same and same[0] < old_from:
            same.popleft()
        if same:
            yield old[old_from : same[0]], new[new_from:at], old[same[0]]
            old_from, new_from = same[0] + 1, at + 1
    yield old[old_from:], new[new_from:], None


def _line_edits(
    text: str, found: Sequence[Statement], rewritten: Mapping[Setting, str], growing: Iterable[str]
) -> Iterator[Edit]:
    """Yield the edits for the `rewritten` settings.

    An emptied section is removed, unless a comment is in it or just above it.
    """
    headers = [(at, header) for at, header in enumerate(found) if isinstance(header, Header)]
    sections = [(0, "")]
    for at, header in headers:
        if header.prefix != sections[-1][1]:  # a repeated header continues its section
            sections.append((at, header.prefix))
    kept = {"", *growing}
    for (first, prefix), (after, _) in pairwise([*sections, (len(found), "")]):
        body = [statement for statement in found[first:after] if not isinstance(statement, Header)]
        changed = [s for s in body if isinstance(s, Setting) and s in rewritten]
        is_emptied = 0 < len(changed) == len(body) and not any(rewritten[s] for s in changed)
        before = found[first - 1] if first else None
        if is_emptied and prefix not in kept and not isinstance(before, Comment):
            start = before.end if before else _first_position(text)
            if isinstance(before, Header):
                start = _past_line_end(text, start)
            yield start, found[after].start if after < len(found) else len(text), ""
        else:
            for setting in changed:
                yield _before_blanks(text, setting.start), setting.end, rewritten[setting]


def _before_blanks(text: str, at: int) -> int:
    while at and text[at - 1] in " \t\r":
        at -= 1
    return at


def _past_line_end(text: str, at: int) -> int:
    return at + next((len(end) for end in ("\n", "\r\n") if text.startswith(end, at)), 0)


def _continues(text: str, last: Setting) -> bool:
    """Whether the file ends in a backslash that would join the next line to its last value."""
    line = text[last.start :].removesuffix("\r\n" if text.endswith("\r\n") else "\n")
    return not last.comment and (len(line) - len(line.rstrip("\\"))) % 2 == 1


def _edited(text: str, edits: list[Edit], is_continued: bool) -> str:
    """The text after `edits`, each of which begins on a line of its own."""
    at = _first_position(text)
    pieces = [text[:at]]
    for start, end, replacement in sorted(edits, key=lambda edit: edit[:2]):
        if start > at:
            pieces.append(text[at:start])
            if text[start - 1] != "\n":
                pieces.append("\n")
            if is_continued and start == len(text):
                pieces.append("\n")
        pieces.append(replacement)
        at = max(at, end)
    return "".join(pieces) + text[at:]
