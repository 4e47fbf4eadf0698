"""The tool that finds lines by a regular expression, or files by a glob."""

import asyncio
import contextlib
import os
import posixpath
from collections.abc import Sequence

from pydantic import Field

from fumehood.agents.own_loop import on_own_loop
from fumehood.agents.tools import timeouts
from fumehood.agents.tools.context import ToolContext
from fumehood.agents.tools.definition import Arguments, Reply, tool
from fumehood.agents.tools.excerpts import REPLY_CHARACTERS, shorten
from fumehood.agents.tools.patterns import compile_pattern
from fumehood.agents.tools.search.matching import SlowPatternError, matching_lines
from fumehood.agents.tools.search.selection import GlobFilter
from fumehood.agents.tools.search.walk import LeftOut, Walk
from fumehood.agents.tools.source_text import shown
from fumehood.api.files import AsyncFiles
from fumehood.base.rpc.operations import FileOperations
from fumehood.base.timeouts import Deadline
from fumehood.capabilities.files.batches import read_some
from fumehood.capabilities.files.entries import host_name

MAX_MATCHES = 200
MAX_FILE_BYTES = 16 << 20
MAX_SLOW_FILES = 3
_FILES_AT_ONCE = 500
_BYTES_AT_ONCE = 16 << 20
_LEFT_OUT_SHOWN = 5
_LONGEST_PATH = 200  # in a note
_TOO_LARGE = f"over {MAX_FILE_BYTES >> 20} MiB"


class SearchFiles(Arguments):
    pattern: str = Field(
        default="",
        max_length=1000,
        description="A regular expression for one line; (?i) ignores case. Omit it to list files.",
    )
    path: str = Field(default=".", description="A folder or a file.")
    glob: str = Field(default="", max_length=1000, description="Such as *.{c,h}, src/** or !tests.")
    ignored: bool = Field(default=False, description="Also search what .gitignore names.")
    timeout_secs: timeouts.CallSeconds = timeouts.DEFAULT_SECONDS


class Match(Reply):
    path: str
    line: int | None = Field(description="Null in a list of files.")
    text: str | None

    def as_text(self) -> str:
        return self.path if self.line is None else f"{self.path}:{self.line}:{self.text}"


class Matches(Reply):
    matches: list[Match]
    files_searched: int
    truncated: bool = Field(description="Whether the search stopped before the end.")
    notes: list[str] = Field(description="What was left out, and what to do about it.")

    def as_text(self) -> str:
        return "\n".join([*(m.as_text() for m in self.matches), *(f"[{n}]" for n in self.notes)])


@tool(
    """Search files for a regular expression, and get path:line:text; or list the files that a glob
    names. It follows .gitignore, and skips binary files and links.""",
    read_only=True,
)
async def search_files(context: ToolContext, arguments: SearchFiles) -> Matches:
    holder = await context.box.client.holder()
    workspace = (await holder.describe())["cwd"]
    # Matching keeps a thread busy, which must be neither the hub nor the caller's loop.
    return await on_own_loop(lambda: _Search(holder, workspace, arguments).run(context.box.files))


class _StoppedError(Exception):
    """The search ends early, for the reason in the message."""


