"""Copies an image's layers into temporary files, those of a registry side by side."""

import collections
import contextlib
import tempfile
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from pathlib import Path
from typing import IO, Self

from fumehood.runtimes.images import manifests
from fumehood.runtimes.images.errors import ImageError
from fumehood.runtimes.images.manifests import Blob

MOST_AT_ONCE = 3


class Downloads:
    def __init__(self, folder: Path, on_bytes: Callable[[int], None]) -> None:
        self._folder, self._on_bytes = folder, on_bytes
        self._waiting = collections.deque[tuple[Blob, Future[IO[bytes]]]]()
        self._begun: dict[Blob, Future[IO[bytes]]] = {}
        self._is_over = threading.Event()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        """It does not wait for a download that hangs, so Ctrl-C ends a pull at once."""
        self._is_over.set()
        for future in self._begun.values():
            future.add_done_callback(_close)

    def begin(self, blobs: Sequence[Blob]) -> None:
        """In this order. An executor's threads would keep the program from exiting."""
        self._begun = {blob: Future() for blob in blobs}
        self._waiting.extend(self._begun.items())
        for _ in blobs[:MOST_AT_ONCE]:
            threading.Thread(target=self._work, name="fumehood-pull", daemon=True).start()

    def _work(self) -> None:
        with contextlib.suppress(IndexError):
            while not self._is_over.is_set():
                blob, future = self._waiting.popleft()
                try:
                    future.set_result(self._download(blob))
                except Exception as error:
                    future.set_exception(error)

    def take(self, blob: Blob) -> IO[bytes]:
        """The verified blob, in a file that the caller closes."""
        file = self._begun[blob].result() if blob in self._begun else self._download(blob)
        self._begun.pop(blob, None)
        return file

    def _download(self, blob: Blob) -> IO[bytes]:
        with contextlib.ExitStack() as on_failure:
            file = on_failure.enter_context(tempfile.TemporaryFile(dir=self._folder))
            for chunk in manifests.verified(blob):
                if self._is_over.is_set():
                    raise ImageError("the pull has ended")
                self._on_bytes(file.write(chunk))
            file.seek(0)
            on_failure.pop_all()
        return file


def _close(future: Future[IO[bytes]]) -> None:
    if not future.exception():
        future.result().close()
