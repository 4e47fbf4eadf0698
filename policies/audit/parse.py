"""Parses YAML, JSON and TOML into nodes, with limits on size and depth.

A YAML alias counts towards the limits at its full size, but is never copied.
"""

import json
import re
from collections import defaultdict, deque
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import yaml

from fumehood.policies.audit.tree import RESET, Node, UnreadableError
from fumehood.policies.document import parse, statements
from fumehood.policies.reading import MAX_FILE_BYTES

MAX_DEPTH = 100
MAX_VALUES = 1_000_000  # enough for a few thousand pods from `kubectl get`
_CHARACTERS_PER_VALUE = 64  # long text counts as many values, so aliases cannot multiply it
_LONGEST_NUMBER = 40

_TAG = "tag:yaml.org,2002:"
_MERGE = "<<"
_TAGGED = (yaml.ScalarEvent, yaml.CollectionStartEvent)
_JSON_TOKEN = re.compile(
    r'"(?:[^"\\]++|\\.)*+"|//[^\n\u2028\u2029]*+|/\*.*?\*/|[\[\]{}\n]|[^\s,:\[\]{}"/]++', re.S
)
_SPACE = re.compile(r"[ \t\n]*")
_TOO_DEEP = f"is nested over {MAX_DEPTH} deep. Is it the right file?"
_HINTS = (
    ("^```", "Remove the Markdown fence"),
    ("\u00a0", "Replace the no-break space with a space"),
    ("[\u2018\u2019\u201c\u201d]", "Use straight quotes"),
    (r"\{\{", "If this is a template, render it first"),
    (r"^[ \t]*(//|/\*)", "Remove the comment"),
    (r",\s*[\]}]", "Remove the last comma"),
    (r"^ *\t", "If this is YAML, indent with spaces, not tabs"),
)


@dataclass
class Parsed:
    documents: list[Node] = field(default_factory=list)
    late_merge: int | None = None  # the line of a `<<` that repeats a key written above it
    is_json: bool = False
    tags: dict[str, int] = field(default_factory=dict)  # each custom tag, and its first line


@dataclass
class _OpenCollection:
    node: Node
    anchor: str | None
    values_before: int
    depth: int = 1
    key: Node | None = None
    merged: dict[str, Node] | None = None


class _Builder:
    def __init__(self, *, last_key_wins: bool = False) -> None:
        self._last_key_wins = last_key_wins
        self.parsed = Parsed()
        self.anchors: dict[str, tuple[Node, int, int]] = {}  # name -> (node, value count, depth)
        self._open: list[_OpenCollection] = []
        self._values = 0

    def start(self, node: Node, anchor: str | None = None) -> None:
        self._open.append(_OpenCollection(node, anchor, self._values))
        self._count(1, 0, node.line)

    def end(self) -> None:
        done = self._open.pop()
        for key, node in (done.merged or {}).items():
            done.node.value.setdefault(key, node)
        if done.node.written == RESET:
            done.node = replace(done.node, value=None)
        if done.anchor:
            self.anchors[done.anchor] = done.node, self._values - done.values_before, done.depth
        self._attach(done.node, done.depth)

    def scalar(self, node: Node, anchor: str | None = None) -> None:
        values = 1 + len(node.written) // _CHARACTERS_PER_VALUE
        self._count(values, 0, node.line)
        if anchor:
            self.anchors[anchor] = node, values, 0
        self._attach(node, 0)

    def alias(self, anchor: str, line: int) -> None:
        if anchor not in self.anchors or any(outer.anchor == anchor for outer in self._open):
            raise UnreadableError(line, f"*{anchor:.60} needs a complete &{anchor:.60} above it")
        node, values, depth = self.anchors[anchor]
        self._count(values, depth, line)
        self._attach(replace(node, line=line), depth)

    def _count(self, values: int, depth: int, line: int) -> None:
        self._values += values
        if self._values > MAX_VALUES:
            raise UnreadableError(
                line, f"holds over {MAX_VALUES:,} values, with aliases written out; split it"
            )
        if len(self._open) + depth > MAX_DEPTH:
            raise UnreadableError(line, _TOO_DEEP)

    def _attach(self, node: Node, depth: int) -> None:
        if not self._open:
            if node.is_set:
                self.parsed.documents.append(node)
            return
        outer = self._open[-1]
        outer.depth = max(outer.depth, depth + 1)
        if isinstance(outer.node.value, list):
            outer.node.value.append(node)
        elif outer.key is None:
            if isinstance(node.value, dict | list):
                raise UnreadableError(node.line, "a key must be text. If a template, render it")
            outer.key = node
        else:
            key, outer.key = outer.key, None
            self._set(outer, key, node)

    def _set(self, outer: _OpenCollection, key: Node, node: Node) -> None:
        entries = outer.node.value
        merging = key.path == _MERGE
        is_repeated = outer.merged is not None if merging else key.written in entries
        if is_repeated and not self._last_key_wins:
            raise UnreadableError(key.line, f"{key.written!r:.60} is set twice; keep one")
        if not merging:
            entries[key.written] = Node(node.value, key.line, node.written)
            return
        outer.merged = {}
        for source in reversed(node.value if isinstance(node.value, list) else [node]):
            if not isinstance(source.value, dict):
                raise UnreadableError(key.line, "<< takes a mapping, or a list of mappings")
            outer.merged.update(source.value)
        if not outer.merged.keys().isdisjoint(entries):
            self.parsed.late_merge = key.line


