"""Checks callers' arguments, and reduces them to the plain data that a holder takes."""

import errno
import math
import os
import signal as signals
from collections.abc import Iterable, Mapping, Sequence
from itertools import islice
from typing import IO, Any

from fumehood.base.file_errors import file_error
from fumehood.base.rpc.operations import AsUser
from fumehood.base.timeouts import UNLIMITED
from fumehood.policies.errors import UsageError

PIPE = -1
"""Pass as `stdin` to `spawn`, to write to the process later. The same as `subprocess.PIPE`."""
MAX_TERMINAL_SIZE = 1000

CommandLine = str | Sequence[str | os.PathLike[str]]
"""A script for the sandbox's shell, or a program and its arguments."""
Folder = str | os.PathLike[str] | None
"""A folder's path, or None for the default."""
Environment = Mapping[str, str] | None
"""Variables by name, laid over the sandbox's own."""
Input = str | bytes | IO[bytes] | IO[str] | int | None
"""A command's stdin: its whole content, an open file to read it from, or PIPE."""
AnyUser = str | int | None
"""A user of the sandbox, as a name, an id or `"USER:GROUP"`. None is its default user."""
AnyPath = str | os.PathLike[str]
"""A path, as text or as a `pathlib.Path`."""

_LARGEST = (1 << 63) - 1
_LONGEST_PATH = 4095
_SIGNAL_NAMES = (
    "HUP INT QUIT ILL TRAP ABRT BUS FPE KILL USR1 SEGV USR2 PIPE ALRM TERM STKFLT CHLD CONT STOP "
    "TSTP TTIN TTOU URG XCPU XFSZ VTALRM PROF WINCH IO PWR SYS"
)
_LINUX_SIGNALS = _SIGNAL_NAMES.split()


def text(what: str, value: object) -> str:
    plain = os.fspath(value) if isinstance(value, os.PathLike) else value
    if not isinstance(plain, str):
        raise UsageError(f"{what} must be a string, not {type(value).__name__}")
    return plain


def optional(what: str, value: object, kind: type) -> None:
    if value is not None and not isinstance(value, kind):
        raise UsageError(f"{what} must be a {kind.__name__}, not {type(value).__name__}")


def command_line(command: CommandLine) -> str | list[str]:
    if isinstance(command, str):
        return command
    if isinstance(command, bytes) or not isinstance(command, Sequence) or not command:
        raise UsageError(
            f"a command is a string for the shell, or a list of arguments, not {command!r}"
        )
    return [text("each argument", argument) for argument in command]


def folder(cwd: Folder) -> str | None:
    return None if cwd is None else text("cwd", cwd)


def environment(env: Environment) -> dict[str, str] | None:
    if env is None:
        return None
    if not isinstance(env, Mapping):
        raise UsageError(f"env must be a dict of names and values, not {type(env).__name__}")
    return {text("a name in env", k): text(f"env[{k!r}]", v) for k, v in env.items()}


def user(value: AnyUser) -> AsUser:
    """Check a user, and return the operation's argument for it. An older holder takes only none."""
    if value is None:
        return {}
    if isinstance(value, bool) or not isinstance(value, str | int):
        raise UsageError(f"user must be a name, an id or USER:GROUP, not {value!r:.80}")
    return {"user": str(value)}


def seconds(timeout: float | None) -> float | None:
    """Check a wait's timeout. Return None to wait without limit."""
    return None if timeout == math.inf else command_timeout(timeout)


def command_timeout(timeout: float | None) -> float | None:
    """Check a command's timeout. None asks for the policy's default."""
    if timeout is None:
        return None
    if isinstance(timeout, bool) or not isinstance(timeout, int | float) or not timeout >= 0:
        raise UsageError(f"timeout must be a number of seconds, 0 or more, not {timeout!r}")
    return min(timeout, UNLIMITED)


def count(what: str, value: int, least: int = 0, most: int = _LARGEST) -> int:
    if isinstance(value, bool) or not isinstance(value, int) or not least <= value <= most:
        bounds = f"{least} or more" if most == _LARGEST else f"from {least} to {most}"
        raise UsageError(f"{what} must be a whole number, {bounds}, not {value!r}")
    return value


def items(what: str, value: object, most: int | None = None) -> list[Any]:
    """Convert an iterable to a list. A string is refused, or it would be split into characters."""
    if isinstance(value, str | bytes) or not isinstance(value, Iterable):
        raise UsageError(f"{what} must be a list, not {value!r:.80}")
    found = list(islice(value, None if most is None else most + 1))
    if most is not None and len(found) > most:
        raise UsageError(f"{what} must be a list of at most {most}")
    return found


def terminal_size(size: Sequence[int]) -> list[int]:
    if not isinstance(size, Sequence) or len(size) != 2:
        raise UsageError(f"a terminal's size is (rows, columns), not {size!r}")
    return [count("a terminal's rows or columns", side, 1, MAX_TERMINAL_SIZE) for side in size]


def data(value: object) -> bytes:
    """Convert text or bytes to bytes. Text is encoded as UTF-8."""
    if isinstance(value, bytes | bytearray | memoryview):
        return bytes(value)
    if not isinstance(value, str):
        raise UsageError(f"give text, bytes or an open file, not {type(value).__name__}")
    try:
        return value.encode(errors="surrogateescape")
    except UnicodeEncodeError:
        raise UsageError("the text is not valid Unicode: it holds half a surrogate pair") from None


def is_streamed(stdin: Input) -> bool:
    """Whether the input comes after the command has started."""
    if stdin is None or isinstance(stdin, str | bytes | bytearray | memoryview):
        return False
    if stdin == PIPE or hasattr(stdin, "read"):
        return True
    raise UsageError(f"stdin must be text, bytes, an open file or PIPE, not {stdin!r}")


def path(value: object) -> str:
    name = text("a path", value)
    if not name or "\0" in name:
        raise UsageError(f"{name[:200]!r} cannot be a path: it is empty or holds a NUL character")
    if len(data(name)) > _LONGEST_PATH:
        raise file_error(errno.ENAMETOOLONG, name[:200])
    return name


def signal_number(signal: int | str) -> int:
    """Return the signal's number on Linux, where the sandbox runs, whatever the host is."""
    name = signal.name if isinstance(signal, signals.Signals) else signal
    if isinstance(name, str) and (short := name.upper().removeprefix("SIG")) in _LINUX_SIGNALS:
        return _LINUX_SIGNALS.index(short) + 1
    if not isinstance(name, bool) and str(name).isdecimal() and 1 <= int(name) <= 64:
        return int(name)
    raise UsageError(f"{signal!r} is not a signal; use a name such as 'SIGTERM', or 1 to 64")
