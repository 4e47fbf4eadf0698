"""A transfer that ends early leaves the old file whole, and no temporary file."""

import asyncio
import io
import os
import signal
import subprocess
import sys
import threading

import pytest

from fumehood import AsyncSandboxContext, SandboxConfig
from support.targets import needs_mounts

PIECE = b"n" * (1 << 20)


class Breaks(io.RawIOBase):
    """Gives more than the stream can hold unread, and then calls `at_end`."""

    def __init__(self, at_end=None):
        self.left, self.at_end = 4, at_end

    def read(self, size):
        self.left -= 1
        if self.left < 0 and not self.at_end:
            raise OSError(5, "the source broke")
        return PIECE if self.left >= 0 else self.at_end()


def sh(box, command):
    return box.run_command(command, check=True).stdout


def in_a_program(target_settings, code):
    """Runs `code` in a program of its own, which has `settings` and is expected to kill itself."""
    start = f"import os, fumehood; from pathlib import Path; settings = {target_settings!r}\n"
    done = subprocess.run([sys.executable, "-c", start + code], capture_output=True, text=True)
    assert done.returncode == -signal.SIGKILL, done.stderr


@pytest.mark.parametrize(
    ("kind", "prepare", "still_true"),
    [
        ("plain", "chmod 751 f", "find f -perm 751 | grep -q ."),
        ("link", "mv f real; ln -s real f", "test -L f"),
        ("hard-link", "ln f other", "cmp f other"),
        ("shut-folder", "chmod 555 .", "true"),
    ],
    ids=["plain", "link", "hard-link", "shut-folder"],
)
def test_a_source_that_fails(shared_box, kind, prepare, still_true):
    sh(shared_box, f"mkdir {kind}; cd {kind}; echo the old text >f; {prepare}")
    before = sh(shared_box, f"cd {kind}; find . | sort")
    with pytest.raises(OSError, match="the source broke"):
        shared_box.files.write(f"{kind}/f", Breaks())
    assert sh(shared_box, f"cd {kind}; head -c 99 f; find . | sort") == "the old text\n" + before
    shared_box.files.write(f"{kind}/f", "new\n")
    assert sh(shared_box, f"cd {kind}; {still_true} && cat f; find . | sort") == "new\n" + before


def test_a_link_to_a_missing_file_is_written_through(shared_box):
    sh(shared_box, "mkdir -p dangling/d; ln -s d/made dangling/link")
    shared_box.files.write("dangling/link", "new")
    assert sh(shared_box, "cat dangling/d/made") == "new"


def test_a_read_only_file_is_not_replaced(shared_box):
    sh(shared_box, "echo old >read-only; chmod 444 read-only")
    with pytest.raises(PermissionError):
        shared_box.files.write("read-only", "new")


@pytest.mark.parametrize("name", ["f", "new", ".envrc", ".github/workflows/ci.yml"])
def test_in_a_workspace(open_box, tmp_path, name):
    (tmp_path / ".github/workflows").mkdir(parents=True)
    for old in ("f", ".envrc", ".github/workflows/ci.yml"):
        (tmp_path / old).write_text("old")
    box = open_box(workspace=tmp_path)
    look = f"head -c 9 {name}; find . | sort"
    for text in ("first", "second"):  # a protected file is held by the second time
        before = box.run_command(look).stdout
        with pytest.raises(OSError, match="the source broke"):
            box.files.write(name, Breaks())
        assert box.run_command(look).stdout == before
        box.files.write(name, text)
        assert sh(box, f"cat {name}") == text
    assert (tmp_path / name).read_text() == ("old" if name[0] == "." else "second")
    assert not [*tmp_path.rglob(".fumehood-*")]


@needs_mounts
def test_a_file_that_is_a_mount_point(open_box, tmp_path):
    (file := tmp_path / "f").write_text("the old text")
    box = open_box({"filesystem": {"write": [str(file)]}})
    with pytest.raises(OSError, match="the source broke"):
        box.files.write(file, Breaks())
    assert sh(box, f"head -c 99 {file}") == file.read_text() == "the old text"
    box.files.write(file, "new")
    assert (file.read_text(), sh(box, f"cd {tmp_path}; find .")) == ("new", ".\n./f\n")


def test_a_cancelled_write(target_settings):
    reached, over = threading.Event(), threading.Event()

    def stall():
        reached.set()
        over.wait(60)
        return b""

    async def main():
        async with AsyncSandboxContext(SandboxConfig(**target_settings)) as box:
            await box.files.write("d/f", "old\n")
            writing = asyncio.create_task(box.files.write("d/f", Breaks(stall)))
            await asyncio.to_thread(reached.wait, 60)
            writing.cancel()
            await asyncio.wait([writing])
            over.set()
            return (await box.run_command("head -c 9 d/f; find d -type f")).stdout

    assert asyncio.run(main()) == "old\nd/f\n"


def test_a_full_disk(open_box, tmp_path):
    box = open_box({"limits": {"scratch": "8MiB"}})
    assert box.enforcement["limits.scratch"].enforced
    (tmp_path / "f").write_bytes(PIECE * 12)
    box.files.write("/tmp/d/f", "old\n")
    with pytest.raises(OSError, match="No space"):
        box.files.write("/tmp/d/f", PIECE * 12)
    with pytest.raises(OSError, match="No space"):
        box.files.upload(tmp_path, "/tmp/d")
    assert sh(box, "cd /tmp; head -c 9 d/f; find d -type f") == "old\nd/f\n"
    box.files.write("/tmp/d/f", PIECE)


@needs_mounts
def test_a_killed_writer(target_settings, tmp_path):
    (tmp_path / "f").write_text("old")
    in_a_program(
        target_settings | {"workspace": str(tmp_path)},
        """
class Source:
    pieces = 4
    def read(self, size):
        self.pieces -= 1
        return bytes(size) if self.pieces else os.kill(os.getpid(), 9)
with fumehood.SandboxContext(fumehood.SandboxConfig(**settings)) as box:
    box.files.write("f", Source())
""",
    )
    assert (os.listdir(tmp_path), (tmp_path / "f").read_bytes()[:9]) == (["f"], b"old")


def test_a_killed_download(tmp_path):
    (tmp_path / "f").write_text("old")
    in_a_program(
        {"runtime": "builtin"},
        f"""
from fumehood.capabilities.files.receiving import Download
write = Download.write
Download.write = lambda *arguments: (write(*arguments), os.kill(os.getpid(), 9))
with fumehood.SandboxContext(fumehood.SandboxConfig(**settings)) as box:
    box.files.write("f", bytes(20 << 20))
    box.files.download("f", {str(tmp_path)!r})
""",
    )
    assert (os.listdir(tmp_path), (tmp_path / "f").read_text()) == (["f"], "old")