def parse_json(text: str) -> Parsed:
    """Parse one or more JSON values.

    `json` validates the text, and a second pass over the tokens adds line numbers.
    """
    _check_length(text)
    decoder, position = json.JSONDecoder(parse_int=float), 0
    try:
        while (space := _SPACE.match(text, position)) and space.end() < len(text):
            position = decoder.raw_decode(text, space.end())[1]
    except json.JSONDecodeError as cause:
        raise UnreadableError(
            cause.lineno, f"is not valid JSON: {cause.msg}. {_hint(text, cause.lineno)}"
        ) from None
    except RecursionError:
        raise UnreadableError(1, _TOO_DEEP) from None
    return _json_nodes(text, _Builder())


def parse_jsonc(text: str) -> Parsed:
    """Parse JSON that may have comments and trailing commas. Of a repeated key, the last counts."""
    import json5  # noqa: PLC0415 - every Compose project loads this module

    if len(text) > MAX_FILE_BYTES:  # json5 is slow
        return parse_json(text)
    try:
        json5.loads(text)
    except ValueError as cause:
        said = re.match(r"<string>:(\d+) (.*)", str(cause), re.S)
        line, problem = (int(said[1]), said[2]) if said else (1, "it holds no value")
        hint = _hint(text, line, _HINTS[:3])  # the others are about what this syntax allows
        raise UnreadableError(line, f"is not valid JSON: {problem}. {hint}") from None
    except RecursionError:
        raise UnreadableError(1, "is nested too deeply. Is it the right file?") from None
    return _json_nodes(text, _Builder(last_key_wins=True))


def _json_nodes(text: str, builder: _Builder) -> Parsed:
    builder.parsed.is_json, line = True, 1
    for match in _JSON_TOKEN.finditer(text):
        token = match[0]
        if token[0] in "\n/":
            line += token.count("\n")
        elif token in "[{":
            builder.start(Node([] if token == "[" else {}, line))
        elif token in "]}":
            builder.end()
        else:
            try:
                value = json.loads(token, strict=False)
            except ValueError:
                problem = "holds a value that is not JSON. Put keys and text in double quotes"
                raise UnreadableError(line, problem) from None
            builder.scalar(Node(value, line, value if isinstance(value, str) else token))
    return builder.parsed


def parse_yaml(text: str, tags: Collection[str] = ()) -> Parsed:
    """Parse YAML. Any custom tag but those in `tags` is refused."""
    _check_length(text)
    builder = _Builder()
    try:
        loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)(text)
        while event := loader.get_event():
            line = event.start_mark.line + 1
            custom = ""
            if isinstance(event, _TAGGED) and event.tag and event.tag in tags:
                custom, event.tag = event.tag, None
                builder.parsed.tags.setdefault(custom, line)
            if isinstance(event, yaml.ScalarEvent):
                if custom:
                    event.implicit = not event.style, bool(event.style)
                node = Node(None, line, RESET) if custom == RESET else _scalar(loader, event, line)
                builder.scalar(node, event.anchor)
            elif isinstance(event, yaml.CollectionStartEvent):
                _check_tag(event.tag, line, "map", "seq")
                is_list = isinstance(event, yaml.SequenceStartEvent)
                builder.start(Node([] if is_list else {}, line, custom), event.anchor)
            elif isinstance(event, yaml.CollectionEndEvent):
                builder.end()
            elif isinstance(event, yaml.AliasEvent):
                builder.alias(event.anchor or "", line)
            elif isinstance(event, yaml.DocumentEndEvent):
                builder.anchors.clear()
    except yaml.MarkedYAMLError as cause:
        line = cause.problem_mark.line + 1 if cause.problem_mark else 1
        problem = f"is not valid YAML: {cause.problem}. {_hint(text, line)}"
        raise UnreadableError(line, problem) from None
    except yaml.reader.ReaderError as cause:
        line = text.count("\n", 0, max(0, text.find(chr(max(0, cause.character))))) + 1
        raise UnreadableError(line, "holds a control character. Save it as UTF-8 text") from None
    return builder.parsed


