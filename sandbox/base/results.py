"""What calls return: plain values, tied to no sandbox."""

from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, field
from functools import cached_property
from typing import Any, Literal

from fumehood.base.text import clean, decode, whole_characters
from fumehood.policies.errors import FumehoodError

Reason = Literal[
    "exited",
    "signaled",
    "timeout",
    "out_of_memory",
    "cancelled",
    "denied",
    "sandbox_lost",
    "waiting_for_input",
]
Status = Literal["running", "completed", "failed", "cancelled", "abandoned"]
StreamName = Literal["stdout", "stderr"]
STREAMS: tuple[StreamName, StreamName] = ("stdout", "stderr")

_FIXED_EXIT_CODES: dict[str, int | None] = {
    "timeout": 124,
    "denied": 126,
    "cancelled": 130,
    "out_of_memory": 137,
    "sandbox_lost": None,
    "waiting_for_input": None,
}


@dataclass(frozen=True)
class Usage:
    """Of a command's whole tree. None is not known."""

    cpu_seconds: float | None = None
    peak_memory_bytes: int | None = None


@dataclass(frozen=True)
class Stats:
    """Of a process's whole tree, at one moment."""

    cpu_seconds: float | None
    memory_bytes: int | None
    processes: int | None


@dataclass(frozen=True)
class Blocked:
    """Something that the policy refused, with the setting that would allow it."""

    kind: str
    target: str
    setting: str


@dataclass(frozen=True)
class Ending:
    """Why and how a command ended. Its dict form is stored in the registry."""

    reason: Reason
    code: int | None = None  # of the process itself; `exit_code` is what a caller is told
    signal: int | None = None
    duration: float = 0.0
    usage: Usage = Usage()
    sizes: tuple[int, int] | None = None  # bytes written to stdout and stderr, kept or not
    blocked: tuple[Blocked, ...] = ()
    cause: str | None = None  # of a lost sandbox, where it is known

    @property
    def exit_code(self) -> int | None:
        return _FIXED_EXIT_CODES.get(self.reason, self.code)

    @property
    def status(self) -> Status:
        if self.reason == "cancelled":
            return "cancelled"
        return "completed" if self.reason == "exited" and self.code == 0 else "failed"

    def to_dict(self) -> dict[str, Any]:
        return {**vars(self), "usage": vars(self.usage), "blocked": list(map(vars, self.blocked))}

    def on_record(self) -> dict[str, Any]:
        """What the audit log says of it."""
        told = {"reason": self.reason, "exit_code": self.exit_code, "signal": self.signal}
        return told | {
            "duration": round(self.duration, 6),
            "blocked": list(map(vars, self.blocked)),
        }

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> "Ending":
        """Keys that a later version has added are passed over."""
        usage, sizes = data["usage"], data["sizes"]
        return cls(
            data["reason"],
            data["code"],
            data["signal"],
            data["duration"],
            Usage(usage["cpu_seconds"], usage["peak_memory_bytes"]),
            (sizes[0], sizes[1]) if sizes else None,
            tuple(Blocked(b["kind"], b["target"], b["setting"]) for b in data["blocked"]),
            data.get("cause"),
        )


@dataclass(frozen=True)
class Captured:
    """One stream of a result. `load` gives the kept pieces, each after a count of bytes dropped."""

    size: int = 0
    dropped: int = 0
    load: Callable[[], list[tuple[int, bytes]]] = list

    def data(self) -> bytes:
        return b"".join(piece for _, piece in self.load())

    def text(self) -> str:
        return "".join(
            (f"\n[{gap} bytes dropped]\n" if gap else "") + decode(piece)
            for gap, piece in self.load()
        )


