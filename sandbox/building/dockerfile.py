"""Reads a Dockerfile into stages of instructions, with Docker's own parser. Nothing is expanded."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from fumehood.building.words import WordError, expand_word
from fumehood.policies.errors import BuildError
from fumehood.policies.escaping import one_line

MAX_BYTES = 1 << 20
MAX_INSTRUCTIONS = 10_000

_DIRECTIVE = re.compile(r"#[ \t]*(syntax|escape|check)[ \t]*=[ \t]*(.*?)[ \t]*\n", re.I)
_OWN_SYNTAX = re.compile(r"(docker\.io/)?docker/dockerfile(-upstream)?([:@].*)?")
_HEREDOC = re.compile(r"""(?<![^\s])\d*<<(-?)\s*(["']?)([^\s<"']+)\2""")


class Heredoc(NamedTuple):
    name: str
    text: str  # with its leading tabs taken out, if it was opened with <<-
    expands: bool  # its name was not quoted


@dataclass(frozen=True)
class Instruction:
    keyword: str  # in upper case
    words: tuple[str, ...]  # as written. ENV and LABEL have a name, a value, a name, and so on.
    flags: tuple[tuple[str, str], ...]
    is_list: bool  # written in JSON
    heredocs: tuple[Heredoc, ...]
    text: str
    file: str
    line: int
    escape: str

    def __str__(self) -> str:
        return one_line(self.text.partition("\n")[0])

    def flag(self, name: str) -> str | None:
        return dict(self.flags).get(name)

    def expanded(self, word: str, variables: Mapping[str, str], has_quotes: bool = True) -> str:
        try:
            return expand_word(word, variables, self.escape if has_quotes else "\\", has_quotes)
        except WordError as error:
            raise self.fault(str(error)) from None

    def fault(self, problem: str) -> BuildError:
        return BuildError(one_line(f"{self.file}, line {self.line}: {self.keyword}: {problem}"))


@dataclass
class Stage:
    start: Instruction  # its FROM
    name: str | None
    steps: list[Instruction] = field(default_factory=list)


class Dockerfile(NamedTuple):
    arguments: Sequence[Instruction]  # each ARG before the first FROM
    stages: Sequence[Stage]


def parse(text: str, file: str) -> Dockerfile:
    """`file` is its name, for messages. Raises BuildError."""
    arguments, stages = list[Instruction](), list[Stage]()
    for instruction in instructions_in(text, file):
        if instruction.keyword == "FROM":
            stages.append(Stage(instruction, _stage_name(instruction, stages)))
        elif stages:
            stages[-1].steps.append(instruction)
        elif instruction.keyword == "ARG":
            arguments.append(instruction)
        else:
            raise instruction.fault("only ARG may come before the first FROM; add a FROM above it")
    if not stages:
        raise BuildError(one_line(f"{file} has no FROM. Is it the right file?"))
    return Dockerfile(arguments, stages)


def instructions_in(text: str, file: str) -> Iterator[Instruction]:
    escape, at = "\\", 0
    while directive := _DIRECTIVE.match(text, at):
        name, value, at = directive[1].lower(), directive[2], directive.end()
        if name == "syntax" and not _OWN_SYNTAX.fullmatch(value):
            line = text.count("\n", 0, at)
            problem = f"the syntax {value!r:.80} is not supported; use docker/dockerfile"
            raise BuildError(one_line(f"{file}, line {line}: {problem}"))
        escape = value if name == "escape" else escape
    for command in _commands(text, file):
        flags = (flag.removeprefix("--").partition("=") for flag in command.flags)
        yield Instruction(
            command.cmd.upper(),
            (command.sub_cmd, *command.value) if command.sub_cmd else command.value,
            tuple((name, value) for name, _, value in flags),
            command.json,
            tuple(_heredocs(command)),
            command.original,
            file,
            command.start_line,
            escape,
        )


def _commands(text: str, file: str) -> Sequence[Any]:
    try:
        # Imported late: it loads a Go runtime, which only a build needs.
        import dockerfile  # type: ignore[import-not-found,unused-ignore]  # noqa: PLC0415
    except ImportError:
        raise BuildError(
            "reading a Dockerfile needs the package `dockerfile`, which on this machine must be "
            "compiled. Install Go, and then run `pip install dockerfile`."
        ) from None
    if "\0" in text:
        raise BuildError(one_line(f"{file} holds a NUL character. Save it as UTF-8 text."))
    if not re.search(r"^\s*[^#\s]", text, re.M):
        return ()
    try:
        commands: Sequence[Any] = dockerfile.parse_string(text)
    except dockerfile.GoParseError as error:
        line = _line_of(str(error), text, dockerfile)
        raise BuildError(one_line(f"{file}, line {line}: {error!s:.300}")) from None
    if len(commands) > MAX_INSTRUCTIONS:
        raise BuildError(one_line(f"{file} has over {MAX_INSTRUCTIONS} instructions; join some"))
    return commands


def _line_of(message: str, text: str, parser: Any) -> int:
    """The parser names no line, so find how many lines it takes to give the same error."""
    lines = text.split("\n")
    low, high = 1, len(lines)
    while low < high:
        middle = (low + high) // 2
        try:
            parser.parse_string("\n".join(lines[:middle]))
        except parser.GoParseError as error:
            if str(error) == message:
                high = middle
                continue
        low = middle + 1
    return low


def _heredocs(command: Any) -> Iterator[Heredoc]:
    openings = {found[3]: found for found in _HEREDOC.finditer(" ".join(command.value))}
    for heredoc in command.heredocs:
        opening, text = openings.get(heredoc.name), heredoc.content
        if opening and opening[1]:
            text = re.sub(r"(?m)^\t+", "", text)
        yield Heredoc(heredoc.name, text, bool(opening and not opening[2]))


def _stage_name(start: Instruction, earlier: Sequence[Stage]) -> str | None:
    if len(start.words) == 1:
        return None
    if len(start.words) != 3 or start.words[1].upper() != "AS":
        comment = "; a comment needs a line of its own" * ("#" in start.text)
        raise start.fault(f"write FROM IMAGE, or FROM IMAGE AS NAME{comment}")
    if not re.fullmatch(r"[a-z][a-z0-9_.-]*", name := start.words[2].lower()):
        raise start.fault("a stage's name starts with a letter, and has letters, digits and _.-")
    if any(stage.name == name for stage in earlier):
        raise start.fault(f"an earlier stage is named {name} too; rename one")
    return name