def parse_toml(text: str) -> Parsed:
    try:
        settings = parse(text)
    except ValueError as cause:
        at = re.search(r"at line (\d+)", str(cause))
        line = int(at[1]) if at else text.count("\n") + 1
        raise UnreadableError(line, f"is not valid TOML: {cause}. {_hint(text, line)}") from None
    except RecursionError:
        raise UnreadableError(1, _TOO_DEEP) from None
    lines: dict[tuple[str, ...], deque[int]] = defaultdict(deque)
    for line, statement in statements(text):
        for keys in _scalars(statement, ()):
            lines[keys].append(line)

    def node(value: Any, keys: tuple[str, ...]) -> Node:
        if isinstance(value, dict):
            value = {key: node(child, (*keys, key)) for key, child in value.items()}
            first = next(iter(value.values()), None)
        elif isinstance(value, list):
            value = [node(child, keys) for child in value]
            first = next(iter(value), None)
        else:
            plain = value if isinstance(value, str | int | float) else value.isoformat()
            return Node(plain, lines[keys].popleft() if lines[keys] else 1, str(plain))
        return Node(value, first.line if first else 1)

    return Parsed([node(settings, ())])


def _scalars(value: Any, keys: tuple[str, ...], depth: int = 0) -> Iterator[tuple[str, ...]]:
    """The keys that lead to each scalar, in the order of the text."""
    if depth > MAX_DEPTH:
        raise UnreadableError(1, _TOO_DEEP)
    if isinstance(value, dict):
        for key, child in value.items():
            yield from _scalars(child, (*keys, key), depth + 1)
    elif isinstance(value, list):
        for child in value:
            yield from _scalars(child, keys, depth + 1)
    else:
        yield keys


def _check_length(text: str) -> None:
    """Refuse a huge text before parsing it, because an exact count would take seconds."""
    if max(text.count("\n"), text.count(",")) > MAX_VALUES:
        raise UnreadableError(1, f"has over {MAX_VALUES:,} lines or commas; split it")


def _hint(text: str, line: int, hints: Collection[tuple[str, str]] = _HINTS) -> str:
    """Advice for a syntax error. The cause is often on the line before the reported one."""
    near = "\n".join(text.split("\n", line)[max(0, line - 2) : line])
    return next((hint for sign, hint in hints if re.search(sign, near, re.M)), "Mend that line")


def _check_tag(tag: str | None, line: int, *known: str) -> None:
    if tag and tag.removeprefix(_TAG) not in known:
        raise UnreadableError(line, f"the tag {tag:.60} is not understood; write the plain value")


def _scalar(loader: yaml.SafeLoader, event: yaml.ScalarEvent, line: int) -> Node:
    text = event.value
    _check_tag(event.tag, line, "str", "bool", "int", "float", "null", "merge")
    if len(text) > _LONGEST_NUMBER:
        return Node(text, line, text)
    tag = event.tag or loader.resolve(yaml.ScalarNode, text, event.implicit)  # type: ignore[no-untyped-call]
    kind = tag.removeprefix(_TAG)
    if kind == "merge":
        return Node(text, line, text, _MERGE)
    # YAML 1.1 reads 22:22 as a base-60 number. Engines read it as text, and so do we.
    if kind not in ("bool", "int", "float", "null") or ":" in text:
        return Node(text, line, text)
    try:
        return Node(loader.yaml_constructors[tag](loader, yaml.ScalarNode(tag, text)), line, text)
    except (ValueError, LookupError):
        raise UnreadableError(line, f"holds a value that is no {kind}; quote it") from None
