"""Tar layers to stored layers and back: whiteouts, links, owners, limits and damage."""

import gzip
import io
import os
import random
import subprocess
import tarfile

import pytest
import zstandard

from fumehood.runtimes.images import tar_layers
from fumehood.runtimes.images.errors import ImageError
from fumehood.runtimes.layers.reader import StackReader
from fumehood.runtimes.layers.store import LayerStore
from support.packing import digest, layer, link

CAPABILITY = b"\x01\x00\x00\x02\x00\x20" + bytes(14)


class Stored:
    def __init__(self, folder, lease, store):
        self.folder, self.lease, self.store, self.stack = folder, lease, store, ()

    def add(self, *layers, pack=bytes):
        usage = tar_layers.Usage()
        for data in layers:
            blob = io.BytesIO(pack(data))
            with tar_layers.read_layer(blob, digest(data), self.files, usage, self.folder) as tree:
                self.stack += (self.store.add(self.lease, tree.entries()),)
                self.depends_on_lower = tree.depends_on_lower
        return sorted(entry.path for entry in self.files.walk() if entry.path)

    @property
    def files(self):
        return StackReader(self.store, self.stack)

    def read(self, path):
        with self.files.open(path) as file:
            return file.read()

    def exported(self, layer_id):
        tar_layers.write_layer(self.store.read(layer_id), out := io.BytesIO())
        return out.getvalue()


@pytest.fixture
def image(tmp_path):
    store = LayerStore(tmp_path / "state")
    with store.lease() as lease:
        yield Stored(tmp_path, lease, store)


def hard_link(target):
    return link(target, tarfile.LNKTYPE)


@pytest.mark.parametrize("pack", [bytes, gzip.compress, zstandard.compress])
def test_whiteouts_remove_only_what_lower_layers_made(image, pack):
    lower = layer(*((name, b"") for name in ("a", "b/c", "d/old", "d/sub/old", "kept")))
    names = (".wh.a", ".wh.b", "d/sub/new", "d/.wh..wh..opq", "d/z", "own", ".wh.own", ".wh.none")
    upper = layer(*((name, b"") for name in names))
    left = ["d", "d/sub", "d/sub/new", "d/z", "kept", "own"]
    assert image.add(lower, upper, pack=pack) == left
    whiteouts = [e.path for e in image.store.entries(image.stack[1]) if e.kind == "whiteout"]
    assert whiteouts == ["a", "b"]
    assert image.add(layer(("new", b""), (".wh..wh..opq", b""))) == ["new"]


def test_a_later_layer_changes_kinds_and_writes_through_links(image):
    lower = layer(("usr/lib", None), ("lib", link("usr/lib")), ("was/x", b""), ("f", b"1"))
    upper = layer(("twin", hard_link("f")), ("lib/so", b"so"), ("was", b"file"), ("f", b"2"))
    image.add(lower, upper)
    found = [image.read(name) for name in ("usr/lib/so", "was", "twin", "f")]
    assert found == [b"so", b"file", b"1", b"2"]
    assert image.files.lookup("lib").kind == "symlink"


def test_a_folder_that_a_layer_leaves_out_stays_as_it_was(image):
    shut = {"type": tarfile.DIRTYPE, "mode": 0o700, "uid": 70}
    image.add(layer(("data", shut), ("data/old", b"")))
    assert not image.depends_on_lower
    image.add(layer(("data/new", b"")))
    assert image.depends_on_lower
    assert image.files.lookup("data")[2:4] == (0o700, 70)


def test_all_that_a_file_has_is_kept_and_exported(image):
    xattrs = {"security.capability": CAPABILITY, "user.note": b"\xff\0"}
    headers = tar_layers.xattr_headers({**xattrs, "user.overlay.opaque": b"y", "trusted.x": b"y"})
    su = {"mode": 0o6750, "uid": 77, "gid": 78, "pax_headers": {**headers, "mtime": "12.000000003"}}
    odd = os.fsdecode(b"caf\xc3\xa9\xff" * 30)
    entries = {"su": su, "a": hard_link("su"), odd: link(odd), "pipe": {"type": tarfile.FIFOTYPE}}
    assert image.add(layer(*entries.items(), ("disk", {"type": tarfile.BLKTYPE}))) == sorted(
        entries
    )
    entry = image.files.lookup("su")
    assert (entry.mode, entry.uid, entry.gid, entry.modified_ns) == (0o6750, 77, 78, 12 * 10**9 + 3)
    assert entry.xattrs == xattrs
    image.add(image.exported(image.stack[0]))
    first, again = (list(image.store.entries(each)) for each in image.stack)
    assert first == again
    assert [e.link for e in first if e.kind == "hardlink"] == ["a"]


def test_gnu_tars_sparse_file(image, tmp_path):
    with (tmp_path / "holes").open("wb") as file:
        file.seek(1 << 20)
        file.write(b"end")
    for kind in ("gnu", "posix"):
        image.add(subprocess.check_output(["tar", "-cS", "-H", kind, "holes"], cwd=tmp_path))
        assert image.read("holes") == bytes(1 << 20) + b"end"


def applied(tree, steps):
    """The OCI rules on a flat table of path -> bytes, or None for a folder."""

    def within(path, top):
        return path == top or path.startswith(f"{top}/")

    own = set()
    for path, content in steps:
        folder, _, name = path.rpartition("/")
        if name.startswith(".wh."):
            top = folder if name == ".wh..wh..opq" else path.replace(".wh.", "")
            if top == folder:
                own = applied_step(tree, own, folder, None, within)
            for each in [p for p in tree if within(p, top) and p not in own]:
                del tree[each]
        else:
            own = applied_step(tree, own, path, content, within)


