"""Makes a file or link on the host so that it appears whole or not at all."""

import contextlib
import os
from typing import Self

_UNNAMED: int = getattr(os, "O_TMPFILE", 0)  # macOS lacks it


class StagedFile:
    """A file or link that is made in a folder, and takes its name there only in `commit`.

    A file has no name until then, where the file system allows that. So nothing stays behind
    even if this program is killed.
    """

    def __init__(self, folder: int, mode: int = 0o600, link: str | bytes | None = None) -> None:
        """It is a symbolic link if `link` is given, and otherwise an empty file, open as `fd`."""
        self.fd = -1
        self._folder = os.dup(folder)
        self._name = f".fumehood-{os.urandom(6).hex()}"
        self._is_named = True
        try:
            if link is None:
                self._open(mode)
            else:
                os.symlink(link, self._name, dir_fd=folder)
        except BaseException:
            self.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _open(self, mode: int) -> None:
        if _UNNAMED:
            with contextlib.suppress(OSError):
                self.fd = os.open(".", _UNNAMED | os.O_WRONLY, mode, dir_fd=self._folder)
                self._is_named = False
                return
        flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
        self.fd = os.open(self._name, flags, mode, dir_fd=self._folder)

    def write(self, content: bytes | memoryview) -> None:
        rest = memoryview(content)
        while rest:
            rest = rest[os.write(self.fd, rest) :]

    def temporary_name(self) -> str:
        """Its name in the folder until `commit`. An unnamed file gets one now."""
        if not self._is_named:
            self._is_named = True
            os.link(f"/proc/self/fd/{self.fd}", self._name, dst_dir_fd=self._folder)
        return self._name

    def commit(self, leaf: str) -> None:
        """Replace whatever is called `leaf` in the folder."""
        if self.fd >= 0:
            os.close(os.dup(self.fd))  # a network file system reports a failed write only now
        os.rename(self.temporary_name(), leaf, src_dir_fd=self._folder, dst_dir_fd=self._folder)
        self._is_named = False

    def close(self) -> None:
        """Discard it, unless it was committed."""
        if self._is_named:
            with contextlib.suppress(OSError):
                os.unlink(self._name, dir_fd=self._folder)
        os.close(self._folder)
        if self.fd >= 0:
            os.close(self.fd)
