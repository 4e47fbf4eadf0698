"""Every operation that the API can ask of a sandbox's holder, with its types.

A method's name and keywords are what goes over the socket, so arguments and answers are JSON's
types and bytes. Keepers outlive upgrades: once released, an operation keeps its name, and only
gains optional arguments and further keys in its answer.
"""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any, Literal, NotRequired, Protocol, Required, TypedDict, TypeVar, Unpack

Method = TypeVar("Method", bound=Callable[..., Any])
Undo = Callable[["Holder", Any], Awaitable[object]]

ShellStateName = Literal["idle", "running", "waiting_for_input", "exited"]
Answer = Literal["once", "sandbox", "no"]
EndingData = dict[str, Any]  # see `Ending.to_dict`

UNINTERRUPTIBLE: set[str] = set()
UNDO: dict[str, Undo] = {}


def uninterruptible(method: Method) -> Method:
    """Mark an operation that cleans up, and so runs to its end even if its caller is cancelled."""
    UNINTERRUPTIBLE.add(method.__name__)
    return method


def undone_by(undo: Undo) -> Callable[[Method], Method]:
    """Mark an operation that starts something, which `undo` ends if the caller is cancelled."""

    def mark(method: Method) -> Method:
        UNDO[method.__name__] = undo
        return method

    return mark


class Description(TypedDict):
    enforcement: dict[str, Any]  # see `EnforcementReport.to_dict`
    cwd: str
    warnings: NotRequired[Sequence[str]]
    max_timeout: NotRequired[float | None]  # if absent, `time_limit` is the maximum
    guards_forwards: NotRequired[bool]  # if absent, a forwarded port answers any local user


class DetachedOptions(TypedDict, total=False):
    user: str  # the default of `fumehood exec` and `shell`, as is the next
    workdir: str
    auto_remove: bool  # where it would be stopped, it is removed


class SandboxOperations(Protocol):
    async def describe(self) -> Description: ...

    async def settings(self) -> dict[str, Any]:
        """The arguments of an equal SandboxConfig."""

    async def image_settings(self) -> dict[str, Any]:
        """The image's `Cmd`, `WorkingDir` and so on, unchecked. Empty where they are not known."""

    async def set_options(self, *, options: DetachedOptions) -> None:
        """Keep these among the details of a detached sandbox, also over a stop."""

    async def time_limit(self) -> float | None:
        """The timeout of a foreground command that asks for none."""

    async def totals(self) -> tuple[float | None, int | None, int | None]:
        """The whole sandbox's CPU seconds, bytes of memory and count of processes."""

    async def scratch_used(self) -> int | None:
        """The bytes that count towards `limits.scratch`, by a walk. None if they are in memory."""

    @uninterruptible
    async def close(self) -> None:
        """End it. A keeper keeps the unapplied work in its overlay."""

    @uninterruptible
    async def stop(self) -> None:
        """End a detached sandbox, and keep all its files."""

    @uninterruptible
    async def discard(self) -> None:
        """End it, and keep nothing."""


class AsUser(TypedDict, total=False):
    user: str  # a name, an id or USER:GROUP


class CommandRequest(AsUser, total=False):
    scope: Required[str]
    command: Required[str | list[str]]
    process_id: str | None
    cwd: str | None
    env: Mapping[str, str] | None
    stdin: bytes
    keep_stdin: bool  # more input comes by `write`
    timeout: float | None
    bounded: bool  # in the foreground: it gets the default timeout, and ends if its client goes
    follow: bool  # its output is buffered until `take` fetches it
    terminal: Sequence[int]  # rows and columns
    reserved: int  # the pid of a registry row that was inserted in advance
    approved: bool  # the user approved a `commands.ask` rule


