"""The files that a batch writes. An earlier run's files must never be mistaken for this run's."""

import contextlib
import hashlib
import html
import os
import re
import shutil
from collections.abc import Iterable
from pathlib import Path

from fumehood.policies.errors import UsageError
from fumehood.policies.escaping import one_line

_JUNIT_START = b"<?xml version='1.0' encoding='utf-8'?>\n<testsuites>"
_UNFINISHED = """
  <testsuite name="batch" skipped="0" tests="1" failures="0" errors="1" time="0">
    <testcase name="batch" classname="batch" time="0">
      <error message="%s" />
    </testcase>
  </testsuite>
</testsuites>
"""
_UNKNOWN_CAUSE = "the batch could not start, or did not finish; see its stderr"
_FOLDER = re.compile(r"line-\d+[-\w]*", re.ASCII)


def write_junit(path: str, document: bytes) -> None:
    try:
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        Path(path).write_bytes(document)
    except OSError as error:
        raise UsageError(f"--junit: cannot write {path!r}: {error.strerror}") from None


def mark_unfinished(path: str, cause: str = _UNKNOWN_CAUSE) -> None:
    """Write a failing report, which stays if this program is killed. A pipe gets none."""
    is_stream = os.path.exists(path) and not os.path.isfile(path)
    report = _JUNIT_START + (_UNFINISHED % html.escape(one_line(cause))).encode()
    write_junit(path, b"" if is_stream else report)


def withdraw_junit(path: str) -> None:
    """Mark an earlier report unfinished. Any other file is kept, as the path may be a typo."""
    if os.path.isfile(path):
        with contextlib.suppress(PermissionError), open(path, "rb") as file:
            if file.read(len(_JUNIT_START)) == _JUNIT_START:
                mark_unfinished(path)


def reserve_folders(out: str, batch: str, names: Iterable[str]) -> None:
    """Remove the folders that this run will fill, and list them for the batch's next run."""
    names = list(names)
    for name in names:
        remove(Path(out, name))
    if batch != "-":  # two batches on stdin cannot be told apart
        remove(listing := _folder_list(out, batch))
        listing.write_text("".join(f"{name}\n" for name in names))


def withdraw_folders(out: str, batch: str) -> None:
    """Remove what this batch file's last run collected. Other batches may share `out`."""
    if (listing := _folder_list(out, batch)).is_file():
        for name in filter(_FOLDER.fullmatch, listing.read_text(errors="replace").split()):
            remove(Path(out, name))
        listing.unlink()


def _folder_list(out: str, batch: str) -> Path:
    key = hashlib.sha256(os.fsencode(os.path.relpath(batch, out))).hexdigest()
    return Path(out, f".fumehood-batch-{key[:16]}")


def remove(folder: Path) -> None:
    """Remove a folder. If it is a link, remove the link and not its target."""
    if folder.is_dir() and not folder.is_symlink():
        shutil.rmtree(folder)
    folder.unlink(missing_ok=True)
