"""The guest's jobs on volumes, as blocking calls for a worker thread."""

import contextlib
import io
import os
import posixpath
import re
from collections.abc import Iterable, Iterator
from typing import Any

from fumehood.base.file_errors import file_error
from fumehood.base.hub.blocking import run_blocking
from fumehood.base.rpc.operations import FileOperations
from fumehood.capabilities.files.jobs import read_entries
from fumehood.runtimes.guest_disk.items import ItemReader, encode_paths, encode_stamps

_MAX_MOUNT_TABLE_BYTES = 16 << 20
_MAX_STEPS = 256  # through the folders and links of one path


class _JobOutput(io.RawIOBase):
    """What a job writes. If the job fails, that is raised in place of the end."""

    def __init__(
        self, files: FileOperations, verb: str, path: str, data: bytes, numbers: list[int]
    ):
        self._files, self._job = files, None
        start = files.file_start(verb=verb, path=path, numbers=numbers, data=data, more=False)
        self._take(run_blocking(start))

    def _take(self, step: Any) -> None:
        self._job, self._failure = step["job"], step.get("failure")
        self._data = memoryview(step["data"])

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        while not self._data and (job := self._job) is not None:
            self._job = None  # a step that raises has cancelled the job
            self._take(run_blocking(self._files.file_step(job=job)))
        if not self._data and self._failure:
            raise file_error(*self._failure)
        size = min(len(buffer), len(self._data))
        buffer[:size], self._data = self._data[:size], self._data[size:]
        return size

    def close(self) -> None:
        job, self._job = self._job, None
        if job is not None:
            run_blocking(self._files.file_cancel(job=job))
        super().close()


@contextlib.contextmanager
def walking(
    files: FileOperations,
    verb: str,
    root: str,
    tops: Iterable[str],
    left_out: Iterable[str],
    stamps: list[int],
    room: int = 0,
) -> Iterator[ItemReader]:
    """Run a `save` or `stamp` job on the folders `tops` of `root`."""
    request = encode_paths(tops) + encode_paths(left_out) + encode_stamps(stamps)
    with io.BufferedReader(_JobOutput(files, verb, root, request, [0, 0]), 1 << 18) as output:
        yield ItemReader(output, len(stamps), room)
        output.read(1)  # let the job end by itself


def measure(
    files: FileOperations, root: str, tops: Iterable[str], left_out: Iterable[str], since_ns: int
) -> int:
    """The bytes on disk of the files that were written since a time."""
    request = encode_paths(tops) + encode_paths(left_out) + encode_stamps([])

    def walk(is_held: bool) -> int:
        job = _JobOutput(files, "measure", root, request, [since_ns, int(is_held)])
        with io.BufferedReader(job) as output:
            for _ in (reader := ItemReader(output)):
                pass
            output.read(1)
            return reader.ending.bytes_used

    try:
        return walk(is_held=False)
    except PermissionError:  # a closed folder is opened up only while no command can see that
        return walk(is_held=True)


@contextlib.contextmanager
def holding_still(files: FileOperations) -> Iterator[None]:
    """Keep every command stopped, and new ones waiting, between several `save` jobs."""
    step = run_blocking(
        files.file_start(verb="hold", path="/", numbers=[0, 0], data=b"", more=True)
    )
    try:
        yield
    finally:
        if step["job"] is not None:
            run_blocking(files.file_cancel(job=step["job"]))


def mount_points(files: FileOperations) -> list[str]:
    with _JobOutput(
        files, "read", "/proc/self/mountinfo", b"", [0, _MAX_MOUNT_TABLE_BYTES]
    ) as output:
        table = io.BufferedReader(output).read(_MAX_MOUNT_TABLE_BYTES)
    escaped = re.findall(rb"^(?:\S+ ){4}(\S+)", table, re.MULTILINE)
    points = (re.sub(rb"\\([0-3][0-7]{2})", lambda m: bytes([int(m[1], 8)]), e) for e in escaped)
    return [os.fsdecode(point) for point in points]


def real_path(files: FileOperations, path: str) -> str:
    """Where a path leads. An engine follows the image's links when it mounts something."""
    done, left = "/", path.split("/")
    for _ in range(_MAX_STEPS):
        if not left:
            return done
        step = posixpath.normpath(posixpath.join(done, left.pop(0)))
        try:
            link = run_blocking(read_entries(files, "stat", step, 0))[0].link
        except OSError:
            break
        if link:
            done, left = "/" if link.startswith("/") else done, [*link.split("/"), *left]
        else:
            done = step
    return path
