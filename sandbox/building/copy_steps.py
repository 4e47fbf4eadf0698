"""Finds what a COPY or an ADD takes, and where it goes."""

import contextlib
import io
import posixpath
import re
import tempfile
import time
from collections.abc import Iterator
from typing import BinaryIO, NamedTuple, cast
from urllib.parse import unquote, urlsplit

from fumehood.base.settings.resolved import Settings
from fumehood.building import copying, planning
from fumehood.building.copying import Copy, Source
from fumehood.building.dockerfile import Instruction
from fumehood.building.image_config import Draft
from fumehood.building.trees import Layers, OneFile, Tree
from fumehood.policies.errors import UsageError
from fumehood.state.folder import open_store


class CopyStep(NamedTuple):
    step: Instruction
    draft: Draft
    settings: Settings
    stack: contextlib.ExitStack  # keeps what is downloaded

    def read(self, origin: Tree, below: Layers) -> Copy:
        step = self.step
        sources, written = list(self._sources(origin)), self._expanded(step.words[-1])
        is_folder = written.endswith(("/", "/.")) or written == "." or len(sources) > 1
        destination = posixpath.normpath(posixpath.join(self.draft.working_dir, written))
        chown, chmod = (self._expanded(step.flag(name) or "") for name in ("chown", "chmod"))
        if chmod and not re.fullmatch("[0-7]{1,4}", chmod.lstrip("0") or "0"):
            raise UsageError("--chmod takes an octal mode, such as 755")
        return Copy(
            sources,
            destination + "/" * is_folder,
            copying.owner_in(below, chown) if chown else None,
            int(chmod, 8) if chmod else None,
            [self._expanded(value) for name, value in step.flags if name == "exclude"],
        )

    def _expanded(self, word: str, has_quotes: bool = True) -> str:
        return self.step.expanded(word, self.draft.variables, has_quotes)

    def _sources(self, origin: Tree) -> Iterator[Source]:
        step, heredocs = self.step, list(self.step.heredocs)
        for word in step.words[:-1]:
            if heredocs and word.startswith("<<"):
                name, text, expands = heredocs.pop(0)
                text = self._expanded(text, has_quotes=False) if expands else text
                yield Source(OneFile(io.BytesIO(text.encode()), 0o644, time.time_ns()), name, name)
                continue
            planning.check_source(step, source := self._expanded(word))
            if planning.is_url(source):
                yield self._downloaded(source)
            elif step.flag("checksum"):
                raise UsageError("--checksum is for a URL; take it out")
            else:
                for path, name in planning.found_in(origin, step, source):
                    yield Source(origin, path, name, may_unpack=step.keyword == "ADD")

    def _downloaded(self, url: str) -> Source:
        # Imported late, because few builds fetch anything themselves.
        from fumehood.building.downloads import download  # noqa: PLC0415

        state = open_store(self.settings.state_dir)
        state.layers.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        opened = tempfile.TemporaryFile(dir=state.layers.folder)  # noqa: SIM115
        file = cast(BinaryIO, self.stack.enter_context(opened))
        modified_ns = download(url, file, self.settings, state)
        file.flush()
        name = posixpath.basename(unquote(urlsplit(url).path).rstrip("/.")) or "__unnamed__"
        tree = OneFile(file, 0o600, modified_ns)
        if wanted := self._expanded(self.step.flag("checksum") or ""):
            algorithm = wanted.partition(":")[0]
            if algorithm not in ("sha256", "sha384", "sha512"):
                raise UsageError("write --checksum=sha256:HEX")
            if (found := f"{algorithm}:{tree.digest(name, algorithm)}") != wanted:
                raise UsageError(f"the file's checksum is {found}, and not the one given")
        return Source(tree, name, name)
