"""Unpacking: whiteouts, links, limits and damage."""

import gzip
import io
import os
import stat
import tarfile

import pytest
import zstandard

from fumehood.runtimes.images import layers
from fumehood.runtimes.images.errors import ImageError
from support.packing import digest, layer, link


@pytest.fixture
def root(tmp_path):
    (tmp_path / "root").mkdir()
    return tmp_path / "root"


def unpack(root, *stack, pack=bytes):
    unpacker = layers.Unpacker(str(root))
    for data in stack:
        unpacker.apply(io.BytesIO(pack(data)), digest(data))
    return sorted(str(path.relative_to(root)) for path in root.rglob("*"))


@pytest.mark.parametrize("pack", [bytes, gzip.compress, zstandard.compress])
def test_whiteouts_remove_only_what_lower_layers_made(root, pack):
    lower = layer(*((name, b"") for name in ("a", "b/c", "d/old", "d/sub/old", "kept")))
    names = (".wh.a", ".wh.b", "d/sub/new", "d/.wh..wh..opq", "d/z", "own", ".wh.own", ".wh.none")
    upper = layer(*((name, b"") for name in names))
    assert unpack(root, lower, upper, pack=pack) == [
        "d",
        "d/sub",
        "d/sub/new",
        "d/z",
        "kept",
        "own",
    ]


def test_a_later_layer_changes_kinds_and_writes_through_links(root):
    lower = layer(("usr/lib", None), ("lib", link("usr/lib")), ("was/x", b""), ("f", b"1"))
    twin = ("twin", link("f", tarfile.LNKTYPE))
    unpack(root, lower, layer(twin, ("lib/so", b"so"), ("was", b"file"), ("f", b"2")))
    found = [(root / name).read_text() for name in ("usr/lib/so", "was", "twin", "f")]
    assert found == ["so", "file", "1", "2"]


@pytest.mark.parametrize("way", ["{}", "../outside", "../../../../../../../..{}"])
def test_no_link_leads_out(root, tmp_path, way):
    outside = tmp_path / "outside"
    outside.mkdir(mode=0o700)
    (outside / "mine").write_text("mine")
    text = way.format(outside)
    doors = layer(("door", link(text)), ("file", link(f"{text}/mine")), ("dir", link(text)))
    unpack(root, doors)
    assert (root / "door/mine").read_text() == "mine", "followed plainly, it does lead out"
    with pytest.raises(ImageError, match="hard link to no file"):
        unpack(root, layer(("stolen", link("door/mine", tarfile.LNKTYPE))))
    wipes = layer(("door/.wh.mine", b""), ("door/.wh..wh..opq", b""))
    unpack(root, wipes, layer(("door/new", b"x"), ("file", b"x"), ("dir", None)))
    assert [(p.name, p.read_text()) for p in outside.iterdir()] == [("mine", "mine")]
    assert stat.S_IMODE(outside.stat().st_mode) == 0o700


@pytest.mark.parametrize("name", ["../x", "a/../../x", ".wh...", "a/.wh..", ".wh."])
def test_names_that_lead_out_are_refused(root, name):
    with pytest.raises(ImageError, match="leads out"):
        unpack(root, layer((name, b"")))


def test_nothing_is_set_id_or_a_device_and_all_can_be_removed(root):
    entries = {
        "su": {"mode": 0o6755, "mtime": 1234, "uid": 77},
        "disk": {"type": tarfile.BLKTYPE},
        "shut": {"type": tarfile.DIRTYPE, "mode": 0},
    }
    assert unpack(root, layer(*entries.items())) == ["shut", "su"]
    su = (root / "su").stat()
    assert (stat.S_IMODE(su.st_mode), su.st_mtime, su.st_uid) == (0o755, 1234, os.geteuid())
    assert stat.S_IMODE((root / "shut").stat().st_mode) == 0o700


@pytest.mark.parametrize(
    ("limit", "value", "entries"),
    [
        ("MAX_BYTES", 50_000, [("big", bytes(60_000))]),
        ("MAX_ENTRIES", 3, [("a/b/c/d", b"")]),
        ("MAX_HEADER_BYTES", 30_000, [("a", {"pax_headers": {"comment": "x" * 60_000}})]),
    ],
)
def test_limits(root, tmp_path, monkeypatch, limit, value, entries):
    assert unpack(tmp_path, layer(*entries)) != ["root"]
    monkeypatch.setattr(layers, limit, value)
    with pytest.raises(ImageError, match=f"over {value} "):
        unpack(root, layer(*entries), pack=gzip.compress)


@pytest.mark.parametrize(
    ("pack", "message"),
    [
        (lambda data: gzip.compress(data)[:-30], "damaged"),
        (lambda data: b"not a tar" * 100, "damaged"),
        (lambda data: data.replace(b"right", b"wrong"), "does not match its digest"),
    ],
)
def test_damage_is_named(root, pack, message):
    with pytest.raises(ImageError, match=message):
        unpack(root, layer(("a", b"right")), pack=pack)
