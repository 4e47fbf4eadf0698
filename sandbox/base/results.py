"""What calls return: plain values, tied to no sandbox."""

from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, field
from functools import cached_property
from typing import Any, Literal

from fumehood.base.text import clean, decode, whole_characters
from fumehood.policies.errors import FumehoodError
from fumehood.policies.tokens import masked_within

Reason = Literal[
    "exited",
    "signaled",
    "timeout",
    "out_of_memory",
    "out_of_disk",
    "cancelled",
    "restored",
    "denied",
    "sandbox_lost",
    "waiting_for_input",
]
"""Why a command ended, or in a shell why its result came before its end."""
Status = Literal["running", "completed", "failed", "cancelled", "abandoned"]
"""A process's state. `completed` means an exit with 0, and `abandoned` that its holder died."""
StreamName = Literal["stdout", "stderr"]
"""One of a command's two output streams."""
STREAMS: tuple[StreamName, StreamName] = ("stdout", "stderr")

_FIXED_EXIT_CODES: dict[str, int | None] = {
    "timeout": 124,
    "denied": 126,
    "cancelled": 130,
    "restored": 130,
    "out_of_memory": 137,
    "out_of_disk": 137,
    "sandbox_lost": None,
    "waiting_for_input": None,
}


@dataclass(frozen=True)
class Usage:
    """What a command used, together with every process that it started.

    Attributes:
        cpu_seconds: User and system time. None where it is not known.
        peak_memory_bytes: The most resident memory at any one time. None where it is not known.
    """

    cpu_seconds: float | None = None
    peak_memory_bytes: int | None = None


@dataclass(frozen=True)
class Stats:
    """What a sandbox, or a command with its children, uses at one moment.

    Attributes:
        cpu_seconds: User and system time so far. None where it cannot be measured.
        memory_bytes: The memory in use now. None where it cannot be measured.
        processes: How many processes there are now. None where they cannot be counted.
    """

    cpu_seconds: float | None
    memory_bytes: int | None
    processes: int | None


@dataclass(frozen=True)
class Blocked:
    """Something that the policy refused, limited or held back while a command ran.

    Attributes:
        kind: What it was, such as `host`, `path`, `syscall`, `command`, `memory`, `disk`, `time` or
            `protected`. For a `path` or a `port`, this does not say whether the host has it.
        target: The host, command or path, or a short description. A command may have chosen it.
        setting: The policy key that would allow it, such as `network.allow`.
    """

    kind: str
    target: str
    setting: str


@dataclass(frozen=True)
class Unapproved(Blocked):
    """A command under `commands.ask` that no person approved. Its `setting` says so in words."""

    needs_approval: bool = True


def _blocked_from(data: Mapping[str, Any]) -> Blocked:
    kind = Unapproved if data.get("needs_approval") else Blocked
    return kind(data["kind"], data["target"], data["setting"])


@dataclass(frozen=True)
class Ending:
    """Why and how a command ended, as the registry keeps it. A Result adds the output.

    Attributes:
        reason: Why it ended.
        code: The exit code of the process itself, if it had one. Callers usually want `exit_code`.
        signal: The number of the signal that ended it, if one did.
        duration: The seconds that it ran.
        usage: Its CPU time and peak memory.
        sizes: The bytes that it wrote to stdout and to stderr, kept or not.
        blocked: What the policy refused meanwhile.
        cause: How its sandbox was lost, where that is known.
    """

    reason: Reason
    code: int | None = None
    signal: int | None = None
    duration: float = 0.0
    usage: Usage = Usage()
    sizes: tuple[int, int] | None = None
    blocked: tuple[Blocked, ...] = ()
    cause: str | None = None

    @property
    def exit_code(self) -> int | None:
        """The exit code that callers see: its own, or a fixed one such as 124 for a timeout."""
        return _FIXED_EXIT_CODES.get(self.reason, self.code)

    @property
    def status(self) -> Status:
        """`completed` for an exit with 0, else `cancelled` or `failed`."""
        if self.reason in ("cancelled", "restored"):
            return "cancelled"
        return "completed" if self.reason == "exited" and self.code == 0 else "failed"

    def to_dict(self) -> dict[str, Any]:
        """Convert it to the form that the registry stores.

        Returns:
            Its fields, in JSON's types. A well-known token in `blocked` is masked.
        """
        blocked = [masked_within(vars(each)) for each in self.blocked]
        return {**vars(self), "usage": vars(self.usage), "blocked": blocked}

    def on_record(self) -> dict[str, Any]:
        """Summarise it for the audit log.

        Returns:
            Its reason, exit code, signal, duration and `blocked`, in JSON's types.
        """
        fields = {"reason": self.reason, "exit_code": self.exit_code, "signal": self.signal}
        return fields | {
            "duration": round(self.duration, 6),
            "blocked": list(map(vars, self.blocked)),
        }

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> "Ending":
        """Read the form that the registry stores.

        Args:
            data: What `to_dict` gave. Keys that a later version has added are passed over.

        Returns:
            The ending.
        """
        usage, sizes = data["usage"], data["sizes"]
        return cls(
            data["reason"],
            data["code"],
            data["signal"],
            data["duration"],
            Usage(usage["cpu_seconds"], usage["peak_memory_bytes"]),
            (sizes[0], sizes[1]) if sizes else None,
            tuple(map(_blocked_from, data["blocked"])),
            data.get("cause"),
        )


