"""The layer store by itself: entries, merging, refs, leases and collection."""

import concurrent.futures
import errno
import io
import os
import random
import shutil
import stat
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from fumehood.policies.disk import Volume
from fumehood.policies.errors import StateError
from fumehood.runtimes.layers import layout
from fumehood.runtimes.layers import store as store_module
from fumehood.runtimes.layers.entries import LayerEntry
from fumehood.runtimes.layers.owners import Owners
from fumehood.runtimes.layers.reader import StackReader, differences
from fumehood.runtimes.layers.store import LayerStore
from fumehood.runtimes.layers.trees import measure_tree, remove_tree
from fumehood.runtimes.layers.upper import Upper
from support.layer_scenarios import Mount, file, leftovers
from support.overlays import Mounter

OWNERS = Owners.choose(0, 0, wants_range=False)


def folder(path, is_opaque=False, mode=0o755):
    return LayerEntry(path, "directory", mode, is_opaque=is_opaque), None


def whiteout(path):
    return LayerEntry(path, "whiteout"), None


def link(path, text, kind="symlink"):
    return LayerEntry(path, kind, 0o777, link=text), None


def shown(store, stack):
    reader = StackReader(store, stack)
    return {
        entry.path: reader.open(entry.path).read() if entry.kind == "file" else entry.kind
        for entry in reader.walk()
        if entry.path
    }


@pytest.fixture
def store(tmp_path):
    yield LayerStore(tmp_path / "state")
    remove_tree(str(tmp_path))


@pytest.fixture
def lease(store):
    with store.lease() as lease:
        yield lease


@pytest.mark.parametrize("owners", [None, OWNERS], ids=["packed", "unpacked"])
def test_entries_in_any_order_make_a_sound_layer(store, lease, owners, tmp_path):
    below = store.add(lease, [folder("tmp", mode=0o1777)])
    entries = [
        file("z", b"first"),
        link("b", "z", "hardlink"),
        link("a", "z", "hardlink"),
        file("z", b"second"),
        whiteout("z"),
        link("out", str(tmp_path)),
        file("out/planted", b"x"),
        file("tmp/x/old"),
        file("tmp/x", b"now a file"),
    ]
    layer = store.add(lease, entries, owners=owners, below=(below,))
    assert [(e.path, e.kind, e.link, e.is_opaque) for e in store.entries(layer)] == [
        ("", "directory", "", False),
        ("a", "file", "", False),
        ("b", "hardlink", "a", False),
        ("out", "directory", "", True),
        ("out/planted", "file", "", False),
        ("tmp", "directory", "", False),
        ("tmp/x", "file", "", False),
        ("z", "file", "", False),
    ]
    files = shown(store, (layer,))
    assert (files["a"], files["b"], files["z"]) == (b"first", b"first", b"second")
    assert StackReader(store, (layer,)).lookup("tmp").mode == 0o1777
    assert store.size([layer, layer]) == 22
    assert not (tmp_path / "planted").exists()


@pytest.mark.parametrize(
    ("entry", "cause"),
    [
        (file("../out"), "plain relative"),
        (file("/etc/x"), "plain relative"),
        (file("a\0b"), "plain relative"),
        (file("n" * 256), "255 bytes"),
        (file(""), "must be a folder"),
        (link("a", ""), "link's text"),
        (link("a", "../../etc/passwd", "hardlink"), "no earlier file"),
        ((LayerEntry("a", "file", size=5), io.BytesIO(b"abc")), "ended before"),
    ],
)
def test_a_bad_entry_is_refused_and_leaves_nothing(store, entry, cause):
    with store.lease() as lease, pytest.raises(StateError, match=cause):
        store.add(lease, [file("good", b"x"), entry], id="key")
    assert not store.has("key")
    assert not leftovers(store)


def test_an_error_of_the_callers_stream_stays_its_own(store, lease):
    def entries():
        yield file("a")
        raise ConnectionResetError(errno.ECONNRESET, "reset")

    with pytest.raises(ConnectionResetError):
        store.add(lease, entries())


def test_one_id_is_made_once(store):
    read, start = [], threading.Barrier(4)

    def add(number):
        def entries():
            read.append(number)
            yield file("a", b"x")

        with store.lease() as lease:
            start.wait()
            return store.add(lease, entries(), id="sha256:a/../b")

    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        assert set(pool.map(add, range(4))) == {"sha256:a/../b"}
    assert len(read) == len(leftovers(store)) == 1


def test_zeros_become_holes_in_every_form(store, lease):
    content = bytes(2**23) + b"middle" + bytes(2**23)
    layer = store.add(lease, [file("a", b"x"), file("sparse", content), file("z", b"y")])
    (lower,) = store.unpacked((layer,), OWNERS)
    assert (store.folder / lower / "sparse").read_bytes() == content
    assert shown(store, (layer,)) == {"a": b"x", "sparse": content, "z": b"y"}
    assert measure_tree(str(store.folder))[0] < 2**20


