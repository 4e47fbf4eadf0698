"""The interface of a runtime: it starts the guest in a container and returns its stream."""

import contextlib
import mmap
import socket
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, NamedTuple, Protocol

from fumehood.policies.disk import DiskState, PinnedImage, Volume
from fumehood.policies.errors import StartError, StateError
from fumehood.policies.mounts import WorkspaceAccess as WorkspaceAccess
from fumehood.policies.report import EnforcementReport
from fumehood.policies.spec import ContainerSpec
from fumehood.runtimes.site import Site as Site

if TYPE_CHECKING:
    from fumehood.runtimes.layers.store import Lease

DEFAULT_IMAGE = "docker.io/library/python:3.13-slim"  # for an engine that is given none
SYNC_SECONDS = 1  # the least time between two updates of a private copy while a command runs


class Cause(NamedTuple):
    """Why something failed, and how to fix it."""

    detail: str
    fix: str = ""

    def __str__(self) -> str:
        return f"{self.detail}. Fix: {self.fix}" if self.fix else self.detail


class RuntimeUnavailableError(StartError):
    """This runtime cannot start the sandbox here, though another one might."""

    def __init__(self, runtime: str, cause: Cause) -> None:
        super().__init__(runtime, cause)
        self.runtime, self.cause = runtime, cause

    def __str__(self) -> str:
        return f"{self.runtime} cannot start: {self.cause}"


class NamespacesRefusedError(RuntimeUnavailableError):
    """This host never lets the caller make namespaces, so trying again is of no use."""


class Totals(NamedTuple):
    """What the whole sandbox uses, measured from outside. None if it cannot be measured."""

    cpu_seconds: float | None
    memory_bytes: int | None
    processes: int | None


class MountError(OSError):
    """A mount could not be made in a running sandbox."""


class Broker(Protocol):
    """The process that makes a sandbox's writes to host folders. See broker/questions.py."""

    channel: socket.socket  # carries the broker's questions and the holder's answers
    counters: mmap.mmap
    shadows: str  # the folder for the sandbox's own versions of guarded files
    owner: tuple[int, int] | None  # the commands' ids on the host, unless they are the caller's

    def mount(self, steps: Iterable[tuple[str | int, ...]]) -> None:
        """Cover and uncover paths in the sandbox, or raise MountError."""

    def locate(self, path: str) -> tuple[str, str]:
        """Where the host finds what the sandbox has at `path`: a folder, and a name below it."""


class FreezeError(StateError):
    """A sandbox's processes could not be held still."""


class Disk(Protocol):
    """A container's volumes, where the host can read what is written to them. Its methods block."""

    start_state: DiskState  # what is mounted. A workspace that is a copy is no part of it.
    folder: str  # holds all that commands wrote
    is_in_memory: bool

    def frozen(self) -> contextlib.AbstractContextManager[None]:
        """Hold every process still, or raise FreezeError."""

    def save(
        self, lease: "Lease", only: str | None = None, is_last: bool = False
    ) -> Mapping[str, Volume]:
        """Commit what was written to each volume, or to `only`. `is_last` must follow `stop`."""

    def stop(self) -> None:
        """End every process. The files stay until the container is destroyed."""

    def keep_for_rescue(self, state: DiskState) -> None:
        """Record what is needed to save these volumes, should the holder die."""


class RootChanges(NamedTuple):
    """How a container's root differs from its image, as absolute paths."""

    added: list[str]
    deleted: list[str]


class EngineDisk(NamedTuple):
    """What an engine, or landlock, says of files that are saved through the guest."""

    image: PinnedImage | None
    user: tuple[int, int]  # the uid and gid that stand for the spec's user in this container
    folders: tuple[str, ...]  # the writable mounts that are the sandbox's own, but for /dev/shm
    # Set if the image that runs holds the root volume's layers already: the folders that lack them.
    unfilled: tuple[str, ...] | None = None
    # Blocking. Where an engine has no such call, a writable root is listed at the start.
    root_changes: Callable[[], RootChanges] | None = None
    outlives_holder: bool = False  # the engine keeps the files if the holder dies
    user_in_layers: tuple[int, int] | None = None  # the ids that store `user`, if not the spec's
    unsaved: tuple[str, ...] = ()  # /dev/shm, if it is on disk and so counts as scratch too


class Container(Protocol):
    """A started container. Only `oom_kills` is called on the event loop; the rest may block."""

    stream: socket.socket  # the guest's descriptors 0 and 1
    spec: ContainerSpec  # as it runs: with the image's user, and switching only if it can be had
    report: EnforcementReport
    env: Mapping[str, str]  # what commands start with: the root's variables, then the spec's
    cwd: str
    image_digest: str | None  # of the image that runs; None for the host's system folders
    workspace_access: WorkspaceAccess
    disk: Disk | None  # a local runtime has this,
    engine_disk: EngineDisk | None  # and an engine this: its files are saved through the guest
    broker: Broker | None  # if None, each writable host path is a private copy
    # The process limit, where RLIMIT_NPROC counts this sandbox's processes and no others.
    # The guest then keeps commands just below it, so that it can always start one more.
    own_process_limit: int | None
    needs_heartbeat: bool  # the stream may stay open after the host program has died
    # Resources that this container owns; `destroy` closes them last.
    resources: contextlib.ExitStack

    def oom_kills(self) -> int | None:
        """How many processes the memory limit has killed. Takes microseconds."""

    def measure(self) -> Totals: ...

    def diagnose(self) -> str:
        """Why the stream ended or the guest never spoke, with the fix where one is known."""

    def destroy(self) -> None:
        """Close the stream, end everything inside, and leave nothing. May be repeated."""


class Runtime(Protocol):
    """An adapter that starts containers. Pass one as `runtime=` to give it settings of its own.

    Each of fumehood's own is listed in `RUNTIMES` in runtimes/select.py.

    Attributes:
        name: What reports and errors call it.
    """

    name: str

    def start(self, spec: ContainerSpec, site: Site) -> Container:
        """Start the guest in a new container, or raise StartError and leave nothing behind."""

    def clear(self, site: Site) -> None:
        """Remove whatever a sandbox left when its holder died, at any point of its life."""
