"""The audit log on disk: numbered files that many programs append to, under one lock."""

import contextlib
import fcntl
import os
import re
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from fumehood.policies.errors import StateError
from fumehood.store.database import PATIENCE_SECONDS, BusyError
from fumehood.trail import chain

FILE_BYTES = 32 << 20
FILES_KEPT = 16

_NAME = re.compile(r"audit-([0-9]{12})\.jsonl")  # the number is its first entry's
_TAIL_BYTES = 4096


def stamped(event: str, **fields: Any) -> dict[str, Any]:
    seconds, fraction = divmod(time.time_ns(), 10**9)
    moment = f"{time.strftime('%Y-%m-%dT%H:%M:%S', time.gmtime(seconds))}.{fraction // 1000:06}Z"
    return {"time": moment, "event": event, **fields}


class AuditLog:
    def __init__(self, state_dir: Path) -> None:
        self.folder = f"{state_dir}/audit"
        # The newest file, its inode and size, and its tip, as we left them. Used under the lock.
        self._known: tuple[str, int, int, chain.Tip] | None = None

    def append(self, entries: Sequence[dict[str, Any]]) -> None:
        deadline = time.monotonic() + PATIENCE_SECONDS
        while time.monotonic() < deadline:
            with contextlib.suppress(BusyError):
                return self.append_now(entries)
            time.sleep(0.0005)
        raise StateError(f"another program holds the audit log in {self.folder}; end or resume it")

    def append_now(self, entries: Sequence[dict[str, Any]]) -> None:
        """Raises BusyError rather than wait for another writer."""
        try:
            try:
                lock = os.open(self.folder, os.O_RDONLY)
            except FileNotFoundError:
                os.makedirs(self.folder, mode=0o700, exist_ok=True)
                lock = os.open(self.folder, os.O_RDONLY)
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                self._write(entries)
            finally:
                fcntl.flock(lock, fcntl.LOCK_UN)  # a forked child may have a copy of it
                os.close(lock)
        except BlockingIOError:
            raise BusyError from None
        except OSError as error:
            raise StateError(
                f"cannot write the audit log in {self.folder} ({error.strerror}). Free some "
                "space or descriptors, or use another FUMEHOOD_STATE_DIR."
            ) from None

    def lines(self) -> Iterator[tuple[str, bytes]]:
        """Every line, oldest first, with its file's name and its number there."""
        for name in self._names():
            with contextlib.suppress(FileNotFoundError), open(self._path(name), "rb") as file:
                for number, line in enumerate(file, 1):
                    if not line.endswith(b"\n"):  # being written this moment, or cut
                        time.sleep(0.05)
                        line += file.readline()
                    yield f"{name}:{number}", line

    def _write(self, entries: Sequence[dict[str, Any]]) -> None:
        name, size, tip, mending = self._find_end()
        expired: list[str] = []
        if size >= FILE_BYTES:
            names = self._names()
            expired, kept = names[: -(FILES_KEPT - 1)], names[-(FILES_KEPT - 1) :]
            checkpoint = stamped("checkpoint", follows=name, first_kept=int(kept[0][6:18]))
            name, size, mending, entries = _name(tip.seq + 1), 0, b"", [checkpoint, *entries]
        data = bytearray(mending)
        for entry in entries:
            line, tip = chain.seal(entry, tip)
            data += line
        file = os.open(self._path(name), os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
        try:
            left = memoryview(data)
            while left:
                left = left[os.write(file, left) :]
            self._known = (name, os.fstat(file).st_ino, size + len(data), tip)
        except OSError:  # half an entry would look like tampering
            os.ftruncate(file, size) if size else os.unlink(self._path(name))
            raise
        finally:
            os.close(file)
        for old in expired:
            os.unlink(self._path(old))

    def _find_end(self) -> tuple[str, int, chain.Tip, bytes]:
        """The newest file, its size and tip, and a newline if its last line lacks one."""
        if self._known:
            name, inode, size, tip = self._known
            with contextlib.suppress(FileNotFoundError):
                now = os.stat(self._path(name))
                if (now.st_ino, now.st_size) == (inode, size) and size < FILE_BYTES:
                    return name, size, tip, b""
        for name in reversed(self._names()):
            with open(self._path(name), "rb") as file:
                size, length = file.seek(0, os.SEEK_END), _TAIL_BYTES
                while size:
                    file.seek(max(0, size - length))
                    tail = file.read()
                    entry = next(filter(None, map(chain.parse, reversed(tail.splitlines()))), None)
                    if entry or length >= size:
                        tip = chain.Tip(entry["seq"], entry["hash"]) if entry else chain.ORIGIN
                        return name, size, tip, b"" if tail.endswith(b"\n") else b"\n"
                    length *= 16
        return _name(1), 0, chain.ORIGIN, b""

    def _names(self) -> list[str]:
        try:
            return sorted(filter(_NAME.fullmatch, os.listdir(self.folder)))
        except FileNotFoundError:
            return []

    def _path(self, name: str) -> str:
        return f"{self.folder}/{name}"


def _name(first_seq: int) -> str:
    return f"audit-{first_seq:012}.jsonl"
