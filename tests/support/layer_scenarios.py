"""Uses of the layer store that must hold for every kind of caller.

Each runs in a program of its own, as `python -m support.layer_scenarios NAME KIND FOLDER`.
"""

import hashlib
import io
import itertools
import os
import random
import signal
import stat
import subprocess
import sys
from pathlib import Path

from fumehood.policies.disk import Volume
from fumehood.policies.errors import StateError
from fumehood.runtimes.layers import store as store_module
from fumehood.runtimes.layers.attributes import to_disk
from fumehood.runtimes.layers.entries import LayerEntry
from fumehood.runtimes.layers.host_folders import host_folder_stack
from fumehood.runtimes.layers.owners import Owners
from fumehood.runtimes.layers.reader import StackReader, differences
from fumehood.runtimes.layers.store import LayerStore
from fumehood.runtimes.layers.trees import measure_tree, remove_tree
from fumehood.runtimes.layers.upper import Upper
from support.overlays import Mounter

TYPES = {"file": stat.S_IFREG, "directory": stat.S_IFDIR, "symlink": stat.S_IFLNK}
SEEDS = int(os.environ.get("FUMEHOOD_TEST_SEEDS", "1"))
_numbers = itertools.count()


def file(path, content=b"", mode=0o644, **more):
    return LayerEntry(path, "file", mode, size=len(content), **more), io.BytesIO(content)


def leftovers(store):
    return [path.name for folder in store.folder.iterdir() for path in folder.iterdir()]


class Mount:
    """An overlay of a volume, and its Upper."""

    def __init__(self, mounter, store, owners, volume, in_memory=False):
        self.mounter, self.folder = mounter, f"{store.folder.parents[2]}/{next(_numbers)}"
        if in_memory:
            mounter("mount_tmpfs", self.folder)
        top, (uid, gid) = StackReader(store, volume.stack).lookup(""), map(to_disk, owners.maps)
        top = top.mode, uid(top.uid), gid(top.gid)
        lowers = store.unpacked(volume.stack, owners)
        mounter("mount_overlay", str(store.folder), lowers, self.folder, top)
        self.top = f"{self.folder}/merged"
        self.upper = Upper(
            store, mounter.reach(f"{self.folder}/upper"), owners, owners.maps, volume
        )

    def sh(self, script):
        return self.mounter("shell", self.top, script).decode()

    def scan(self):
        return self.mounter("scan", self.top)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.upper.close()
        self.mounter("unmount", self.folder)


def assert_same(wanted, got, what):
    for path in sorted({*wanted, *got}):
        shown = f"{what}: {path!r}: {wanted.get(path)} became {got.get(path)}"
        assert wanted.get(path) == got.get(path), shown.replace("n" * 255, "LONG")


def read_back(store, stack, owners):
    """As a scan, from the manifests and with nothing mounted."""
    found, (uid, gid) = {}, map(to_disk, owners.maps)
    with StackReader(store, stack) as reader:
        for entry in list(reader.walk())[1:]:
            assert reader.lookup(entry.path) == entry
            mode = TYPES.get(entry.kind, stat.S_IFIFO) | entry.mode
            found[entry.path] = [mode, (uid(entry.uid), gid(entry.gid)), entry.modified_ns]
            if entry.kind == "file":
                with reader.open(entry.path) as content:
                    found[entry.path].append(hashlib.md5(content.read()).hexdigest())
    return found


def essentials(scan):
    keys = ("mode", "owner", "modified_ns", "content")
    return {path: [seen[key] for key in keys if key in seen] for path, seen in scan.items()}


def random_trees(store, owners):
    """After each commit, a new mount and the reader both show what the source does."""
    store_module.MAX_CHANGES = 4  # so that layers are merged all the time
    wanted = [owners.uid] if owners.kind == "single" else [0, 1, owners.uid, 4242]
    uids, gids = ([to_disk(side)(each) for each in wanted] for side in owners.maps)
    for seed in range(SEEDS):
        with store.lease() as lease, Mounter(owners) as mounter:
            volume, before = Volume(), {}
            for generation in range(3):
                in_memory = (seed + generation) % 3 == 2
                with Mount(mounter, store, owners, volume, in_memory) as source:
                    for turn in range(4):
                        what = f"{owners.kind} {seed}.{generation}.{turn}"
                        mounter("change", source.top, what, 40, uids, gids)
                        now, earlier = source.scan(), volume
                        volume = source.upper.commit(lease, is_last=turn == 3 and generation == 2)
                        assert source.upper.commit(lease) == volume, what
                        with Mount(mounter, store, owners, volume) as fork:
                            assert_same(now, fork.scan(), what)
                            assert fork.upper.commit(lease) == volume, what
                        after = essentials(now)
                        assert_same(after, read_back(store, volume.stack, owners), what)
                        listed = {
                            each[0] for each in differences(store, earlier.stack, volume.stack)
                        }
                        assert listed >= {
                            p for p in {*before, *after} if before.get(p) != after.get(p)
                        }
                        before = after
                volume = Volume(volume.stack) if generation == 0 else volume
            # Exported, packed and unpacked again, it is still the same.
            packed = tuple(store.add(lease, store.read(layer)) for layer in volume.stack)
            assert_same(after, read_back(store, packed, owners), seed)
            with Mount(mounter, store, owners, Volume(packed)) as fork:
                assert_same(now, fork.scan(), seed)
        assert store.collect() > 0
        assert not leftovers(store)