class _Search:
    def __init__(self, holder: FileOperations, workspace: str, arguments: SearchFiles) -> None:
        self._holder, self._arguments = holder, arguments
        self._workspace = host_name(workspace).rstrip("/")
        self._pattern = compile_pattern(arguments.pattern) if arguments.pattern else None
        self._glob = GlobFilter(arguments.glob) if arguments.glob else None
        self._deadline, self._left_out = Deadline(arguments.timeout_secs), LeftOut()
        self._matches: list[Match] = []
        self._room, self._searched, self._slow_files = REPLY_CHARACTERS, 0, 0

    async def run(self, files: AsyncFiles) -> Matches:
        path, notes = self._arguments.path or ".", []
        root = posixpath.join(f"{self._workspace}/", host_name(path))
        root = posixpath.normpath("/" + root.lstrip("/"))  # normpath would keep a leading "//"
        try:
            async with asyncio.timeout(self._deadline.left):
                if (await files.stat(path)).kind == "directory":
                    await self._search_folder(root.rstrip("/"))
                else:
                    self._search(root, await files.read_bytes(path, limit=MAX_FILE_BYTES + 1))
        except TimeoutError:
            spent = f"stopped after {self._arguments.timeout_secs:g} s"
            notes.append(f"{spent}; narrow path or glob, or raise timeout_secs")
        except _StoppedError as stop:
            notes.append(str(stop))
        return Matches(
            matches=self._matches,
            files_searched=self._searched,
            truncated=bool(notes),
            notes=[
                *notes,
                *self._skipped_notes(),
                *([] if notes or self._matches else [self._none()]),
            ],
        )

    async def _search_folder(self, root: str) -> None:
        walk = Walk(self._holder, self._deadline, self._left_out, not self._arguments.ignored)
        batch: list[str] = []
        async with contextlib.aclosing(walk.files_in(root, self._workspace)) as entries:
            async for entry in entries:
                if self._deadline.passed:
                    raise TimeoutError
                # A model may write its glob from `path` or from the workspace.
                names = {entry.name[len(root) + 1 :], self._relative(entry.name).lstrip("/")}
                if self._glob and not self._glob.takes(*names):
                    continue
                if not self._pattern:
                    self._search(entry.name, b"")
                elif entry.size > MAX_FILE_BYTES:
                    self._left_out.reasons[entry.name] = _TOO_LARGE
                else:
                    batch.append(entry.name[1:])
                if len(batch) == _FILES_AT_ONCE:
                    await self._search_batch(batch)
                    batch = []
        await self._search_batch(batch)

    async def _search_batch(self, names: Sequence[str]) -> None:
        while names:
            found, done = await read_some(self._holder, "/", names, MAX_FILE_BYTES, _BYTES_AT_ONCE)
            for entry, content in found:
                if entry.error:
                    self._left_out.reasons[f"/{entry.name}"] = os.strerror(entry.error)
                else:
                    self._search(f"/{entry.name}", content)
                await asyncio.sleep(0)  # lets a cancellation in
            names = names[done:]

    def _search(self, path: str, content: bytes) -> None:
        name = shown(self._relative(path), keep="")
        if not self._pattern:
            self._add(Match(path=name, line=None, text=None))
        elif len(content) > MAX_FILE_BYTES:
            self._left_out.reasons[path] = _TOO_LARGE
            return
        else:
            try:
                for number, text in matching_lines(self._pattern, content, self._deadline):
                    self._add(Match(path=name, line=number, text=text))
            except SlowPatternError as error:
                self._left_out.reasons[path] = str(error)
                self._slow_files += 1
                if self._slow_files == MAX_SLOW_FILES:
                    raise _StoppedError(
                        "stopped; avoid nested repeats, and .* at the start"
                    ) from None
        self._searched += 1

    def _add(self, match: Match) -> None:
        self._room -= len(match.as_text()) + 1
        if len(self._matches) == MAX_MATCHES or self._room < 0:
            raise _StoppedError("there are more; narrow pattern, path or glob to see them")
        self._matches.append(match)

    def _relative(self, path: str) -> str:
        return path.removeprefix(f"{self._workspace}/")

    def _skipped_notes(self) -> list[str]:
        notes, reasons = [], list(self._left_out.reasons.items())
        for path, why in reasons[:_LEFT_OUT_SHOWN]:
            name = shorten(shown(self._relative(path), keep=""), _LONGEST_PATH)
            notes.append(f"skipped {name}: {why}")
        if len(reasons) > _LEFT_OUT_SHOWN:
            notes.append(f"skipped {len(reasons) - _LEFT_OUT_SHOWN} more")
        return notes

    def _none(self) -> str:
        note = f"no match in {self._searched} files" if self._searched else "no file found"
        if self._glob and not self._searched:
            note += " for this glob"
        if self._left_out.ignored:
            note += f"; ignored=true adds the {self._left_out.ignored} ignored paths"
        return note
