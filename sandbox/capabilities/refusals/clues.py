"""Finds the paths, system calls and ports that a failed command complained of. It reads only text.

Watching every call would slow each command that succeeds, and the filter that refuses a call tells
nobody. So these are clues, which a command can leave out or make up.
"""

import errno
import posixpath
import re
from collections.abc import Iterator
from typing import NamedTuple

from fumehood.policies import syscalls
from fumehood.runtimes.guest.misses import Access

MAX_CLUES = 64
MAX_LINE = 2000  # a longer line of output is data, not a message
MAX_SCRIPT = 8000  # of a command's own text, its end

_READ_ONLY = re.compile(r"read-only file ?system|\bEROFS\b", re.I)
_MISSING = re.compile(
    r"(?i:no such file|nosuchfile|filenotfound|does(?: not|n't) exist|not an? \w* ?(?:file|dir)"
    r"|(?:cannot|can't|could ?not|couldn't|unable to|failed to) "
    r"(?:find|open|read|access|stat|load|locate|cd|change to))|\bENOENT\b|not found|\bmissing\b"
)
_WRITING = re.compile(r"cannot (?:create|touch|make)|\bmkdir\b", re.I)
_RUNNING = re.compile(r"not found$|cannot execute|bad interpreter")
_QUOTED = re.compile(r"""(?<!\w)['"`\u2018]([^'"`\u2018\u2019\n]+)['"`\u2019]""")
_WORD = re.compile(r"""[^\s'"`\u2018\u2019:;,=<>|&()\[\]{}]+""")
_URL = re.compile(r"\b(?!file:)[a-z][a-z0-9+.-]*://\S*")
_FILE_TEST = re.compile(r"""(?:\btest|\[)\s+(?:!\s+)?-[defrsx]\s+('[^']+'|"[^"]+"|[^\s;]+)""")
_SUBJECT = re.compile(r"""(?:: |cannot \w+ )([/~.][^:'"]*|[^\s:'"]+): (?:No such file|Read-only)""")
_CHANGES_FOLDER = re.compile(r"\b(?:cd|pushd)\b|\s-C\b")

_REFUSED = re.compile(
    r"operation not permitted|function not implemented|\bE(?:PERM|NOSYS)\b|no permissions? to"
    r"|must be (?:superuser|root)|^u?mount: .*permission denied",
    re.I,
)
_TRACEBACK_LINES = 3  # a traceback shows the call this far above the error
_CALL_OF_WORD = {
    **{name: name for name in (*syscalls.FORBIDDEN, "chroot")},
    "umount": "umount2",
    "nsenter": "setns",
    "dmesg": "syslog",
    "hostname": "sethostname",
    "insmod": "finit_module",
    "modprobe": "finit_module",
    "io_uring": "io_uring_setup",
    "set date": "clock_settime",
    "perf": "perf_event_open",
    "new namespace": "clone",
    "creating new namespace": "clone",
    "create new namespace": "clone",
}
_CALL_WORD = re.compile(rf"(?<![\w/-])(?:{'|'.join(_CALL_OF_WORD)})(?![\w/-]|\.\w)", re.I)

_NOT_CONNECTED = re.compile(
    r"connection refused|ECONNREFUSED"
    r"|(?:failed to|unable to|could ?not|couldn't|can't|cannot) connect",
    re.I,
)
_LOOPBACK = r"(?<![\w.-])(?:127\.0\.0\.1|localhost)"
# As in "localhost:80", "127.0.0.1 port 80", "host='localhost', port=80" and "(127.0.0.1), port 80".
_LOOPBACK_PORT = re.compile(
    rf"""{_LOOPBACK}(?:[:/ ]|["')]{{0,2}},? ?port[ =])([1-9]\d{{0,4}})\b(?!\.\d)"""
)


class PathClue(NamedTuple):
    path: str  # absolute
    access: Access
    errno: int  # 0 if the command only named it


def paths_in(output: str, script: str, cwd: str, home: str) -> list[PathClue]:
    """The likeliest come first: the last messages, and then the script's own words."""
    script = script[-MAX_SCRIPT:]
    clues: dict[str, PathClue] = {}
    for word, access, number in _path_words(output, script):
        if word.startswith(("~/", "$HOME/")):
            word = f"{home}/{word.partition('/')[2]}"
        # A program may have been in another folder, unless the caller wrote the way out.
        if word.startswith("..") and (word not in script or _CHANGES_FOLDER.search(script)):
            continue
        if word.isprintable() and len(clues) < MAX_CLUES:
            path = posixpath.join(cwd, word)
            clues.setdefault(path, PathClue(path, access, number))
    return list(clues.values())


def _path_words(output: str, script: str) -> Iterator[tuple[str, Access, int]]:
    for line in reversed(_lines(output)):
        if _READ_ONLY.search(line):  # any word would pass for a new file, so only these count
            words = _quoted(line) or _subject(line)
            yield from ((word, Access.WRITE, errno.EROFS) for word in words)
        elif _MISSING.search(line):
            words = [*_subject(line), *_names(_SUBJECT.sub(" ", line))]
            access = Access.EXECUTE if _RUNNING.search(line) else Access.READ
            access = Access.WRITE if _WRITING.search(line) else access
            yield from ((word, access, errno.ENOENT) for word in words)
    for tested in _FILE_TEST.findall(script):
        yield tested.strip("'\""), Access.STAT, errno.ENOENT
    yield from ((word, Access.READ, 0) for word in _names(script))


def _quoted(text: str) -> list[str]:
    return [each for each in _QUOTED.findall(text) if " " not in each or each[0] in "/~."]


def _subject(line: str) -> list[str]:
    """The FILE of "cat: FILE: No such file or directory", which may have spaces and no quotes."""
    return [found[1]] if (found := _SUBJECT.search(line)) else []


def _names(text: str) -> list[str]:
    """The words that may be paths."""
    quoted = _quoted(text := _URL.sub(" ", text))
    for each in quoted:
        text = text.replace(each, " ")
    words = (word.rstrip(".") for word in _WORD.findall(text))
    return [*quoted, *(word for word in words if "/" in word or "." in word)]


def calls_in(output: str, script: str) -> list[str]:
    """The refused system calls that are named beside a refusal, or else in the script."""
    lines = _lines(output)
    refusals = [number for number, line in enumerate(lines) if _REFUSED.search(line)]
    if not refusals:
        return []
    own = [word for number in refusals for word in _CALL_WORD.findall(lines[number])]
    above = (line for at in refusals for line in lines[max(0, at - _TRACEBACK_LINES) : at])
    words = own or _called_in("\n".join(above)) or _called_in(script[-MAX_SCRIPT:])
    return list(dict.fromkeys(_CALL_OF_WORD[word.lower()] for word in words))


def loopback_ports_in(output: str, script: str) -> list[int]:
    """The ports of localhost that are named beside a failure to connect, or else anywhere."""
    failures = "\n".join(line for line in _lines(output) if _NOT_CONNECTED.search(line))
    if not failures:
        return []
    named = _LOOPBACK_PORT.findall(failures)
    named = named or _LOOPBACK_PORT.findall(f"{script[-MAX_SCRIPT:]}\n{output}")
    return [port for port in dict.fromkeys(map(int, named)) if port < 1 << 16]


def _called_in(code: str) -> list[str]:
    return [each[0] for each in _CALL_WORD.finditer(code) if code.startswith("(", each.end())]


def _lines(output: str) -> list[str]:
    return [line.rstrip() for line in output.split("\n") if len(line) <= MAX_LINE]
