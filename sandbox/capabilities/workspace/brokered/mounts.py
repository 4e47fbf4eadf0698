"""The files that are mounted over a sandbox's view, and the mounts that wait to be made."""

import contextlib
import fcntl
import itertools
import os
import signal
import stat

from fumehood.capabilities.files.beneath import Beneath, reachable
from fumehood.capabilities.workspace.host_files.states import FileState, state_of
from fumehood.runtimes.adapter import Broker


class Mounts:
    """Makes files in the broker's private folder, and queues mounts until `flush`."""

    def __init__(self, broker: Broker) -> None:
        self._broker, self._numbers = broker, itertools.count()
        self._steps: list[tuple[str | int, ...]] = []
        self._discarded: list[str] = []
        self.can_mount = True  # until the sandbox ends
        self.is_idle = True  # nothing runs inside, so the host need not have placeholders

    def path(self, file: str) -> str:
        return f"{self._broker.shadows}/{file}"

    def create(self, state: FileState, modified_ns: int | None = None) -> str:
        path = self.path(file := str(next(self._numbers)))
        if stat.S_ISLNK(state.mode):
            os.symlink(state.content, path)
        elif stat.S_ISDIR(state.mode):
            os.mkdir(path)
            os.chmod(path, 0o555)
        else:
            self.rewrite(file, state)
        if modified_ns is not None:
            os.utime(path, ns=(modified_ns, modified_ns), follow_symlinks=False)
        if self._broker.owner:
            os.chown(path, *self._broker.owner, follow_symlinks=False)
        return file

    def rewrite(self, file: str, state: FileState) -> None:
        with contextlib.suppress(FileNotFoundError):
            os.chmod(self.path(file), 0o600)
        with open(self.path(file), "wb") as stream:
            stream.write(state.content)
            os.fchmod(stream.fileno(), stat.S_IMODE(state.mode))

    def read(self, file: str) -> FileState:
        with Beneath(self._broker.shadows) as tree:
            entry = tree.entry(file)
            assert entry
            is_unreadable = entry.kind == "file" and not entry.mode & stat.S_IRUSR
            if is_unreadable:
                os.chmod(self.path(file), stat.S_IRUSR)
            try:
                state = state_of(tree, entry)
            finally:
                if is_unreadable:
                    os.chmod(self.path(file), stat.S_IMODE(entry.mode))
        assert state
        return state

    def is_open_for_writing(self, file: str) -> bool:
        """Test this by taking a read lease, which the kernel refuses while a writer has it open."""
        try:
            with open(os.open(self.path(file), os.O_RDONLY | os.O_NOFOLLOW), "rb") as stream:
                fcntl.fcntl(stream, fcntl.F_SETSIG, signal.SIGURG)  # ignored, unlike SIGIO
                fcntl.fcntl(stream, fcntl.F_SETLEASE, fcntl.F_RDLCK)
                fcntl.fcntl(stream, fcntl.F_SETLEASE, fcntl.F_UNLCK)
        except OSError as error:
            return self.can_mount and isinstance(error, BlockingIOError)
        return False

    def discard(self, file: str) -> None:
        self._discarded.append(file)

    def path_in_view(self, path: str) -> str:
        """A host path that leads to what the sandbox has at `path`."""
        return os.path.join(*self._broker.locate(path))

    def identity_in_view(self, path: str) -> tuple[int, int] | None:
        """The device and inode of what the sandbox has at a path, if anything."""
        top, name = self._broker.locate(path)
        try:
            with Beneath(top) as view, view.parent(name) as (folder, leaf):
                return identity(f"{reachable(folder)}/{leaf}")
        except OSError:
            return None

    def add(self, *step: str | int) -> None:
        self._steps.append(step)

    def flush(self) -> None:
        steps, self._steps = self._steps, []
        try:
            if steps and self.can_mount:
                self._broker.mount(steps)
        finally:
            while self._discarded:
                os.unlink(self.path(self._discarded.pop()))


def identity(path: str) -> tuple[int, int] | None:
    try:
        status = os.lstat(path)
    except OSError:
        return None
    return status.st_dev, status.st_ino