class CommandOperations(Protocol):
    async def needs_consent(self, *, command: str | list[str]) -> str | None:
        """Return the part of the command that needs the user's approval, if any."""

    @undone_by(lambda holder, pid: holder.cancel(pid=pid))
    async def spawn(self, **request: Unpack[CommandRequest]) -> int:
        """Start a command, and give its pid."""

    async def run(self, **request: Unpack[CommandRequest]) -> tuple[int, EndingData]:
        """Spawn and wait in one request. The command never outlives a cancelled call."""

    async def wait(self, *, pid: int, timeout: float | None) -> EndingData | None:
        """Return the ending. None means still running, or ended and now only in the registry."""

    async def await_output(
        self, *, pid: int, seen: Sequence[int | None], timeout: float | None
    ) -> bool:
        """Wait until stdout or stderr is longer than in `seen`. False if no more can come."""

    async def take(self, *, pid: int, timeout: float | None) -> Sequence[tuple[int, bytes]] | None:
        """Return a followed command's next `(stream, data)` pairs, or None after the last."""

    async def write(self, *, pid: int, data: bytes) -> None: ...

    async def close_stdin(self, *, pid: int) -> None: ...

    async def resize(self, *, pid: int, rows: int, columns: int) -> None: ...

    async def kill(self, *, pid: int, number: int) -> bool:
        """Send a signal; False if nothing was running. TERM and KILL wait for the tree to end."""

    @uninterruptible
    async def cancel(self, *, pid: int) -> None:
        """End the whole tree, and record the command as cancelled."""

    async def measure(self, *, pid: int) -> tuple[float, int, int] | None:
        """Like `totals`, for one command's process tree. Return None if the tree is gone."""

    async def lingering(self) -> list[int]:
        """The commands that have ended while children of theirs still run."""

    async def relay_events(self, *, pid: int) -> None:
        """Act on the signals and cancel requests in the command's event log, now and later."""


class ShellStatus(TypedDict):
    state: ShellStateName
    is_guess: bool
    is_settled: bool  # a wanted state was reached
    cursor: int  # output before this offset has been handed to a caller
    written: int
    cwd: str
    size: Sequence[int]
    half_typed: NotRequired[bytes | None]  # the line so far, or None if it is not at its prompt


class ShellStep(TypedDict):
    """One step in a shell: a command's run, until it ends or waits for input."""

    ending: EndingData
    start: int  # `start` and `end` are offsets into the shell's output
    end: int
    cwd: str
    shell_exited: bool
    is_guess: bool


class ShellOperations(Protocol):
    @undone_by(lambda holder, pid: holder.cancel(pid=pid))
    async def open_shell(
        self,
        *,
        scope: str,
        shell: str | None,
        size: Sequence[int],
        cwd: str | None = None,
        env: Mapping[str, str] | None = None,
        process_id: str | None = None,
        user: str | None = None,
    ) -> int: ...

    async def shell_run(
        self, *, pid: int, command: str, timeout: float | None, approved: bool = False
    ) -> ShellStep: ...

    async def shell_send(self, *, pid: int, data: bytes, timeout: float | None) -> ShellStep: ...

    async def shell_wait(self, *, pid: int, timeout: float | None) -> ShellStep: ...

    async def shell_write(self, *, pid: int, data: bytes, approved: bool = False) -> None: ...

    async def shell_press(
        self, *, pid: int, keys: Sequence[str], approved: bool = False
    ) -> None: ...

    async def shell_signal(self, *, pid: int, number: int) -> None: ...

    async def shell_look(
        self,
        *,
        pid: int,
        timeout: float | None = 0,
        wanted: Sequence[str] = (),
        output_beyond: int | None = None,
    ) -> ShellStatus:
        """Return the status, after waiting for a `wanted` state or for more output."""

    async def shell_consume(self, *, pid: int, offset: int) -> None:
        """Move the cursor forward to `offset`."""


class FileStep(TypedDict):
    job: int | None  # None after the last step
    data: bytes
    failure: NotRequired[Sequence[Any] | None]  # an errno, a path and perhaps a message


class FileOperations(Protocol):
    @undone_by(lambda holder, step: holder.file_cancel(job=step["job"] or 0))
    async def file_start(
        self,
        *,
        verb: str,
        path: str,
        numbers: list[int],
        data: bytes,
        more: bool,
        user: str | None = None,
    ) -> FileStep:
        """Start one of the guest's file jobs, and take its first step."""

    async def file_step(
        self, *, job: int, data: bytes | None = None, more: bool = False
    ) -> FileStep:
        """Send input to a file job. Unless `more` input follows, return its next output."""

    @uninterruptible
    async def file_cancel(self, *, job: int) -> None: ...