def mapped_and_quick_writes(store, owners):
    with store.lease() as lease, Mounter(owners) as mounter:
        for in_memory in (False, True):
            with Mount(mounter, store, owners, Volume(), in_memory) as source:

                def committed():
                    return StackReader(store, source.upper.commit(lease).stack).open("f").read()

                source.sh("printf 000 > f")
                mounter("map_file", f"{source.top}/f")
                for text in (b"one", b"two", b"six"):
                    mounter("write_mapped", text)
                    assert committed() == text
                mounter("write_mapped", b"end")
                mounter("unmap")
                assert committed() == b"end"
                mounter("map_file", f"{source.top}/f")
                assert committed() == b"end"
                mounter("write_mapped", b"new")
                mounter("unmap")
                assert committed() == b"new"


def owners_and_marks(store, owners):
    """What an image says of a file survives a change to it, and none of it becomes a mark."""
    capability = bytes.fromhex("0100000200040000" + "0" * 24)
    marks = {"user.overlay.opaque": b"y", "trusted.overlay.opaque": b"y"}
    lower = [
        file("etc/shadow", b"secret", 0, gid=42),
        file("etc/far", uid=100_000),
        file("ping", b"x", 0o755, xattrs={"security.capability": capability}),
    ]
    with store.lease() as lease, Mounter(owners) as mounter:
        marked = (LayerEntry("etc", "directory", 0o755, xattrs=marks), None)
        image = store.add(lease, lower, owners=owners), store.add(lease, [marked], owners=owners)
        with Mount(mounter, store, owners, Volume(image)) as source:
            assert source.sh("cat etc/shadow; echo ! >> etc/shadow; touch etc/far ping") == "secret"
            reader = StackReader(store, source.upper.commit(lease).stack)
        assert reader.open("etc/shadow").read() == b"secret!\n"
        assert reader.lookup("etc/shadow")[2:5] == (0, 0, 42)
        assert reader.lookup("etc/far").uid == 100_000
        if owners.kind == "subordinate":  # the other mounts here have no root that it is for
            assert reader.lookup("ping").xattrs == {"security.capability": capability}
        assert StackReader(store, image).lookup("etc").xattrs == marks
        # A caller that gains or loses its subordinate ids can still use what it stored.
        if owners.kind == "subordinate":
            for other in (Owners("single"), Owners("subordinate", 0, 0)):
                with Mounter(other) as second, Mount(second, store, other, Volume(image)) as fork:
                    group = 42 if other.kind == "subordinate" else 0
                    assert (
                        fork.sh("stat -c %u:%g etc/shadow; cat etc/shadow") == f"0:{group}\nsecret"
                    )


def deep_trees(store, owners):
    name, depth = "d" * 250, 40  # longer than any path that the kernel takes
    dig = f"import os\nfor _ in range(%d): os.mkdir('{name}', 0); os.chdir('{name}')\n"
    dig = f"{sys.executable} -S -c \"{dig}open('f', 'w').write('deep')\""
    with store.lease() as lease, Mounter(owners) as mounter:
        with Mount(mounter, store, owners, Volume()) as source:
            source.sh(dig % depth)
            stack = source.upper.commit(lease).stack
            assert StackReader(store, stack).open(f"{name}/" * depth + "f").read() == b"deep"
            store.set_ref("deep", stack)
            source.sh(f"mkdir deeper; cd deeper; {dig % 270}")
            assert "below 'deeper' is longer than 65536 bytes" in refusal(
                source.upper.commit, lease
            )
        assert measure_tree(f"{source.folder}/upper")[1] == depth + 270 + 3
        remove_tree(source.folder)
        assert not os.path.exists(source.folder)
    store.drop_ref("deep")
    store.collect()
    assert not leftovers(store)


def unreadable_host_files(store, owners):
    folder = store.folder.parents[2] / "work"
    script = (
        "mkdir -p work/closed; cd work; echo x | tee open secret closed/f; chmod 0 secret closed"
    )
    subprocess.run(["sh", "-ec", script], cwd=folder.parent, check=True, capture_output=True)
    everything = ["", "closed", "closed/f", "open", "secret"]
    with store.lease() as lease:

        def paths():
            stack = host_folder_stack(store, lease, str(folder), [], owners)
            assert host_folder_stack(store, lease, str(folder), [], owners) == stack
            return [entry.path for entry in StackReader(store, stack).walk()]

        assert paths() == (everything if owners.kind == "foreign" else ["", "open"])
        subprocess.run(["chmod", "700", "secret", "closed"], cwd=folder, check=True)
        assert paths() == everything


