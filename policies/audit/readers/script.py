"""Finds each `docker run` in a shell script, a Makefile or a CI pipeline."""

import os
import re
from collections.abc import Iterator

from fumehood.policies.audit.model import Grant, Subject
from fumehood.policies.audit.origin import Origin
from fumehood.policies.audit.readers import compose, docker_run
from fumehood.policies.audit.tree import Node, UnreadableError
from fumehood.policies.commands.calls import HOLE, Call, Deadline, Script, Step
from fumehood.policies.commands.wrappers import steps_within

MAX_CHARACTERS = 2**20
MAX_RUNS = 1000
MAX_SECONDS = 20  # of processor time, for one script
MAX_DEPTH = 32  # of scripts in scripts

_ENGINE = r"(?:docker|podman|nerdctl)(?:\.exe)?"
_GAP = r"(?:[^\S\n]|\\\n)++"
_NAMED_ENGINE = (
    r"\$[{(]?(?i:\w{0,40}(?:DOCKER|PODMAN|ENGINE|CONTAINER_(?:TOOL|RUNTIME|CLI|CMD))"
    r"(?:_(?:BIN|CLI|CMD|EXE))?)(?::-\w+)?[})]?"
)
_COMMAND = r"(?:run|create|container|compose|buildx|network|volume|service|secret|manifest|pod)\b"
RUN = re.compile(
    rf"""(?:\b{_ENGINE}|{_NAMED_ENGINE})["']?"""
    rf"(?:{_GAP}-\S++(?:{_GAP}(?!{_COMMAND})[^\s-]\S*+)?){{0,8}}"
    rf"""{_GAP}(?:container{_GAP})?["']?(?:run|create)(?![\w-])["']?"""
)
_MAKEFILE = re.compile(r"(^|/)(GNUm|[Mm])akefile$|\.mk$")
_SHEBANG = re.compile(r"#!.*\b(ba|da|z|k|a)?sh\b")
# The parser would lose a variable's name, so each is replaced by its name between these marks.
_OPEN, _CLOSE = "\ue000", "\ue001"
_VARIABLE = re.compile(
    r"\\.|\$\{\{ *([^\n}]{1,300}?) *\}\}|\$([A-Za-z_]\w*|[0-9@*])"
    r"|\$\{(\w+)(?:\[[@*]\])?(?::?-([\w./:~-]*))?\}"
)
_KNOWN = (
    (r"\$\(pwd(?: -P)?\)|`pwd`|\$\(realpath \.\)|\$\{\{ *github\.workspace *\}\}", "."),
    (r"\$\(id -[ug]\w*\)|`id -[ug]`|\$\(whoami\)", "caller"),
    (r"`#[^`\n]*`", ""),  # a comment between the lines of one command
    (r"(?m)^\$ |^```.*", ""),  # a prompt and a fence, as they are pasted from a manual
)
_NAMES = {
    "HOME": "~", "PWD": ".", "GITHUB_WORKSPACE": ".", "CI_PROJECT_DIR": ".",
    "UID": "caller", "GID": "caller",
}  # fmt: skip
_ONLY_TEXT = re.compile(r"\s*(#|(echo|printf)\b[^|>]*(>&2)?\s*$)")
_OPTIONS_FOLLOW = re.compile(r"""\s*([-\\$]|["']?$)""")
_NO_BREAK = "has a no-break space, which a shell does not split at; replace it with a space"
_SCRIPT_KEYS = ("run", "script", "before_script", "after_script")


def is_script(name: str, text: str) -> bool:
    is_named = name.lower().endswith((".sh", ".bash", ".zsh")) or _MAKEFILE.search(name)
    return bool(is_named or _SHEBANG.match(text))


def may_be_pasted(name: str, text: str) -> bool:
    """Whether a file that has no other format may be commands without a script around them."""
    is_data = name.lower().endswith((".json", ".jsonc", ".yaml", ".yml"))
    is_data |= bool(re.search(r"^(apiVersion|services):|\A\s*\{", text, re.M))
    return not is_data and bool(RUN.search(text))


def read_pipeline(origin: Origin, root: Node) -> Iterator[Subject]:
    """Read the scripts of a GitHub workflow or a GitLab pipeline."""
    pending = [(root, False)]
    while pending:
        node, is_shell = pending.pop()
        if isinstance(node.value, dict):
            pending += ((v, k in _SCRIPT_KEYS) for k, v in reversed(node.entries().items()))
        elif isinstance(node.value, list):
            pending += ((item, is_shell) for item in reversed(node.items()))
        elif is_shell and isinstance(node.value, str) and RUN.search(node.value):
            # A block of text starts on the line below its key.
            yield from read(origin, node.value, node.line + ("\n" in node.value), folder=".")


