"""Where audited files come from: the disk, or in `revision.py` a commit."""

import os
from collections.abc import Iterator
from typing import NamedTuple

from fumehood.policies.errors import PolicyError
from fumehood.policies.presets import PRESETS
from fumehood.policies.reading import TooLargeError, decode, read_bounded

MAX_BYTES = 16 * 2**20
STDIN = "-"
# The folders whose name tells what their files are, so that a link by this name is followed.
LINKED_SETTINGS = (".claude", ".codex", ".devcontainer")


class FileError(PolicyError):
    """A line of a file is not understood."""

    def __init__(self, file: str, line: int, problem: str) -> None:
        super().__init__(f"{file}, line {line}: {problem}")
        self.file, self.line = file, line


class UnparsedError(FileError):
    """A file cannot even be parsed, so nothing is known of its format."""


class ForeignFileError(PolicyError):
    """A file that was found in a folder is some other program's."""


class Entry(NamedTuple):
    name: str
    is_folder: bool  # also true for a link to one
    is_link: bool


class Files:
    """The files on disk."""

    def real(self, path: str) -> str:
        """The absolute path, with every link followed."""
        return os.path.realpath(path)

    def is_file(self, path: str) -> bool:
        """Whether the path leads to a regular file, which can be read a second time."""
        return path != STDIN and not path.startswith("/dev/") and os.path.isfile(path)

    def raw(self, path: str) -> bytes:
        """Raises OSError."""
        return read_bounded(0 if path == STDIN else path, MAX_BYTES)

    def entries(self, folder: str) -> Iterator[Entry]:
        """Raises OSError."""
        with os.scandir(folder) as found:
            for entry in found:
                yield Entry(entry.name, os.path.isdir(entry), entry.is_symlink())

    def text(self, path: str) -> str:
        """Raises PolicyError."""
        try:
            return decode(self.raw(path))
        except TooLargeError:
            raise PolicyError(f"{path} is over {MAX_BYTES // 2**20} MiB; split it") from None
        except OSError as cause:
            choices = f"a file, a folder, or one of {', '.join(PRESETS)}"
            raise PolicyError(f"cannot read {path}: {cause.strerror}. Give {choices}.") from None
        except UnicodeDecodeError as cause:
            line = cause.object.count(b"\n", 0, cause.start) + 1
            raise UnparsedError(path, line, "this is not UTF-8. Save it as UTF-8.") from None


DISK = Files()