def awkward_file_systems(store, owners):
    """This runs as the root of a user namespace or of the host, in a mount namespace of its own."""
    home = store.folder.parents[2]
    script = """mkdir lower upper work state small folder folder/mounted; touch folder/f
    mount -t overlay -o lowerdir=lower,upperdir=upper,workdir=work,userxattr none state
    mount -t tmpfs -o size=150M none small; mount -t tmpfs none folder/mounted
    touch folder/mounted/inside"""
    subprocess.run(["sh", "-ec", script], cwd=home, check=True)

    # An overlayfs, as in a container, can hold no whiteouts.
    with store.lease() as lease, Mounter(owners) as mounter:
        volume = Volume((store.add(lease, [file("d/a"), file("d/b"), file("e/a")], owners=owners),))
        with Mount(mounter, store, owners, volume, in_memory=True) as source:
            source.sh("rm -r d/a e; mkdir e; echo new > e/b; chown -R --reference=d e")
            volume, wanted = source.upper.commit(lease), source.scan()
        with Mount(mounter, store, owners, volume, in_memory=True) as fork:
            store.collect()
            assert_same(wanted, fork.scan(), "flattened")
        assert len(store.unpacked(volume.stack, owners)) == 1
        assert "cannot record deleted" in refusal(store.unpacked, volume.stack, owners, False)

        stack = host_folder_stack(store, lease, f"{home}/folder", [], owners)
        assert [entry.path for entry in StackReader(store, stack).walk()] == ["", "f", "mounted"]
    try:
        remove_tree(f"{home}/folder")
    except OSError:
        assert os.listdir(home / "folder/mounted") == ["inside"]
    assert (home / "folder").exists()

    # A large copy stops before the disk is full, and a full disk can be collected.
    small = LayerStore(home / "small")
    (home / "lower/large").write_bytes(b"x" * 2**25)
    with small.lease() as lease:
        for form in (owners, None):
            assert "fumehood gc" in refusal(
                host_folder_stack, small, lease, f"{home}/lower", [], form
            )
        small.add(lease, [file("f", b"x" * 9000)])
        shrink = "mount --options-mode ignore -o remount,size=32k small"
        subprocess.run(shrink.split(), cwd=home, check=True)
        assert "No space" in refusal(small.add, lease, [file("f", b"x" * 2**20)])
    assert small.collect() > 9000
    assert not leftovers(small)


def refusal(call, *arguments):
    try:
        call(*arguments)
    except StateError as error:
        return str(error)
    raise AssertionError("it was not refused")


def kills(store, owners):
    """A program is killed at a seeded call. Its commits are whole, and the rest is collected."""
    work = store.folder.parents[2] / "work"
    (work / "d").mkdir(parents=True)
    store_module.MAX_CHANGES = 2

    def live(number, last_call):
        calls = itertools.count()

        def count(_frame, event, called):
            is_system_call = event == "c_call" and called.__module__ in ("posix", "fcntl", "io")
            if is_system_call and next(calls) == last_call:
                os.kill(os.getpid(), signal.SIGKILL)

        sys.setprofile(count)
        with store.lease() as lease:
            (work / "d/f").write_text(f"host {number}")
            base = host_folder_stack(store, lease, str(work), [], None)
            image = store.add(lease, [file("image", b"%d" % number)], id=f"image {number}")
            store.unpacked((image,), owners)
            upper = Upper(store, str(work), owners, owners.maps, Volume((image, *base)))
            for turn in range(3):
                (work / "d/f").write_text(text := f"{number}.{turn}")
                store.set_ref(f"kept/{turn}", upper.commit(lease).stack, {"text": text})
                os.write(told, f"{turn} {text}\n".encode())
            upper.close()
        store.collect()
        os.write(told, b"calls %d\n" % next(calls))

    chance, total = random.Random(owners.kind), None
    for number in range(12 * SEEDS + 1):
        heard, told = os.pipe()
        last_call = total and chance.randrange(total)
        if not (child := os.fork()):
            live(number, last_call)
            os._exit(0)
        os.close(told)
        with open(heard) as lines:
            said = dict(map(str.split, lines))
        assert os.waitpid(child, 0)[1] in (0, signal.SIGKILL)
        total = total or int(said["calls"])
        store.collect()
        for ref in store.refs():
            reader, turn = StackReader(store, ref.layers), ref.name[-1]
            assert (
                reader.open("d/f").read().decode()
                == ref.data["text"]
                == said.get(turn, ref.data["text"])
            )
            assert reader.open("image").read().decode() == ref.data["text"].split(".")[0]
        needed = {store.folders([layer])[0] for ref in store.refs() for layer in ref.layers}
        if number % 4 == 0:
            store.collect(cache_seconds=0)
            assert {str(path) for path in store.folder.glob("l/*")} == needed
            assert len(leftovers(store)) == len(needed) + len(store.refs())


if __name__ == "__main__":
    name, kind, folder = sys.argv[1:]
    chosen = Owners.choose(1000, 1000, wants_range=kind == "subordinate")
    assert chosen.kind == kind
    globals()[name](LayerStore(Path(folder, "state")), chosen)
