"""Programs that run another command, and how to find that command."""

import re
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import takewhile

from fumehood.policies.commands.calls import ANY_WORDS, HOLE, Call, Script, Step, Unknown, Word


@dataclass(frozen=True)
class Wrapper:
    valued: str = ""  # options that take a value
    operands: int = 0  # how many operands precede the command
    inert: str = ""  # options with which it runs nothing
    script: str = ""  # options whose value is shell text
    shell: str = ""  # options that start a shell if no command follows


_SU = Wrapper("-s -g -G -u --shell --group --user", script="-c --command")
_WRAPPERS = {
    **dict.fromkeys(("builtin", "busybox", "nohup", "setsid", "unbuffer", "eval"), Wrapper()),
    # After `time` or `coproc`, the grammar takes these keywords for programs.
    **dict.fromkeys(("coproc", "{", "!", "if", "then", "elif", "else"), Wrapper()),
    **dict.fromkeys(("while", "until", "do"), Wrapper()),
    "chroot": Wrapper("--userspec --groups", operands=1),
    "chrt": Wrapper(operands=1, inert="-p"),
    "command": Wrapper(inert="-v -V"),
    "doas": Wrapper("-u -C", shell="-s"),
    "env": Wrapper("-u -C -a --unset --chdir --argv0", script="-S --split-string"),
    "exec": Wrapper("-a"),
    "fakeroot": Wrapper("-l -s -i"),
    "flock": Wrapper("-w -E --timeout --wait", operands=1, script="-c --command"),
    "ionice": Wrapper("-c -n --class --classdata", inert="-p"),
    "nice": Wrapper("-n --adjustment"),
    "runuser": _SU,
    "script": Wrapper("-E -I -O -B -T", operands=1, script="-c --command"),
    "stdbuf": Wrapper("-i -o -e --input --output --error"),
    "strace": Wrapper("-a -b -e -E -I -o -O -p -P -s -S -u -X"),
    "su": replace(_SU, operands=1),
    "sudo": Wrapper(
        "-u -g -h -p -C -D -R -T -U -r -t --user --group --host --prompt --chdir",
        inert="-l -e",
        shell="-s -i --shell --login",
    ),
    "taskset": Wrapper(operands=1, inert="-p"),
    "time": Wrapper("-f -o --format --output"),
    "timeout": Wrapper("-s -k --signal --kill-after", operands=1),
    "watch": Wrapper("-n --interval"),
    "xargs": Wrapper(
        "-a -d -E -I -L -n -P -s --arg-file --delimiter --max-args --max-procs --max-chars"
    ),
}
_SHELLS = ("sh", "bash", "dash", "ash", "ksh", "mksh", "zsh")
_SHELL = Wrapper("-o -O --rcfile --init-file", inert="-n --version --help")
_DO_MORE_THAN_WRAP = ("chroot", "doas", "runuser", "script", "strace", "su", "sudo")
PURE_WRAPPERS = (*_SHELLS, *(name for name in _WRAPPERS if name not in _DO_MORE_THAN_WRAP))
_RUNNER = Wrapper(
    "-n -p --name --prefix --cwd --python --project --directory --extra --group --package --from "
    "--with --with-editable --with-requirements --env-file --index --index-url"
)
_RUNNERS = re.compile(
    r"(python[\d.]*( -[bBdEIOPqRsSuv]+| -[WX] ?\S+)* -[bBdEIOPqRsSuv]*m"
    r"|(uv|poetry|pipenv|pdm|conda)( -[\w-]+)* run|(bundle|npm|pnpm) exec|npx|uvx) "
)
_RUNNER_WORDS = 16  # the words to match against _RUNNERS; enough for an interpreter's options
_FIND_ACTIONS = ("-exec", "-execdir", "-ok", "-okdir")
_STREAM = re.compile(r"-|/dev/stdin|/dev/fd/.*|/proc/self/fd/.*")

Options = dict[str, Word]


def only_wraps(call: Call, inner: Sequence[Step]) -> bool:
    """Whether the call only wraps another, so an allow list need name only the inner one."""
    name = call.program.text
    if name in _SHELLS:
        return bool(inner)
    return name in PURE_WRAPPERS and (bool(inner) or name != "env")


