"""Finds every simple command in a script, with tree-sitter's grammar of bash.

Where the grammar is known to misread bash, the text is adjusted or parsed a second time.
"""

import functools
import itertools
import re
from collections import defaultdict
from collections.abc import Iterator

import tree_sitter_bash
from tree_sitter import Language, Node, Parser

from fumehood.policies.commands.calls import Call, Deadline, Script, Step, Unknown, Word
from fumehood.policies.commands.words import here_document, text_of, words_of

_CHUNK = 1024
_COMMANDS = ("command", "declaration_command", "unset_command")
_REDIRECTS = ("file_redirect", "heredoc_redirect", "herestring_redirect")
_ENDS_IN_A_COMMAND = ("pipeline", "list", "negated_command", "redirected_statement")
_MAY_HIDE_SUBSTITUTIONS = ("word", "regex", "extglob_pattern")
# Lines with only a backslash. They would make the grammar miss the newline before them.
_EMPTY_CONTINUATIONS = re.compile(rb"(?<!\\)\n(?:\\\n)+")
_OPENER = re.compile(r"(?s)\\.|`((?:\\.|[^`\\])*+)`|\$\(")


def steps_of(script: str, deadline: Deadline) -> Iterator[Step]:
    source = _EMPTY_CONTINUATIONS.sub(b"\n", script.encode(errors="replace"))
    root = _parse(source, deadline)
    if (separated := _with_tokens_separated(source, root, deadline)) != source:
        source, root = separated, _parse(separated, deadline)
    if root.has_error:
        yield Unknown(script, "it cannot be parsed as a whole shell command")
    functions = {
        text_of(name): node.start_byte
        for node in reversed(root.children)
        if node.type == "function_definition" and (name := node.child_by_field_name("name"))
    }
    redirects: dict[int, list[Node]] = defaultdict(list)
    for node in _walk(root, deadline):
        if node.type == "redirected_statement":
            redirects[_last_command(node).id] += (c for c in node.children if c.type in _REDIRECTS)
        elif node.type in _COMMANDS:
            words, stdin = _arguments(node, redirects[node.id], source, deadline)
            if words:
                defined = functions.get(words[0].text, len(source)) < node.start_byte
                yield Call(words, text_of(node), stdin, exempt=defined or root.has_error)
        elif node.type == "heredoc_redirect":
            body, quoted = _here_text(node)
            if not quoted:
                yield from _substitutions(body, deadline)
        elif node.type == "simple_expansion" and "\n" in text_of(node).strip():
            yield Unknown(script, "a line ends in a lone $")
        elif node.type == "expansion":  # inside "${...}", single quotes do not quote
            for child in node.children:
                if child.type == "raw_string":
                    yield from _substitutions(text_of(child), deadline)
        elif node.type in _MAY_HIDE_SUBSTITUTIONS or _is_backquoted(node):
            yield from _substitutions(text_of(node), deadline)


@functools.cache
def _language() -> Language:
    return Language(tree_sitter_bash.language())


def _parse(source: bytes, deadline: Deadline) -> Node:
    def read(offset: int, _point: object) -> bytes:
        return b"" if deadline.passed else source[offset : offset + _CHUNK]

    root = Parser(_language()).parse(read).root_node
    deadline.check()
    return root


def _walk(root: Node, deadline: Deadline) -> Iterator[Node]:
    pending = [root]
    while pending:
        deadline.check()
        yield (node := pending.pop())
        if node.type != "heredoc_body" and not _is_backquoted(node):
            pending += reversed(node.children)


def _is_backquoted(node: Node) -> bool:
    return node.type == "command_substitution" and node.children[0].type in ("`", "$`")


def _with_tokens_separated(source: bytes, root: Node, deadline: Deadline) -> bytes:
    """Insert empty quotes where the grammar would wrongly join tokens. The shell ignores them."""
    places = set()
    for node in _walk(root, deadline):
        start = node.start_byte
        # The line starts with a backslash.
        if node.type == "word" and source[start : start + 1] == b"\n":
            places.add(node.end_byte - len(source[start : node.end_byte].lstrip()))
        elif _is_backquoted(node):  # two in a row, as in `a` `b`
            gaps = re.finditer(rb"(?<!\\)`(?=\s+`)", source[start + 1 : node.end_byte])
            places.update(start + 1 + gap.end() for gap in gaps)
        elif node.type in ("command", "ERROR"):  # an operator as an argument, as in `echo ==`
            places.update(c.start_byte for c in node.children if c.type in ("==", "=~"))
    cuts = [0, *sorted(places), len(source)]
    return b"''".join(source[start:end] for start, end in itertools.pairwise(cuts))


def _last_command(node: Node) -> Node:
    """The command that a redirection applies to. The grammar gives it to the whole pipeline."""
    while node.type in _ENDS_IN_A_COMMAND:
        if not (parts := [c for c in node.named_children if c.type not in _REDIRECTS]):
            break
        node = parts[-1]
    return node


def _arguments(
    command: Node, redirects: list[Node], source: bytes, deadline: Deadline
) -> tuple[tuple[Word, ...], Word | None]:
    """Return a command's words, including any after a redirection, and its stdin text."""
    nodes: list[Node] = []
    stdin = None
    pending = [*command.children, *redirects][::-1]
    while pending:
        deadline.check()
        node = pending.pop()
        if node.type == "file_redirect":
            targets = node.children_by_field_name("destination")
            closes = any(child.type in (">&-", "<&-") for child in node.children)
            nodes += targets if closes else targets[1:]
            if any(child.type in ("<", "<&") for child in node.children):
                stdin = None
        elif node.type == "herestring_redirect":
            stdin = words_of(node.children[-1:], source, deadline)[0]
        elif node.type == "heredoc_redirect":
            body, quoted = _here_text(node)
            stdin = here_document(body, quoted=quoted)
            nodes += node.children_by_field_name("argument")
            pending += reversed(node.children_by_field_name("redirect"))
        elif node.type != "subshell" and (nodes or node.type != "variable_assignment"):
            nodes.append(node)
    return words_of([node for node in nodes if not node.is_missing], source, deadline), stdin


def _here_text(redirect: Node) -> tuple[str, bool]:
    """A here-document's body, and whether its delimiter is quoted."""
    parts = {child.type: text_of(child) for child in redirect.children}
    return parts.get("heredoc_body", ""), bool(
        re.search(r"['\"\\]", parts.get("heredoc_start", ""))
    )


def _substitutions(text: str, deadline: Deadline) -> Iterator[Step]:
    """Find the command substitutions in text that the grammar parses only partly or not at all."""
    position = 0
    while found := _OPENER.search(text, position):
        deadline.check()
        position = found.end()
        if found[1] is not None:
            yield Script(re.sub(r"\\([$`\\])", r"\1", found[1]))
        elif found[0] == "$(":
            while position := text.find(")", position) + 1:
                assignment = f"x={text[found.start() : position]}"
                if not _parse(assignment.encode(), deadline).has_error:
                    yield Script(assignment)
                    break
            else:
                yield Unknown(text[found.start() :], "a substitution cannot be parsed")
                return
