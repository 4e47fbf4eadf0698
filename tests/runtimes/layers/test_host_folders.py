"""Host folders as layers, with the C tool and as on a system that has none."""

import concurrent.futures
import os
import random
import shutil
import stat

import pytest

from fumehood.policies.errors import StateError
from fumehood.runtimes.host.locks import waiting_until
from fumehood.runtimes.layers import host_folders, layout, tool, tracking
from fumehood.runtimes.layers.owners import Owners
from fumehood.runtimes.layers.reader import StackReader
from fumehood.runtimes.layers.store import LayerStore
from fumehood.runtimes.layers.trees import remove_tree
from support import overlays
from support.layer_scenarios import essentials, leftovers, read_back
from support.trees import GIT, on_host

OWNERS = Owners.choose(0, 0, wants_range=False)


class Folder:
    def __init__(self, path, owners):
        self.path, self.owners = path, owners
        self.store = LayerStore(path.parent / "state")
        self.lease = self.store.lease()

    def take(self, *leave_out):
        return host_folders.host_folder_stack(
            self.store, self.lease, str(self.path), leave_out, self.owners
        )

    def files(self, *leave_out):
        reader = StackReader(self.store, self.take(*leave_out))
        return {e.path: reader.open(e.path).read() for e in reader.walk() if e.kind == "file"}


@pytest.fixture(params=["unpacked", "packed", "no tool"])
def work(request, tmp_path, monkeypatch):
    monkeypatch.setattr(host_folders, "HAS_TOOL", request.param != "no tool")
    (tmp_path / "work").mkdir()
    folder = Folder(tmp_path / "work", OWNERS if request.param == "unpacked" else None)
    with folder.lease:
        yield folder
    remove_tree(str(tmp_path))


def test_the_layers_follow_random_changes(work, monkeypatch):
    monkeypatch.setattr(overlays, "MODES", [0o700, 0o755, 0o2750, 0o4755])
    for turn in range(6):
        overlays.change(str(work.path), turn, 30, [os.geteuid()], [os.getegid()])
        while overlays._mapped:
            overlays.unmap()
        stack = work.take()
        wanted = essentials(overlays.scan(str(work.path)))
        for seen in wanted.values():
            seen[:2] = seen[0] & ~0o6000, (0, 0)
        assert read_back(work.store, stack, Owners("subordinate")) == wanted
        assert work.take() == stack


def test_only_what_changed_is_copied(work):
    on_host(work.path, "mkdir a b; echo 1 > a/f; echo 2 > b/f")
    first = work.take()
    on_host(work.path, "echo 3 > b/f")
    *lower, top = work.take()
    assert (tuple(lower), [e.path for e in work.store.entries(top)]) == (first, ["", "b", "b/f"])


def test_hidden_paths_and_the_state_folder_are_left_out(work):
    on_host(work.path, "mkdir a a.b; for f in a/key a/keys a.b/f key; do echo secret > $f; done")
    work.store = LayerStore(work.path / "a/state")
    with work.store.lease() as work.lease:
        assert [*work.files("a/key", f"{work.path}/a.b", "/elsewhere")] == ["a/keys", "key"]
        assert [*work.files()] == ["a/key", "a/keys", "a.b/f", "key"]


def test_many_starts_at_once_share_one_base(work):
    on_host(work.path, "for n in $(seq 50); do echo $n > $n; done")
    with concurrent.futures.ThreadPoolExecutor(6) as pool:
        assert len(set(pool.map(lambda _: work.take(), range(6)))) == 1
    assert len(os.listdir(work.store.folder / "l")) == 1


@pytest.mark.parametrize("moment", ["delta", "wait_for_next_tick"])
def test_a_folder_that_changes_while_it_is_copied(work, monkeypatch, moment):
    on_host(work.path, "mkdir d e ../secret; echo 1 | tee d/f e/f grows goes; echo s > ../secret/f")
    original = getattr(tracking, moment)

    def interrupted(*arguments, **more):
        on_host(work.path, "mv d ../away; rm -r goes e; ln -s ../secret e; echo 2 >> grows")
        return original(*arguments, **more)

    with monkeypatch.context() as patch:
        patch.setattr(tracking, moment, interrupted)
        assert work.files() == {"grows": b"1\n2\n"}
    on_host(work.path, "mv ../away d")
    assert work.files() == {"d/f": b"1\n", "grows": b"1\n2\n"}


def test_old_versions_do_not_pile_up(work, monkeypatch):
    monkeypatch.setattr(host_folders, "_SPARE_BYTES", 0)
    for turn in range(8):
        (work.path / "f").write_bytes(b"%d" % turn * 1000)
        assert work.store.size(work.take()) <= 3000


def test_a_cache_goes_with_its_folder_or_with_time_or_a_crash(work, monkeypatch):
    def is_kept(**how):
        stack = work.take()
        work.lease.close()
        work.store.collect(**how)
        return work.store.has(stack[0])

    assert is_kept()
    assert not is_kept(cache_seconds=0)
    unsynced = work.take()
    monkeypatch.setattr(layout, "boot_id", lambda: "second")
    synced = work.take()
    assert synced != unsynced
    work.store.set_ref("snapshot", synced)
    work.store.drop_ref("snapshot")
    monkeypatch.setattr(layout, "boot_id", lambda: "third")
    assert work.take() == synced
    shutil.rmtree(work.path)
    with pytest.raises(StateError, match=f"cannot copy {work.path}"):
        work.take()
    work.lease.close()
    work.store.collect()
    assert not leftovers(work.store)


def test_a_large_copy_is_announced_and_can_be_cancelled(work, monkeypatch, caplog):
    monkeypatch.setattr(tool, "_LOOK_MILLISECONDS", 0)
    monkeypatch.setattr(host_folders, "_LARGE_BYTES", 2**25)
    (work.path / "large").write_bytes(b"x" * 2**25)
    with pytest.raises(StateError, match="cancelled"):
        waiting_until(lambda: bool(caplog.records), work.take)
    assert f"GiB of {work.path}" in caplog.text
    work.lease.close()
    assert not leftovers(work.store)
    assert waiting_until(lambda: False, work.take)


def test_a_tree_that_takes_several_batches_and_threads(tmp_path):
    work, chance = Folder(tmp_path / "work", None), random.Random(5)
    names = [f"{n % 300}/{n}" for n in range(1800)]
    wanted = {}
    with work.lease:
        for count in (1500, 12, 400):
            for name in chance.sample(names, count):
                (path := work.path / name).parent.mkdir(parents=True, exist_ok=True)
                path.unlink(missing_ok=True)
                wanted.pop(name, None)
                if (roll := chance.random()) < 0.1:
                    os.mknod(path, stat.S_IFSOCK | 0o600)
                elif roll < 0.9:
                    path.symlink_to(wanted.setdefault(name, str(roll)))
            reader = StackReader(work.store, work.take())
            assert {entry.path: entry.link for entry in reader.walk() if entry.link} == wanted
            assert len([*work.store.entries(reader.stack[-1])]) <= 2 * count + 1


@pytest.mark.skipif(OWNERS.kind != "foreign", reason="needs root, to keep inode numbers")
def test_git_can_clone_a_repository_that_shares_its_objects(tmp_path, open_builtin):
    on_host(tmp_path, f"git init -q; {GIT} commit -qm a --allow-empty; git clone -q . clone")
    box = open_builtin({"filesystem": {"workspace": "overlay"}}, workspace=tmp_path)
    box.run_command("git clone -q . again", check=True)
    with box.fork() as fork:
        fork.run_command("git clone -q . once-more", check=True)
