"""Works out the text of a shell word. A part that is known only at run time becomes a HOLE."""

import codecs
import re
from collections.abc import Iterator, Sequence

from tree_sitter import Node

from fumehood.policies.commands.calls import ANY_WORDS, HOLE, Deadline, Word

_BRACES = re.compile(r"\{[^{}]*+(?<!\{)\}")
_GLOB = re.compile(r"[*?]|\[[^\[\]]++\]")
_ANSI_C_ESCAPE = re.compile(
    r"\\(?:x[0-9a-fA-F]{2}|u[0-9a-fA-F]{4}|[0-3]?[0-7]{1,2}|[abfnrtv\\'\"])"
)
_BARE = ("word", "number", "variable_name", "brace_expression")


def text_of(node: Node) -> str:
    return (node.text or b"").decode(errors="replace")


def words_of(nodes: Sequence[Node], source: bytes, deadline: Deadline) -> tuple[Word, ...]:
    """Join nodes into words. The grammar splits a word at a line continuation, and in `$"…"`."""
    groups: list[list[Node]] = []
    for node in nodes:
        deadline.check()
        if groups and not source[groups[-1][-1].end_byte : node.start_byte].replace(b"\\\n", b""):
            groups[-1] += _pieces(node)
        else:
            groups.append(list(_pieces(node)))
    return tuple(_word(group, deadline) for group in groups)


def here_document(body: str, *, quoted: bool) -> Word:
    if quoted:
        return Word(body)
    return Word(
        re.sub(r"\\([$`\\])|\\\n|[$`]\w*", lambda m: m[1] or HOLE * (m[0][0] != "\\"), body)
    )


def _pieces(node: Node) -> Iterator[Node]:
    if node.type in ("command_name", "concatenation", "translated_string", "variable_assignment"):
        for child in node.children:
            yield from _pieces(child)
    else:
        yield node


def _word(pieces: Sequence[Node], deadline: Deadline) -> Word:
    parts, splits = [], False
    unquoted = []  # the same text, with all that is quoted blanked out
    for piece, after in zip(pieces, [*pieces[1:], None], strict=True):
        deadline.check()
        raw = text_of(piece)
        if raw == "$" and after and after.type == "string":
            continue
        if piece.type in _BARE or not piece.is_named:
            parts.append(re.sub(r"(?s)\\\n|\\(.)", r"\1", raw))
            unquoted.append(re.sub(r"(?s)\\.", "_", raw.replace("\\\n", "")))
            continue
        if (value := _quoted(piece, raw)) is None:
            if not (after and text_of(after).startswith("/")):
                return ANY_WORDS
            # Assume that a variable before a slash, as in $HOME/bin/tool, is one folder.
            value = HOLE
        splits |= HOLE in value and bool(re.search(r"\$\{?@|\[@\]", raw))
        parts.append(value)
        unquoted.append("_" * len(value))
    return _expanded("".join(parts), "".join(unquoted), splits)


def _quoted(piece: Node, raw: str) -> str | None:
    """A node's text, or None for an unquoted expansion, which the shell splits into words."""
    match piece.type:
        case "raw_string":
            return raw[1:-1]
        case "ansi_c_string":
            value = _ANSI_C_ESCAPE.sub(lambda m: codecs.decode(m[0], "unicode_escape"), raw[2:-1])
            return value if "\\" not in _ANSI_C_ESCAPE.sub("", raw) else HOLE
        case "string":
            return _double_quoted(piece)
        case "process_substitution":
            return f"/dev/fd/{HOLE}"
    return None


def _double_quoted(node: Node) -> str:
    raw, parts, start = node.text or b"", [], 1
    for child in node.named_children:
        if child.type != "string_content":
            blanks = len(child.text or b"") - len((child.text or b"").lstrip())
            parts.append(raw[start : child.start_byte - node.start_byte + blanks])
            start = child.end_byte - node.start_byte
    text = HOLE.encode().join([*parts, raw[start:-1]]).decode(errors="replace")
    return re.sub(r'\\\n|\\([$`"\\])', r"\1", text)


def _expanded(text: str, unquoted: str, splits: bool) -> Word:
    """Make a Word in which globs and brace expansions are replaced by a HOLE."""
    spans = [match.span() for match in _GLOB.finditer(unquoted)]
    if any("," in braces or ".." in braces for braces in _BRACES.findall(unquoted)):
        spans.append((unquoted.index("{"), unquoted.rindex("}") + 1))
    if not spans:
        return Word(text, splits)
    start, end = min(span[0] for span in spans), max(span[1] for span in spans)
    return Word(text[:start] + HOLE + text[end:], splits=True)
