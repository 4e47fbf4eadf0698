"""Starts the C launcher with a list of steps.

Paths are relative to the working folder, and those of the file tree never follow a link.

    mark FILE                     append this process's /proc stat line to FILE
    write FILE TEXT, chdir PATH, clearenv, hostname NAME, loopback, rlimit RESOURCE VALUE
    own-ids UID GID               enter a new user namespace, as these ids
    userns SLOT UIDS GIDS U G     make a user namespace, mapped by helpers U and G unless empty
    enter SLOT                    enter it
    fork FLAGS CGROUP             go on in a new child of the holder, born in CGROUP unless empty
    supervise SECONDS             go on in a child, and be its subreaper; see oci/reparenting.py
    unshare FLAGS, private        new namespaces; stop mounts from propagating
    stage PATH                    mount a tmpfs there, and make it the working folder
    owner UID GID                 who owns what is made from now on
    mkdir PATH MODE, file PATH TEXT [MODE], link PATH TEXT each makes missing parents too
    copy PROGRAM PATH             anyone may run the copy
    mount TYPE PATH FLAGS DATA
    bind SOURCE PATH ATTRIBUTES SLOT MAKE                  ID-mapped by SLOT unless empty
    rebind PATH ATTRIBUTES, mask PATH                      skipped if PATH is missing
    seal PATH RECURSIVE           make a mount read-only
    move FROM TO, detach PATH, pivot PATH
    send PATH                     send a descriptor for it on the stream
    become UID GID CAPS [SET_ID]  also sets no_new_privs, unless SET_ID is 1
    seccomp HEX, exec PROGRAM ARG..., exit

These start a sandbox that has no namespaces; see landlock/src/start.c:

    show FOLDER GUEST TREE...     open what it is shown
    landlock ABI READS OPEN SIGNS become its init, and start its broker and its guest

These work on a sandbox that is running:

    target PID                    the steps below are for this process's sandbox
    join WHOSE                    enter its user namespace ("user"), or its mounts' ("mounter")
    cover SOURCE PATH, uncover PATH, whiteout PATH IS_FOLDER       PATH is inside
    freeze PID SECONDS            hold that pid namespace still until the stream closes
    serve READS UID GID TREE...   become its write broker; see broker/src/serve.c
"""

import contextlib
import fcntl
import functools
import os
import signal
import socket
import threading
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from fumehood.policies.errors import StartError
from fumehood.runtimes import kernel_calls
from fumehood.runtimes.guest.binaries import program_path

Step = tuple[str | int, ...]

ROOT_FOLDER = "root"  # in the stage; it becomes the sandbox's root
MEMORY_FOLDER = "memory"  # one tmpfs beside it, so that one size covers all that is kept there
VOLUMES_FOLDER = "volumes"  # the overlays are mounted here, and then bound into the root

READ_ONLY, NOSUID, NODEV, NOEXEC = 1, 2, 4, 8  # the same for mount and mount_setattr
INERT = NOSUID | NODEV
CLONE_FLAGS = {
    "mount": 0x00020000,
    "cgroup": 0x02000000,
    "uts": 0x04000000,
    "ipc": 0x08000000,
    "pid": 0x20000000,
    "network": 0x40000000,
}
_SIGNALS = frozenset(signal.valid_signals()) - {signal.SIGKILL, signal.SIGSTOP}

# Blocks os.fork while held. A forked child would keep the launcher's descriptors open.
NO_FORK = threading.RLock()
os.register_at_fork(
    before=NO_FORK.acquire, after_in_parent=NO_FORK.release, after_in_child=NO_FORK.release
)


class ProgramError(Exception):
    """A program that takes part in the start failed, and the log says why."""


class StepError(Exception):
    """One of the launcher's steps failed. The verb is "idmap" if a bind could not be ID-mapped."""

    def __init__(self, verb: str, errno: int, subject: str) -> None:
        super().__init__(f"{verb} {subject!r}: {os.strerror(errno)}")
        self.verb, self.errno, self.subject = verb, errno, subject


def words(steps: Iterable[Step]) -> list[str]:
    flat: list[str] = []
    for step in steps:
        flat += map(str, (step[0], len(step) - 1, *step[1:]))
    if "\0" in "".join(flat):
        raise StartError("a path, name or file of the sandbox contains a NUL byte: remove it")
    return flat


def launch(steps: Iterable[Step], log: Path, prefix: Sequence[str] = ()) -> socket.socket:
    """Wait for the last step, an exec, and return the other end of its descriptors 0 and 1."""
    program = os.fsencode("\0".join([*words(steps), ""]))
    argv = [*prefix, str(program_path("launcher"))]
    with contextlib.ExitStack() as always, contextlib.ExitStack() as on_failure:
        with NO_FORK, contextlib.ExitStack() as theirs:
            stream, their_stream = socket.socketpair()
            on_failure.enter_context(stream)
            their_end = theirs.enter_context(their_stream).fileno()
            status_read, status_write = os.pipe()
            status = always.enter_context(open(status_read, "rb"))
            theirs.callback(os.close, status_write)
            steps_file = theirs.enter_context(open(kernel_calls.memfd_create("steps"), "wb"))
            steps_file.write(program)
            steps_file.flush()
            errors = theirs.enter_context(log.open("ab")).fileno()
            given = (their_end, their_end, errors, steps_file.fileno(), status_write)
            pid = _spawn(argv, os.environ if prefix else {}, given)
        try:
            failure = os.fsdecode(status.read())
        finally:
            exit_status = _reap(pid)
        if failure or exit_status:
            raise _error(failure)
        on_failure.pop_all()
    return stream


def _spawn(argv: list[str], env: Mapping[str, str], descriptors: Sequence[int]) -> int:
    with contextlib.ExitStack() as copies:
        actions = []
        for number, fd in enumerate(descriptors):
            # Duplicate it above the target numbers, so that an earlier dup2 cannot overwrite it.
            copy = fcntl.fcntl(fd, fcntl.F_DUPFD_CLOEXEC, len(descriptors))
            copies.callback(os.close, copy)
            actions.append((os.POSIX_SPAWN_DUP2, copy, number))
        spawn = functools.partial(
            os.posix_spawn, argv[0], argv, env, file_actions=actions, setsigdef=_SIGNALS
        )
        try:
            return spawn(setsigmask=(), setsid=True)
        except NotImplementedError:  # in conda's Python. A container starts its own session anyway.
            return spawn(setsigmask=(), setpgroup=0)


def _error(failure: str) -> Exception:
    """The launcher reports a failure as "VERB ERRNO SUBJECT", ended by NUL."""
    if not failure:
        return ProgramError()
    verb, errno, subject = failure.partition("\0")[0].split(" ", 2)
    return ProgramError() if verb == "supervise" else StepError(verb, int(errno), subject)


def _reap(pid: int) -> int:
    """The wait status, or 0 if this program ignores SIGCHLD and so gets none."""
    try:
        return os.waitpid(pid, 0)[1]
    except ChildProcessError:
        return 0