class Result:
    """How a command ended, and what it printed. Large output is read when first asked for."""

    def __init__(self, pid: int, ending: Ending, stdout: Captured, stderr: Captured) -> None:
        self.pid = pid
        self.reason = ending.reason
        self.cause = ending.cause
        self.exit_code = ending.exit_code
        self.signal = ending.signal
        self.ok = ending.status == "completed"
        self.timed_out = ending.reason == "timeout"
        self.duration = ending.duration
        self.usage = ending.usage
        self.blocked = list(ending.blocked)
        self.truncated = bool(stdout.dropped or stderr.dropped)
        self.stdout_size = stdout.size
        self.stderr_size = stderr.size
        self._stdout = stdout
        self._stderr = stderr

    @cached_property
    def stdout(self) -> str:
        return self._stdout.text()

    @cached_property
    def stderr(self) -> str:
        return self._stderr.text()

    @cached_property
    def stdout_bytes(self) -> bytes:
        return self._stdout.data()

    @cached_property
    def stderr_bytes(self) -> bytes:
        return self._stderr.data()

    def to_dict(self, *, output: bool = True) -> dict[str, Any]:
        """The fields in JSON's types; with `output=False`, all but `stdout` and `stderr`."""
        fields = {name: value for name, value in vars(self).items() if name in _PLAIN_FIELDS}
        fields.update(usage=asdict(self.usage), blocked=list(map(asdict, self.blocked)))
        return {**fields, "stdout": self.stdout, "stderr": self.stderr} if output else fields

    def __repr__(self) -> str:
        shown = [f"pid={self.pid}, reason={self.reason!r}, exit_code={self.exit_code}"]
        for name, stream in (("stdout", self._stdout), ("stderr", self._stderr)):
            if stream.size:
                small = stream.size <= 2000
                text = repr(getattr(self, name)) if small else f"<{stream.size} bytes>"
                shown.append(f"{name}={text}")
        return f"{type(self).__name__}({', '.join(shown)})"


_PLAIN_FIELDS = frozenset(
    {"pid", "ok", "reason", "exit_code", "signal", "timed_out", "duration", "truncated"}
    | {"stdout_size", "stderr_size", "cwd", "shell_exited", "is_guess", "offset", "cause"}
)


class ShellResult(Result):
    """A command in a shell. A terminal has one stream, so all output is in `stdout`."""

    cwd: str
    shell_exited: bool
    is_guess: bool  # "waiting_for_input" was inferred, because the runtime hides the facts
    offset: int  # where this output starts in the shell's own

    @cached_property
    def stdout(self) -> str:
        return clean(self._stdout.text())


class CommandError(FumehoodError):
    """A command run with `check=True` did not succeed."""

    def __init__(self, result: Result) -> None:
        super().__init__(result)
        self.result = result

    def __str__(self) -> str:
        result = self.result
        said = clean((result.cause or result.stderr or result.stdout)[-2000:]).strip()
        summary = f"the command failed ({result.reason}, exit code {result.exit_code})"
        return f"{summary}: {said}" if said else summary


@dataclass(frozen=True)
class Chunk:
    """A piece of one output stream."""

    stream: StreamName
    offset: int
    data: bytes
    dropped: int = 0  # bytes before `offset` that were asked for but are no longer kept
    # In a live stream, the start of a character that the previous chunk cut.
    _carried: bytes | None = field(default=None, repr=False)

    @property
    def next_offset(self) -> int:
        return self.offset + len(self.data)

    @cached_property
    def text(self) -> str:
        if self._carried is None:
            return decode(self.data)
        joined = self._carried + self.data
        return decode(joined[: whole_characters(joined)])


@dataclass(frozen=True)
class ProcessInfo:
    """A process's record in the registry."""

    pid: int
    process_id: str
    scope: str
    sandbox_id: str | None
    kind: str  # "command" or "shell"
    command: str | list[str]
    status: Status
    started_at: float
    ended_at: float | None
    ending: Ending | None


class ShellState(str):
    """`idle`, `running`, `waiting_for_input` or `exited`."""

    is_guess = False  # true where the runtime hides what its processes are doing


@dataclass(frozen=True)
class Expectation:
    """What `Shell.expect` saw. True if a pattern matched."""

    reason: Literal["matched", "timeout", "waiting_for_input", "exited"]
    output: str  # through the match; after a miss, all that is unread, and it stays unread
    index: int | None = None  # which pattern
    captures: tuple[str | None, ...] = ()  # the whole match, then its groups

    @property
    def matched(self) -> bool:
        return self.reason == "matched"

    def __bool__(self) -> bool:
        return self.matched
