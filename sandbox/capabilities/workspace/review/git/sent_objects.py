"""Copies a sandbox's git objects to a scratch folder, and asks the limited child about them."""

import contextlib
import os
import re
import shutil
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from fumehood.capabilities.workspace.review.git import trees
from fumehood.capabilities.workspace.review.git.trees import Tree, join
from fumehood.runtimes.git.errors import UnreadableError
from fumehood.runtimes.git.objects import ObjectReader
from fumehood.state.scratch import scratch_folder

MAX_SECONDS = 600.0  # for one question
MAX_SENT_BYTES = 16 << 30

# So no list of alternates, commit graph or other index of the sandbox's is ever read.
_OBJECT_FILE = re.compile(r"[0-9a-f]{2}/[0-9a-f]{38,62}|pack/[\w.-]{1,200}\.(pack|idx)", re.ASCII)


class SentObjects:
    """The objects of the git folder `folder` in `tree`. They are copied at the first question.

    `host` is the same repository's git folder on the host, if it has one.
    """

    def __init__(
        self, tree: Tree, folder: str, changed: Iterable[str], host: str | None, state_dir: Path
    ) -> None:
        self._tree, self._objects, self._changed = tree, join(folder, "objects"), changed
        self._host = host if host and os.path.isdir(f"{host}/objects") else None
        self._state_dir, self._reader = state_dir, ObjectReader(MAX_SECONDS)
        self._open = contextlib.ExitStack()
        self._copied: set[str] = set()
        self._bytes, self._has_all = 0, False
        self.scratch = ""

    def close(self) -> None:
        self._reader.close()
        self._open.close()

    def end_questions(self) -> None:
        """End the child process. The scratch folder stays until `close`."""
        self._reader.close()

    def ask(self, method: str, *arguments: Any) -> Any:
        """Call a function of history.py or packing.py, without its first two arguments."""
        if not self.scratch:
            self.scratch = self._open.enter_context(scratch_folder(self._state_dir))
            os.mkdir(f"{self.scratch}/objects")
            self._copy(self._changed) if self._host else self._copy_all()
        try:
            return self._reader.ask(method, self._host, self.scratch, *arguments)
        except UnreadableError as error:
            if self._has_all or not str(error).endswith(" is missing"):
                raise
        self._copy_all()  # the host has pruned an object since the start
        return self.ask(method, *arguments)

    def _copy_all(self) -> None:
        self._has_all = True
        self._copy(entry.path for entry in trees.files_under(self._tree, self._objects))

    def _copy(self, names: Iterable[str]) -> None:
        for name in names:
            inner = name.removeprefix(f"{self._objects}/")
            if inner == name or inner in self._copied or not _OBJECT_FILE.fullmatch(inner):
                continue
            if (entry := self._tree.lookup(name)) and entry.kind == "file":
                self._bytes += entry.size
                if self._bytes > MAX_SENT_BYTES:
                    raise UnreadableError(f"there are over {MAX_SENT_BYTES >> 30} GiB of objects")
                copy = f"{self.scratch}/objects/{inner}"
                os.makedirs(os.path.dirname(copy), exist_ok=True)
                with self._tree.open(name) as source, open(copy, "wb") as target:
                    shutil.copyfileobj(source, target)
                self._copied.add(inner)