def applied_step(tree, own, path, content, within):
    parents = [path[:end] for end, letter in enumerate(path) if letter == "/"]
    if content is not None:
        for each in [p for p in tree if within(p, path)]:
            del tree[each]
    tree.update({**dict.fromkeys(parents), path: content})
    return own | {*parents, path}


@pytest.mark.parametrize("seed", range(12))
def test_random_layers_follow_the_rules_and_survive_export(image, seed):
    chance, tree = random.Random(seed), {}

    def step():
        *folders, name = chance.choices("ab", k=chance.randint(1, 3))
        names = [name, name, name, f".wh.{name}", *([".wh..wh..opq"] if folders else [])]
        return "/".join([*folders, chance.choice(names)]), chance.choice(
            [None, chance.randbytes(2)]
        )

    def seen():
        entries = (entry for entry in image.files.walk() if entry.path)
        return {e.path: image.read(e.path) if e.kind == "file" else None for e in entries}

    for _ in range(4):
        steps = [step() for _ in range(6)]
        applied(tree, steps)
        image.add(layer(*steps))
        assert seen() == tree, steps
    exported, image.stack = list(map(image.exported, image.stack)), ()
    image.add(*exported)
    assert seen() == tree


@pytest.mark.parametrize("way", ["{}", "../outside", "../../../../../../../..{}"])
def test_no_link_leads_out(image, tmp_path, way):
    outside = tmp_path / "outside"
    outside.mkdir(mode=0o700)
    (outside / "mine").write_text("mine")
    text = way.format(outside)
    image.add(layer(("door", link(text)), ("file", link(f"{text}/mine")), ("dir", link(text))))
    with pytest.raises(ImageError, match="hard link to no file"):
        image.add(layer(("stolen", hard_link("door/mine"))))
    wipes = layer(("door/.wh.mine", b""), ("door/.wh..wh..opq", b""))
    image.add(wipes, layer(("door/new", b"x"), ("file", b"x"), ("dir", None)))
    assert image.read(image.files.resolve("door/new")) == b"x"
    assert [(p.name, p.read_text()) for p in outside.iterdir()] == [("mine", "mine")]


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        *(([(name, b"")], "leads out") for name in ("../x", "a/../../x", ".wh...", "a/.wh..")),
        ([(".wh.", b"")], "leads out"),
        ([("a" * 256 + "/b", b"")], "over 255 bytes"),
        ([("a/" * 257 + "b", b"")], "over 256 folders"),
        ([("/".join(["a" * 200] * 21), b"")], "over 4095 bytes"),
        ([("a", {"pax_headers": {"path": "a\0b"}})], "impossible name"),
        ([("a", {"uid": 2**32})], "impossible size or owner"),
        ([("a", link(""))], "impossible link"),
        ([("a", link("a")), ("a/b", b"")], "form a loop"),
        ([("a", None), ("b", hard_link("a"))], "hard link to no file"),
    ],
)
def test_what_cannot_be_a_file_is_refused(image, entries, message):
    with pytest.raises(ImageError, match=message):
        image.add(layer(*entries))


@pytest.mark.parametrize(
    ("limit", "value", "entries"),
    [
        ("MAX_BYTES", 50_000, [("big", bytes(60_000))]),
        ("MAX_ENTRIES", 3, [("a/b/c/d", b"")]),
        ("MAX_HEADER_BYTES", 30_000, [("a", {"pax_headers": {"comment": "x" * 60_000}})]),
        ("MAX_METADATA_BYTES", 300, [("a" * 200, b""), ("b" * 200, b"")]),
    ],
)
def test_limits(image, monkeypatch, limit, value, entries):
    assert image.add(layer(*entries))
    monkeypatch.setattr(tar_layers, limit, value)
    with pytest.raises(ImageError, match=f"over {value} "):
        image.add(layer(*entries), pack=gzip.compress)


TWO = layer(("a", b"right"), ("b", b""))


SKIPPABLE_FRAME = b"\x50\x2a\x4d\x18\x02\0\0\0ab"


@pytest.mark.parametrize(
    ("length", "pack"),
    [(515, bytes), (1024, bytes), (None, lambda data: SKIPPABLE_FRAME + zstandard.compress(data))],
    ids=["no padding", "no end", "skippable frame"],
)
def test_a_layer_as_other_builders_write_it(image, length, pack):
    assert image.add(b"", layer(("file", b"abc"))[:length], pack=pack) == ["file"]
    assert image.read("file") == b"abc"


@pytest.mark.parametrize(
    ("data", "pack", "message"),
    [
        (TWO, lambda data: gzip.compress(data)[:-30], "damaged"),
        (TWO, lambda data: data.replace(b"right", b"wrong"), "does not match its digest"),
        (b"not a tar" * 100, bytes, "damaged"),
        (TWO[:514], bytes, "damaged"),
        (TWO[:1024] + b"?" + TWO[1025:], bytes, "damaged"),
    ],
    ids=["cut gzip", "other bytes", "no tar", "cut file", "bad header"],
)
def test_damage_is_named(image, data, pack, message):
    with pytest.raises(ImageError, match=message):
        image.add(data, pack=pack)