class FoundChanges(TypedDict):
    disk: dict[str, Any]  # see `DiskState.to_dict`; a tracked read-write workspace is a volume too
    start: dict[str, Any]  # likewise, at the sandbox's first start
    places: Sequence[Any] | None  # the fields of the workspace's `SpecialPaths`, if no `path`
    path: str | None  # the folder that was asked for, as an absolute path
    unsaved: Sequence[str]  # the paths inside that are in no volume


class ChangeOperations(Protocol):
    async def changes_find(self, *, path: str | None = None) -> FoundChanges:
        """Save the workspace, or with `path` every volume. api/old_keepers.py has 0.1's answer."""

    @uninterruptible
    async def changes_settle(self, *, layer: str) -> None:
        """Lay this layer, which holds what was applied, on the state agreed with the host."""


class HostsInForce(TypedDict):
    mode: Literal["none", "allowlist", "open"]
    entries: Sequence[tuple[str, bool, bool]]  # see `ChangedHosts.in_force`
    ask: Sequence[str]


class ForwardOptions(TypedDict, total=False):
    all_users: bool
    with_start: bool  # it was given with the sandbox's settings, and so is no change


class OpenForward(TypedDict):
    number: int
    port: int
    host_port: int
    all_users: bool


class NetworkOperations(Protocol):
    async def hosts(self) -> HostsInForce: ...

    @uninterruptible
    async def change_hosts(self, *, hosts: Sequence[str], allowed: bool) -> HostsInForce:
        """Allow or disallow these entries. If one is malformed, nothing changes."""

    @undone_by(lambda holder, opened: holder.close_forward(number=opened[1]))
    async def open_forward(
        self, *, port: int, host_port: int, **options: Unpack[ForwardOptions]
    ) -> tuple[int, int]:
        """The host's port, and the number that `close_forward` takes."""

    async def list_forwards(self) -> list[OpenForward]: ...

    @uninterruptible
    async def close_forward(self, *, number: int) -> None: ...


class QuestionData(TypedDict):
    number: int  # 0 while no question is open
    target: str
    commands: Sequence[str | list[str]]  # all that were running


class QuestionOperations(Protocol):
    async def watch_questions(self, *, listener: str, seen: int | None) -> QuestionData | None:
        """Wait until the open question's number is not `seen`. None once the sandbox has ended.

        The caller counts as a listener while it keeps calling, and until a call is cancelled.
        """

    async def answer_question(self, *, listener: str, number: int, answer: Answer | None) -> None:
        """The first answer counts. None leaves the question to the other listeners."""


class SnapshotOperations(Protocol):
    async def snapshot(
        self, *, name: str | None, workspace: bool, replace: bool, for_fork: bool
    ) -> dict[str, Any]:
        """Save the sandbox's files, and give the `SnapshotRecord.summary`."""

    async def restore(self, *, snapshot: str) -> dict[str, Any]:
        """Replace the container with one that starts from this name or id, and give its summary."""


class MissesData(TypedDict):
    paths: Sequence[tuple[str, str, str, str, bool]]  # the fields of each `MissedPath`
    syscalls: Sequence[str]
    is_complete: bool


class RecordingOperations(Protocol):
    async def start_recording(self) -> None:
        """Trace each later command, and note what it misses."""

    async def recorded_misses(self) -> MissesData: ...


class Holder(
    SandboxOperations,
    CommandOperations,
    ShellOperations,
    FileOperations,
    ChangeOperations,
    NetworkOperations,
    QuestionOperations,
    SnapshotOperations,
    RecordingOperations,
    Protocol,
):
    """One sandbox's holder, in this program or another. Cancelling a call cancels its work."""

    sandbox_id: str
    is_remote: bool


NAMES = frozenset(name for name in dir(Holder) if not name.startswith("_"))
