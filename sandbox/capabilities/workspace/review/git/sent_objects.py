"""Copies a sandbox's git objects to a scratch folder, and asks the limited child about them."""

import contextlib
import os
import re
import shutil
from collections.abc import Iterable
from typing import Any

from fumehood.capabilities.workspace.review.git import trees
from fumehood.capabilities.workspace.review.git.trees import Tree, join
from fumehood.capabilities.workspace.review.git.volume import ReviewedVolume
from fumehood.runtimes.git.errors import UnreadableError
from fumehood.runtimes.git.objects import ObjectReader
from fumehood.state.scratch import scratch_folder

MAX_SECONDS = 600.0  # for one question
MAX_SENT_BYTES = 16 << 30

# So no list of alternates, commit graph or other index of the sandbox's is ever read.
_OBJECT_FILE = re.compile(r"[0-9a-f]{2}/[0-9a-f]{38,62}|pack/[\w.-]{1,200}\.(pack|idx)", re.ASCII)


class SentObjects:
    """The objects of one of a volume's git folders. They are copied at the first question.

    Those that the host has are read there, so only the files in `changed` are copied at first.
    """

    def __init__(self, volume: ReviewedVolume, folder: str, changed: Iterable[str]) -> None:
        self._volume, self._objects, self._changed = volume, join(folder, "objects"), changed
        host = f"{volume.root}/{folder}"
        self._host = host if volume.root and os.path.isdir(f"{host}/objects") else None
        self._reader = ObjectReader(MAX_SECONDS)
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
            self.scratch = self._open.enter_context(scratch_folder(self._volume.state_dir))
            os.mkdir(f"{self.scratch}/objects")
            if self._host:
                self._copy(self._volume.after, self._changed)
            else:
                self._copy_all()
        try:
            return self._reader.ask(method, self._host, self.scratch, *arguments)
        except UnreadableError as error:
            if self._has_all or not str(error).endswith(" is missing"):
                raise
        self._copy_all()  # the host has pruned an object since the start
        return self.ask(method, *arguments)

    def _copy_all(self) -> None:
        self._has_all = True
        for tree in (self._volume.before, self._volume.after):
            self._copy(tree, (entry.path for entry in trees.files_under(tree, self._objects)))

    def _copy(self, tree: Tree, names: Iterable[str]) -> None:
        for name in names:
            inner = name.removeprefix(f"{self._objects}/")
            if inner == name or inner in self._copied or not _OBJECT_FILE.fullmatch(inner):
                continue
            if (entry := tree.lookup(name)) and entry.kind == "file":
                self._bytes += entry.size
                if self._bytes > MAX_SENT_BYTES:
                    raise UnreadableError(f"there are over {MAX_SENT_BYTES >> 30} GiB of objects")
                copy = f"{self.scratch}/objects/{inner}"
                os.makedirs(os.path.dirname(copy), exist_ok=True)
                with tree.open(name) as source, open(copy, "wb") as target:
                    shutil.copyfileobj(source, target)
                self._copied.add(inner)