def read(origin: Origin, text: str, first_line: int = 1, folder: str = "") -> Iterator[Subject]:
    if len(text) > MAX_CHARACTERS or len(RUN.findall(text)) > MAX_RUNS:
        problem = f"has over {MAX_CHARACTERS:,} characters or {MAX_RUNS} containers; split it"
        raise UnreadableError(first_line, problem)
    marked = _marked(_recipes(text) if _MAKEFILE.search(origin.name) else text)
    lines, written, unseen = marked.split("\n"), text.split("\n"), _lines_with_runs(text)
    for call, start in _runs(marked, first_line):
        line = next((n for n in unseen if _starts_at(call, lines[n])), None)
        if line is not None:
            unseen.remove(line)
        words = list(_placed(call, start, lines, line or 0, first_line))
        at = Node(None, first_line + (line or 0))
        subject = origin.subject("container", at)
        service = docker_run.service_of(subject, at, words)
        name = service["container_name"].text() or re.sub(
            "[:@][^/}]*$", "", service["image"].text()
        )
        subject.name = f"container {name:.253}".rstrip()
        if not service["image"].is_set and not subject.facts:
            subject.add(Grant.UNDECIDED, at.line, "names no image. Does a line lack its backslash?")
        compose.read_service(origin, subject, service, folder or os.path.dirname(origin.name))
        yield subject
    for line in unseen:
        if re.search(r"[^\S \t]", written[line]) and not _ONLY_TEXT.match(written[line]):
            raise UnreadableError(first_line + line, _NO_BREAK)
        if _has_options(written[line]):
            subject = origin.subject("script", Node(None, first_line + line))
            subject.add(Grant.UNDECIDED, subject.place, "has a `docker run` that is not a command")
            yield subject


def _has_options(line: str) -> bool:
    """Tell a command that is kept as text from a message such as "docker run failed"."""
    return any(_OPTIONS_FOLLOW.match(line, m.end()) for m in RUN.finditer(line))


def _recipes(makefile: str) -> str:
    """A Makefile's commands as a shell script, each on the line that it has there."""
    kept, continued = [], False
    for line in makefile.split("\n"):
        is_command = continued or line.startswith("\t")
        kept.append((line if continued else line.lstrip("\t @+-")) if is_command else "")
        continued = is_command and line.endswith("\\")
    script = re.sub(r"\$[({](shell pwd|CURDIR)[)}]", ".", "\n".join(kept))
    script = re.sub(r"\$\$|\$\((\w+)\)", lambda m: f"${{{m[1]}}}" if m[1] else "$", script)
    return script.replace("$(shell ", "$(")


def _marked(text: str) -> str:
    for pattern, known in _KNOWN:
        text = re.sub(pattern, known, text)

    def mark(match: re.Match[str]) -> str:
        name = re.sub(r"\W", "_", match[1] or match[2] or match[3] or "")
        default = f":-{match[4]}" if match[4] else ""
        return (_NAMES.get(name) or f"{_OPEN}{name}{default}{_CLOSE}") if name else match[0]

    return _VARIABLE.sub(mark, text)


def _unmarked(word: str) -> str:
    text = word.replace("$", "$$").replace(HOLE, f"{_OPEN}an_expansion{_CLOSE}")
    return text.replace(_OPEN, "${").replace(_CLOSE, "}")


def _lines_with_runs(text: str) -> list[int]:
    """The index of each line on which a `docker run` starts, once for each."""
    lines, found, line, position = text.split("\n"), [], 0, 0
    for match in RUN.finditer(text):
        line += text.count("\n", position, match.start())
        position = match.start()
        before = text[text.rfind("\n", 0, position) + 1 : position]
        is_text = _ONLY_TEXT.match(lines[line]) and not re.search(r"\$\(|`|;|&&", before)
        if not is_text and not re.search(r"(^|\s)#[^\"']*$", before[-200:]):
            found.append(line)
    return found


def _starts_at(call: Call, line: str) -> bool:
    """Whether a call is on this line. The parser reports a call's text, and not its position."""
    return any(
        part.strip(" \t\\") in line
        for part in call.source.split("\n")
        if RUN.search(_unmarked(part)) or re.search(rf"{_ENGINE}\b.{{0,200}}\\$", part)
    )


def _runs(script: str, first_line: int) -> Iterator[tuple[Call, int]]:
    """Each call that runs a container, with the index of the word after `run`."""
    # Imported late, because the grammar is slow to load.
    from fumehood.policies.commands.syntax import steps_of  # noqa: PLC0415

    deadline = Deadline(MAX_SECONDS)
    pending: list[tuple[Step, int]] = [(Script(script), 0)]
    try:
        while pending:
            step, depth = pending.pop()
            inner: list[Step] = []
            if isinstance(step, Script):
                inner += steps_of(step.text, deadline)
            elif isinstance(step, Call) and (start := _after_run(step)):
                yield step, start
            elif isinstance(step, Call):
                inner += steps_within(step)
            pending += ((each, depth + 1) for each in reversed(inner) if depth < MAX_DEPTH)
    except TimeoutError:
        raise UnreadableError(first_line, "takes too long to parse; split the script") from None


def _after_run(call: Call) -> int:
    """Look at every word, since any program may run its arguments, as `ssh` does."""
    if call.program.text in ("echo", "printf"):
        return 0
    words = [re.sub(r"\s", "_", _unmarked(word.text)) for word in call.words]
    text = " ".join(words)
    match = RUN.search(text)
    return text.count(" ", 0, match.end()) + 1 if match else 0


def _placed(call: Call, start: int, lines: list[str], line: int, first: int) -> Iterator[Node]:
    """The arguments, each with the line on which its text comes next."""
    last, column = min(line + call.source.count("\n"), len(lines) - 1), 0
    for word in call.words[start:]:
        for number in range(line, last + 1):
            found = lines[number].find(word.text, column if number == line else 0)
            if found >= 0:
                line, column = number, found + len(word.text)
                break
        yield Node(_unmarked(word.text), first + line)