def test_a_reader_follows_links_only_when_asked(store, lease):
    links = [link("bin", "usr/bin"), link("usr/up", "/../../bin"), link("loop", "loop")]
    reader = StackReader(store, (store.add(lease, [file("usr/bin/sh"), *links]),))
    assert reader.lookup("bin/sh") is None
    assert reader.resolve("/usr/up/./sh") == "usr/bin/sh"
    assert reader.resolve("bin/missing/x") == "usr/bin/missing/x"
    with pytest.raises(OSError, match="symbolic links"):
        reader.resolve("loop")
    for path in ("bin", "usr", "bin/sh"):
        with pytest.raises(OSError, match=path):
            reader.open(path)


def random_layer(chance, number):
    entries = {}
    for _ in range(chance.randrange(1, 5)):
        path = "/".join(chance.choices(["a", "b", "a.b"], k=chance.randrange(1, 4)))
        if not any(f"{path}/".startswith(f"{p}/") or p.startswith(f"{path}/") for p in entries):
            choices = file(path, b"%d" % number), folder(path), folder(path, True), whiteout(path)
            entries[path] = chance.choice(choices)
    return list(entries.values())


def laid_on(tree, entries):
    tree = dict(tree)
    for entry, content in entries:
        names = entry.path.split("/")
        tree |= {"/".join(names[:depth]): "directory" for depth in range(1, len(names))}
        if entry.kind != "directory" or entry.is_opaque:
            tree = {p: v for p, v in tree.items() if not f"{p}/".startswith(f"{entry.path}/")}
        if entry.kind != "whiteout":
            tree[entry.path] = content.getvalue() if content else entry.kind
    return tree


def test_merging_and_differences_agree_with_a_plain_model(store, lease, monkeypatch):
    monkeypatch.setattr(store_module, "MAX_CHANGES", 5)
    chance = random.Random(3)
    entries = [file("a/a/a", b"base"), file("b/a.b/b", b"base"), file("a.b", b"base")]
    base, changes, tree = (store.add(lease, entries),), (), laid_on({}, entries)
    history = [(base, tree)]
    for number in range(120):
        entries = random_layer(chance, number)
        changes = store.extend(lease, changes, store.add(lease, entries))
        stack, tree = base + changes, laid_on(tree, entries)
        assert len(changes) <= 5
        assert shown(store, stack) == tree
        (earlier, was), under = chance.choice(history[-4:]), chance.choice(["", "a", "b/a"])
        differing = {path for path in {*was, *tree} if was.get(path) != tree.get(path)}
        listed = {path: (old, new) for path, old, new in differences(store, earlier, stack, under)}
        inside = {path for path in differing if f"{path}/".startswith(under and f"{under}/")}
        assert listed.keys() >= inside
        for path, (old, new) in listed.items():
            assert (bool(old), bool(new)) == (path in was, path in tree)
        history.append((stack, tree))


def test_a_long_stack_is_mounted_from_few_folders(store, lease):
    stack = tuple(store.add(lease, [file(f"d/{n}"), whiteout(f"d/{n - 2}")]) for n in range(85))
    with Mounter(OWNERS) as mounter, Mount(mounter, store, OWNERS, Volume(stack)) as mount:
        store.collect()
        assert mount.sh("ls d").split() == ["83", "84"]
    assert len(store.unpacked(stack, OWNERS)) == 46
    lease.close()
    store.collect()
    assert not leftovers(store)


def test_a_repeated_layer_and_an_opaque_top(store, lease):
    one, two = store.add(lease, [file("f", b"1")]), store.add(lease, [file("f", b"2"), file("g")])
    top = store.add(lease, [folder("", True), file("only")])
    with Mounter(OWNERS) as mounter:
        with Mount(mounter, store, OWNERS, Volume((one, two, one))) as mount:
            assert mount.sh("cat f; ls") == "1f\ng\n"
        with Mount(mounter, store, OWNERS, Volume((two, top, one))) as mount:
            assert mount.sh("ls").split() == [*shown(store, (two, top, one))] == ["f", "only"]


def test_a_chain_of_commits_copies_little(store, tmp_path):
    (tmp_path / "upper").mkdir()
    (tmp_path / "upper/large").write_bytes(b"x" * 2**26)
    upper = Upper(store, str(tmp_path / "upper"), OWNERS, OWNERS.maps, Volume())
    with store.lease() as lease:
        (first,) = upper.commit(lease).stack
    seen, copied = {first}, 0
    for number in range(150):
        (tmp_path / f"upper/{number}").write_text(str(number))
        with store.lease() as lease:
            stack = upper.commit(lease).stack
        copied += sum(len([*store.entries(layer)]) - 1 for layer in {*stack} - seen)
        seen |= {*stack}
    assert (stack[0], len(stack) <= store_module.MAX_CHANGES) == (first, True)
    assert copied < 600
    store.collect()
    assert len(os.listdir(store.folder / "l")) == len(stack)
    reader = StackReader(store, stack)
    assert all(reader.open(str(number)).read() == b"%d" % number for number in range(150))
    upper.close()


