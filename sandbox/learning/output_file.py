"""The file that a learnt policy goes to. It appears whole, and replaces another only on request."""

import contextlib
import errno
import os
import stat
import tempfile

from fumehood.policies.errors import UsageError

_NO_HARD_LINKS = (errno.EPERM, errno.EOPNOTSUPP, errno.ENOSYS)


class OutputFile:
    """Checked when it is made, so that no run is wasted on a file that cannot be written.

    Attributes:
        name: The path as it was given.
        path: Its real path. A link is written through, as an editor does.
        exists: Whether there was a file at the start. Only then does `write` replace one.
    """

    def __init__(self, name: str) -> None:
        self.name, self.path = name, os.path.realpath(os.path.expanduser(name))
        self.folder, self.exists = os.path.dirname(self.path), os.path.lexists(self.path)
        if (
            name in ("", "-")
            or name.endswith("/")
            or (self.exists and not os.path.isfile(self.path))
        ):
            raise UsageError(f"-o takes the path of a file, such as policy.toml, not {name!r}")
        try:
            tempfile.TemporaryFile(dir=self.folder).close()
        except OSError as error:
            raise UsageError(
                f"cannot write {name!r}: {error.strerror}. Name a file in a folder that exists, "
                "and that you may write."
            ) from None

    def write(self, text: str) -> None:
        """Raises OSError, which is FileExistsError if a file has appeared since the start."""
        temporary = f"{self.folder}/.fumehood-{os.urandom(8).hex()}.tmp"
        try:
            with open(temporary, "x", encoding="utf-8") as file:
                if self.exists:
                    with contextlib.suppress(FileNotFoundError):
                        os.fchmod(file.fileno(), stat.S_IMODE(os.stat(self.path).st_mode))
                file.write(text)
                file.flush()
                os.fsync(file.fileno())
            if self.exists or not self._linked(temporary):
                os.replace(temporary, self.path)
        finally:
            with contextlib.suppress(FileNotFoundError):
                os.unlink(temporary)

    def _linked(self, temporary: str) -> bool:
        """Unlike a rename, a link never replaces a file. False if the file system has none."""
        try:
            os.link(temporary, self.path)
        except OSError as error:
            if error.errno not in _NO_HARD_LINKS or os.path.lexists(self.path):
                raise
            return False
        return True
