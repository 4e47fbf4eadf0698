"""Saving through the guest: a copied workspace, and a guest that lies."""

import contextlib
import errno
import random
import struct
from types import SimpleNamespace

import pytest

from fumehood import FumehoodError
from fumehood.capabilities.disk.guest_volume import GuestVolume
from fumehood.policies.disk import Volume
from fumehood.runtimes.guest_disk.items import END_OF_FILL, Flag, encode_entry
from fumehood.runtimes.guest_disk.owner_map import OwnerMap
from fumehood.runtimes.layers.entries import LayerEntry
from fumehood.runtimes.layers.store import LayerStore
from support.trees import on_host

COPIED = {"filesystem": {"workspace": "overlay", "copy_workspace": True}}
MAPPED_WRITE = """
import mmap
with open("mapped", "r+b") as file, mmap.mmap(file.fileno(), 0) as mapped:
    mapped[:4] = mapped[:4].upper()
"""


@pytest.mark.parametrize("scratch", ["disk", "memory"])
def test_a_copied_workspace_is_saved_and_filled(open_builtin, tmp_path, scratch):
    on_host(tmp_path, "mkdir d e; echo a >d/a; ln d/a link; echo gone >e/gone; echo text >mapped")
    policy = {"filesystem": {**COPIED["filesystem"], "scratch": scratch}}
    box = open_builtin(policy, workspace=tmp_path)
    box.run_command("mv d moved; rm -r e; echo file >e; truncate -s 1G sparse", check=True)
    box.run_command(["python3", "-S", "-c", MAPPED_WRITE], check=True)
    with box.fork() as other:
        look = "echo b >>link; ls; cat moved/a e mapped; stat -c '%s %b' sparse"
        assert other.run_command(look, check=True).stdout.split() == [
            *("e", "link", "mapped", "moved", "sparse"),
            *("a", "b", "file", "TEXT", str(1 << 30), "0"),
        ]


def extent(offset, data):
    return struct.pack("<QQ", offset, len(data)) + data


def file(path, data=b"abc", size=3, offset=0, **fields):
    entry = LayerEntry(path, "file", 0o644, size=size, **fields)
    return encode_entry(entry, Flag.HAS_CONTENT) + extent(offset, data) + extent(0, b"")


TOP = encode_entry(LayerEntry("", "directory", 0o755))
LINK = encode_entry(LayerEntry("l", "symlink", link="/"))
HONEST = TOP + file("x", xattrs={"user.a": b"b"}) + LINK + END_OF_FILL
UNREADABLE = bytearray(encode_entry(LayerEntry("x", "file")))
UNREADABLE[54] = errno.EACCES


class Liar:
    def __init__(self, stream):
        self.stream = stream

    async def file_start(self, **arguments):
        return {"job": None, "data": self.stream, "failure": None}


def save(stream, state_dir):
    store = LayerStore(state_dir)
    volume = GuestVolume(Liar(stream), "/w", ["/w"], [], OwnerMap({}, {}), Volume())
    with store.lease() as lease:
        volume.save(store, lease)
        return [entry.path for layer in volume.layers.changes for entry in store.entries(layer)]


@pytest.mark.parametrize(
    "stream",
    [
        file("../x"),
        file("/x"),
        file("x\0"),
        file("x" * 256),
        file("no/parent"),
        LINK + file("l/x"),
        file("x") + file("x"),
        file("x", offset=1),
        file("x", size=1 << 60),
        file("x", xattrs={"user.overlay.opaque": b"y"}),
        file("x", xattrs={"trusted.a": b"y"}),
        encode_entry(LayerEntry("x", "file")),
        encode_entry(LayerEntry("x", "whiteout")),
        file("x")[:-20],
    ],
    ids=range(14),
)
def test_a_lie_is_refused(stream, tmp_path):
    assert sorted(save(HONEST, tmp_path)) == ["", "l", "x"]
    with pytest.raises(FumehoodError):
        save(TOP + stream + END_OF_FILL, tmp_path)


def test_a_file_that_cannot_be_read_is_named(tmp_path):
    with pytest.raises(PermissionError, match=r"cannot be saved.*/w/x"):
        save(TOP + UNREADABLE + END_OF_FILL, tmp_path)


def test_a_save_leaves_room_on_the_hosts_disk(tmp_path, monkeypatch):
    stream = TOP + file("x", bytes(100), size=100) + END_OF_FILL
    assert "x" in save(stream, tmp_path)
    monkeypatch.setattr("shutil.disk_usage", lambda _: SimpleNamespace(free=150))
    with pytest.raises(FumehoodError, match="no room"):
        save(stream, tmp_path)


def test_a_damaged_stream_raises_only_our_errors(tmp_path):
    chance = random.Random(1)
    for _ in range(200):
        damaged = bytearray(HONEST)
        damaged[chance.randrange(len(damaged))] = chance.choice([0, 1, 47, 128, 255])
        with contextlib.suppress(FumehoodError):
            save(bytes(damaged), tmp_path)