@dataclass(frozen=True)
class Captured:
    """One stream of a result. `load` returns `(gap_size, data)` pairs; a gap precedes its data."""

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
    """How a command ended and what it printed, much as `subprocess.CompletedProcess`.

    A stream above 4 MiB is read from disk when it is first asked for.

    Attributes:
        pid: The command's number in the registry.
        ok: Whether it exited by itself with 0.
        reason: Why it ended: `exited`, `signaled`, `timeout`, `out_of_memory`, `out_of_disk`,
            `cancelled`, `restored`, `denied` or `sandbox_lost`. This comes from what happened, not
            from the exit code.
        exit_code: Its own code; 128 plus the signal; or 124 for a timeout, 126 if denied, 130 if
            cancelled or restored, and 137 for memory or disk. None if the sandbox was lost.
        signal: The number of the signal that ended it, if one did.
        timed_out: Whether the reason is `timeout`.
        cause: How the sandbox was lost, where that is known.
        duration: The seconds that it ran.
        usage: Its CPU time and peak memory.
        blocked: What the policy refused meanwhile, each with the setting that would allow it.
        truncated: Whether the middle of a stream was dropped at `limits.output`.
        stdout_size: The bytes that it wrote to stdout, kept or not.
        stderr_size: The same for stderr.
    """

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
        """Its stdout as text. Bad UTF-8 is replaced, and a dropped middle is marked."""
        return self._stdout.text()

    @cached_property
    def stderr(self) -> str:
        """Its stderr as text. Bad UTF-8 is replaced, and a dropped middle is marked."""
        return self._stderr.text()

    @cached_property
    def stdout_bytes(self) -> bytes:
        """The bytes of its stdout that were kept, exactly."""
        return self._stdout.data()

    @cached_property
    def stderr_bytes(self) -> bytes:
        """The bytes of its stderr that were kept, exactly."""
        return self._stderr.data()

    def to_dict(self, *, output: bool = True) -> dict[str, Any]:
        """Convert it for JSON.

        Args:
            output: Whether to include `stdout` and `stderr`.

        Returns:
            Its fields, in JSON's types.
        """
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
    """The Result of a command in a shell. A terminal has one stream, so all is in `stdout`.

    While the command wants an answer, `reason` is `waiting_for_input` and `exit_code` is None.

    Attributes:
        cwd: The shell's folder afterwards.
        shell_exited: Whether the shell ended with this command.
        is_guess: Whether `waiting_for_input` was inferred, because the runtime hides the facts.
        offset: Where this output starts in the shell's own.
    """

    cwd: str
    shell_exited: bool
    is_guess: bool
    offset: int

    @cached_property
    def stdout(self) -> str:
        """Both streams as text, without escape codes. A redrawn line keeps its last state."""
        return clean(self._stdout.text())


class CommandError(FumehoodError):
    """A command that was run with `check=True` did not succeed.

    Args:
        result: How it ended, and its output. It is kept as the attribute `result`.
    """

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
    """A piece of one of a command's output streams.

    Attributes:
        stream: `stdout` or `stderr`.
        offset: Where the piece starts in that stream, in bytes.
        data: Its bytes.
        dropped: How many bytes before `offset` were asked for, but are no longer kept.
    """

    stream: StreamName
    offset: int
    data: bytes
    dropped: int = 0
    # In a live stream, the start of a character that the previous chunk cut.
    _carried: bytes | None = field(default=None, repr=False)

    @property
    def next_offset(self) -> int:
        """The offset from which to read on."""
        return self.offset + len(self.data)

    @cached_property
    def text(self) -> str:
        """The piece as text. A character that is cut in two goes with the later piece."""
        if self._carried is None:
            return decode(self.data)
        joined = self._carried + self.data
        return decode(joined[: whole_characters(joined)])


@dataclass(frozen=True)
class ProcessInfo:
    """A process's record in the registry, as it was when it was read.

    Attributes:
        pid: Its number in the registry, which is never used again.
        process_id: The name that it was given, or `process-PID`.
        scope: The name of its registry.
        sandbox_id: The sandbox that it runs or ran in, if any.
        kind: `command` or `shell`; for a session's handles, also `tool` or `external`.
        command: The script or the arguments, with the values of secrets taken out.
        status: `running`, or how it ended.
        started_at: When it started, in seconds since the epoch.
        ended_at: When it ended, if it has.
        ending: Why and how it ended, if it has.
    """

    pid: int
    process_id: str
    scope: str
    sandbox_id: str | None
    kind: str
    command: str | list[str]
    status: Status
    started_at: float
    ended_at: float | None
    ending: Ending | None


class ShellState(str):
    """What a shell is doing: the string `idle`, `running`, `waiting_for_input` or `exited`.

    Attributes:
        is_guess: Whether it was inferred, because the runtime hides what its processes do.
    """

    is_guess = False


@dataclass(frozen=True)
class Expectation:
    """What `Shell.expect` saw. It is true if a pattern matched.

    Attributes:
        reason: `matched`, or why not: `timeout`, `waiting_for_input` or `exited`.
        output: The text up to the match's end. After a miss, all that is unread, and stays so.
        index: Which of the patterns matched.
        captures: The whole match, and then its groups.
    """

    reason: Literal["matched", "timeout", "waiting_for_input", "exited"]
    output: str
    index: int | None = None
    captures: tuple[str | None, ...] = ()

    @property
    def matched(self) -> bool:
        """Whether a pattern matched."""
        return self.reason == "matched"

    def __bool__(self) -> bool:
        return self.matched