def steps_within(call: Call) -> Iterator[Step]:
    name, rest = call.program.text, call.words[1:]
    if name in _SHELLS:
        yield from _shell(call)
    elif name in _WRAPPERS:
        yield from _wrapped(call, _WRAPPERS[name])
    elif name in ("source", ".") and rest and _STREAM.fullmatch(rest[0].text):
        yield from _script_on_stdin(call, rest[0])
    elif name == "trap" and len(operands := _options(rest, Wrapper())[1]) > 1:
        yield from _script(call, operands[0].text)
    elif name == "alias":
        for word in rest:
            if value := word.text.partition("=")[2] or HOLE * (not word.known):
                yield from _script(call, f'{value} "$@"')
    elif name == "find":
        for index, word in enumerate(rest):
            if word.text in _FIND_ACTIONS:
                action = takewhile(lambda w: w.text not in (";", "+"), rest[index + 1 :])
                yield from _call(call, _with_holes(tuple(action), "{}"))
    elif runner := _RUNNERS.match(" ".join([name, *(word.text for word in rest[:_RUNNER_WORDS])])):
        words = _options(call.words[runner[0].count(" ") :], _RUNNER)[1]
        yield from _call(call, words, exempt=True)


def _options(words: Sequence[Word], wrapper: Wrapper) -> tuple[Options, Sequence[Word]]:
    """Parse the leading options as getopt does. Return `(options, remaining_words)`."""
    valued = f"{wrapper.valued} {wrapper.script}".split()
    options: Options = {}
    index = 0
    while index < len(words) and (text := words[index].text).startswith(("-", "+")):
        index += 1
        if text == "--":
            break
        if text.startswith("--"):
            name, equals, value = text.partition("=")
            attached = bool(equals)
        else:
            end = next((i for i, c in enumerate(text) if f"-{c}" in valued or c == "i"), 0)
            end = end if end and (f"-{text[end]}" in valued or "{" in text) else len(text) - 1
            options.update({f"-{letter}": Word("") for letter in text[1:end]})
            name, value = f"-{text[end]}", text[end + 1 :]
            attached = bool(value)
        options[name] = Word(value)
        if name in valued and not attached and index < len(words):
            options[name] = words[index]
            index += 1
    return options, words[index:]


def _wrapped(call: Call, wrapper: Wrapper) -> Iterator[Step]:
    name = call.program.text
    options, rest = _options(call.words[1:], wrapper)
    if wrapper.operands:
        later, rest = _options(rest[wrapper.operands :], wrapper)
        options |= later
    if options.keys() & {"--help", "--version", *wrapper.inert.split()}:
        return
    while name in ("env", "sudo", "time") and rest and re.match(r"\w+=", rest[0].text):
        rest = rest[1:]
    if scripts := [options[option] for option in wrapper.script.split() if option in options]:
        tail = [shlex.quote(word.text) for word in rest if name == "env"]
        yield from _script(call, " ".join([scripts[0].text, *tail]))
    elif name in ("eval", "watch"):
        yield from _script(call, " ".join(word.text for word in rest))
    elif name == "xargs":
        marks = [options[key].text or "{}" for key in ("-I", "-i", "--replace") if key in options]
        rest = rest or [Word("echo")]
        yield from _call(call, _with_holes(rest, marks[0]) if marks else [*rest, ANY_WORDS])
    elif not rest and (name == "su" or options.keys() & wrapper.shell.split()):
        yield from _script_on_stdin(call, Word("-"))
    else:
        yield from _call(call, rest)


def _shell(call: Call) -> Iterator[Step]:
    options, rest = _options(call.words[1:], _SHELL)
    if options.keys() & _SHELL.inert.split():
        return
    if "-c" in options:
        yield from _script(call, rest[0].text if rest else HOLE)
    elif "-s" in options or not rest:
        yield from _script_on_stdin(call, Word("-"))
    elif _STREAM.fullmatch(rest[0].text):
        yield from _script_on_stdin(call, rest[0])
    elif rest[0].may_be("-c") and (rest[0].splits or len(rest) > 1):
        yield Unknown(call.source, "a shell's options are known only when it runs")


def _script_on_stdin(call: Call, stream: Word) -> Iterator[Step]:
    if call.stdin and stream.text in ("-", "/dev/stdin"):
        yield from _script(call, call.stdin.text)
    else:
        yield Unknown(call.source, "a shell would run whatever it is fed")


def _script(call: Call, text: str) -> Iterator[Step]:
    if HOLE in text:
        yield Unknown(call.source, "part of the script is known only when it runs")
    yield Script(text.replace(HOLE, "${_}"))


def _call(outer: Call, words: Sequence[Word], *, exempt: bool = False) -> Iterator[Step]:
    if words:
        yield replace(outer, words=tuple(words), exempt=exempt)


def _with_holes(words: Sequence[Word], mark: str) -> list[Word]:
    return [replace(word, text=word.text.replace(mark, HOLE)) for word in words]