def test_forks_make_the_same_merge(store, lease):
    full = tuple(store.add(lease, [file(str(n))]) for n in range(store_module.MAX_CHANGES))
    one, two = (store.extend(lease, full, store.add(lease, [file(name)])) for name in "ab")
    assert one[:-1] == two[:-1] != full


def test_refs_and_leases_keep_layers(store):
    with store.lease() as lease:
        named, leased, loose = (store.add(lease, [file("f", b"x" * 9000)]) for _ in range(3))
        store.set_ref("image/a", [named], {"size": 1})
    with store.lease() as lease:
        lease.add([leased])
        assert store.collect() > 9000
        assert [store.has(layer) for layer in (named, leased, loose)] == [True, True, False]
        for keep in (lease.add, lambda layers: store.set_ref("late", layers)):
            with pytest.raises(StateError, match="no longer"):
                keep([loose])
    assert store.refs("image/") == [store.ref("image/a")] == [("image/a", (named,), {"size": 1})]
    store.drop_ref("image/a")
    store.collect()
    assert not leftovers(store)
    assert stat.S_IMODE(store.folder.parent.stat().st_mode) == 0o700


def test_a_lease_ends_with_its_process_and_not_with_a_forked_child(store):
    program = """
import os, sys
from fumehood.runtimes.layers.store import LayerStore
store = LayerStore(sys.argv[1])
lease = store.lease()
store.add(lease, [], id="kept")
if not os.fork():
    store.add(lease, [], id="child's")
    lease.close()
    os._exit(0)
os.wait()
print(flush=True)
input()
"""
    command = [sys.executable, "-c", program, store.folder.parents[1]]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        holder.stdout.readline()
        store.collect()
        assert (store.has("kept"), store.has("child's")) == (True, False)
        holder.kill()
    store.collect()
    assert not leftovers(store)


def test_collecting_never_takes_what_is_being_handed_over(store):
    is_done = threading.Event()

    def collect():
        while not is_done.is_set():
            store.collect()

    with concurrent.futures.ThreadPoolExecutor(2) as pool:
        collectors = [pool.submit(collect) for _ in range(2)]
        try:
            for number in range(40):
                with store.lease() as lease:
                    layer = store.add(lease, [file("f", b"%d" % (number % 3))], id=f"{number % 3}")
                    store.set_ref("ref", [layer])
                with store.lease() as lease:
                    lease.add([layer])
                    store.drop_ref("ref")
                    assert shown(store, (layer,)) == {"f": b"%d" % (number % 3)}
        finally:
            is_done.set()
        for collector in collectors:
            collector.result()


def test_damage_is_named_and_collects_nothing(store):
    with store.lease() as lease:
        layer = store.add(lease, [file("f")])
        store.set_ref("a", [layer])
    manifest = Path(layout.layer_folder(store.root, layer), "manifest")
    manifest.write_bytes(manifest.read_bytes()[:-3])
    with pytest.raises(StateError, match="damaged"):
        StackReader(store, (layer,))
    next(store.folder.glob("refs/*")).write_text("{")
    with pytest.raises(StateError, match="damaged"):
        store.collect()
    assert store.has(layer)


def test_the_stored_sample_opens(store):
    shutil.unpack_archive(Path(__file__).with_name("store-v1.tar.gz"), store.folder.parents[1])
    (ref,) = store.refs()
    assert (ref.name, ref.data) == ("snapshot/sample", {"note": "é"})
    assert shown(store, ref.layers) == {
        "d": "directory",
        "d/a": b"one",
        "d/b": b"one",
        "l": "symlink",
    }
    entry = LayerEntry("d/b", "file", 0o4755, 7, 8, 3, 10**18 + 1, xattrs={"user.x": b"\xff"})
    assert StackReader(store, ref.layers).lookup("d/b") == entry


def test_a_tree_of_any_depth_is_measured_and_removed(tmp_path):
    (tmp_path / "outside").mkdir()
    (tmp_path / "outside/kept").write_bytes(bytes(2**25))
    for depth in (2, 1500):
        (tmp_path / "top").mkdir()
        descriptor = os.open(tmp_path / "top", os.O_RDONLY)
        for _ in range(depth):
            os.mkdir("deep", dir_fd=descriptor)
            os.symlink(tmp_path / "outside", "link", dir_fd=descriptor)
            parent, descriptor = descriptor, os.open("deep", os.O_RDONLY, dir_fd=descriptor)
            os.close(parent)
        os.fchmod(descriptor, 0)
        os.close(descriptor)
        size, names = measure_tree(str(tmp_path / "top"))
        assert (names, size < 2**25) == (2 * depth, True)
        remove_tree(str(tmp_path / "top"))
        assert [path.name for path in tmp_path.rglob("*")] == ["outside", "kept"]
    remove_tree(str(tmp_path / "top"))
    assert measure_tree(str(tmp_path / "top")) == (0, 0)
