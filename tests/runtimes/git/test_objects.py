"""The object reader agrees with git on real repositories, and refuses hostile ones."""

import contextlib
import os
import signal
import subprocess
import sys
import zlib

import psutil
import pytest

from fumehood.runtimes.git import object_store, objects
from fumehood.runtimes.git.errors import UnreadableError
from fumehood.runtimes.git.index_file import DamagedIndexError, IndexFile
from fumehood.runtimes.git.objects import ObjectReader
from support.repositories import commit, git

FILE = 0o100644


@pytest.fixture
def reader():
    with contextlib.closing(ObjectReader()) as reader:
        yield reader


def entry(repo, name, mode=FILE):
    return mode, git(repo, "rev-parse", f"HEAD:{name}")


def remove_object(repo, revision):
    object_id = git(repo, "rev-parse", revision)
    path = repo / ".git/objects" / object_id[:2] / object_id[2:]
    path.unlink()
    return path


def write_tree(repo, entries):
    data = b"".join(b"%o %s\0%s" % (mode, name, bytes.fromhex(id)) for mode, name, id in entries)
    return git(repo, "hash-object", "-w", "--literally", "-t", "tree", "--stdin", stdin=data)


@pytest.mark.parametrize("algorithm", ["sha1", "sha256"])
def test_loose_packed_and_borrowed_objects(repo, tmp_path, reader, algorithm):
    git(tmp_path, "init", f"--object-format={algorithm}", "own")
    own, odd = tmp_path / "own", os.fsdecode(b"d/\xff\n")
    commit(own, {"d/a": "line\n" * 500, odd: ""})
    tip = commit(own, {"d/a": "line\n" * 499})
    expected = {name: entry(own, name) for name in ("d/a", odd)}
    for folder in (own, own, tmp_path / "borrower"):
        if folder != own:
            git(tmp_path, "clone", "--shared", own, folder)
        common = f"{folder}/.git"
        assert reader.files(common, tip, ["d/a", odd, "d", "d/a/x", "none"]) == expected
        assert reader.changed(common, None, tip) == {"d/a": expected["d/a"]}
        assert reader.staged(common, common, ["d/a"]) == {"d/a": (FILE, b"line\n" * 499)}
        git(own, "gc", "--prune=now")


def test_changed_names_every_kind_of_change(repo, reader):
    first = commit(repo, {"same": "", "gone/a": "", "file": "", "mode": ""})
    assert set(reader.changed(f"{repo}/.git", None, first)) == {"same", "gone/a", "file", "mode"}
    (repo / "mode").chmod(0o755)
    (repo / "link").symlink_to("same")
    commit(repo, {"gone/a": None, "file": None})
    last = commit(repo, {"file/inner": "1"})
    assert reader.changed(f"{repo}/.git", first, last) == {
        "gone/a": None,
        "file": None,
        "file/inner": entry(repo, "file/inner"),
        "mode": entry(repo, "mode", 0o100755),
        "link": entry(repo, "link", 0o120000),
    }


def test_history_covers_every_tip_and_ends_where_a_shallow_clone_does(repo, tmp_path, reader):
    commit(repo, {"old/a": ""})
    main = commit(repo, {"old/a": None, "kept": ""})
    git(tmp_path, "clone", "--depth=1", f"file://{repo}", "shallow")
    git(repo, "switch", "--orphan", "side")
    side, names = commit(repo, {"side": ""}), ["old", "side", "kept", "never"]
    assert reader.in_history(f"{repo}/.git", [main, side], names) == {"old", "side", "kept"}
    assert reader.in_history(f"{tmp_path}/shallow/.git", [main], names) == {"kept"}
    assert set(reader.changed(f"{tmp_path}/shallow/.git", None, main)) == {"kept"}


@pytest.mark.parametrize(
    "setup",
    [
        ["update-index", "--index-version=2"],
        ["update-index", "--skip-worktree", "d/b"],
        ["update-index", "--index-version=4"],
        ["update-index", "--split-index"],
        ["sparse-checkout", "set", "--sparse-index", "many"],
    ],
    ids=["v2", "v3", "v4", "split", "sparse"],
)
def test_every_form_of_index(repo, reader, setup):
    many = {f"many/{number:03}": "" for number in range(200)}
    commit(repo, {"a": "1", "c" * 200: "", "d/b": "2", "d/e/f": "3", "dd": "", "gone": "", **many})
    git(repo, "config", "splitIndex.maxPercentChange", "100")
    git(repo, *setup)
    git(repo, "rm", "gone")
    for name in ("a", "new", "many/150"):
        (repo / name).write_text(name)
        git(repo, "add", name)
    folder = f"{repo}/.git"
    staged = reader.staged(folder, folder, ["a", "d", "gone", "new", "many/150"])
    expected = {"a": b"a", "d/b": b"2", "d/e/f": b"3", "new": b"new", "many/150": b"many/150"}
    assert staged == {name: (FILE, content) for name, content in expected.items()}
    assert reader.tracked(folder, ["d/b", "d/e", "d/x", "gone", "dd"]) == {"d/b", "d/e", "dd"}


def test_a_conflict_gives_our_side(repo, reader):
    commit(repo, {"a": "base"})
    git(repo, "switch", "-c", "side")
    commit(repo, {"a": "theirs"})
    git(repo, "switch", "main")
    commit(repo, {"a": "ours"})
    with pytest.raises(subprocess.CalledProcessError):
        git(repo, "merge", "side")
    assert reader.staged(f"{repo}/.git", f"{repo}/.git", ["a"]) == {"a": (FILE, b"ours")}


def test_the_index_digest_ignores_stat_data_and_caches(repo):
    def digest(*args):
        git(repo, "update-index", *args)
        return IndexFile((repo / ".git/index").read_bytes()).digest()

    commit(repo, {"a": "1"})
    first = digest()
    os.utime(repo / "a", (1, 1))
    assert digest("--refresh") == digest("--untracked-cache") == first
    changes = [
        digest(flag, "a") for flag in ("--chmod=+x", "--assume-unchanged", "--skip-worktree")
    ]
    assert len({first, *changes}) == 4
    with pytest.raises(DamagedIndexError):
        IndexFile((repo / ".git/index").read_bytes()[:-1])


@pytest.mark.parametrize("revision", ["HEAD", "HEAD^{tree}", "HEAD:a"])
def test_a_forged_object_is_refused_even_after_the_real_one_was_read(repo, reader, revision):
    tip = commit(repo, {"a": "1"})
    assert reader.files(f"{repo}/.git", tip, ["a"])
    commit(repo, {"a": "2"})
    object_id = git(repo, "rev-parse", revision)
    forged = (repo / ".git/objects" / object_id[:2] / object_id[2:]).read_bytes()
    remove_object(repo, revision.replace("HEAD", tip)).write_bytes(forged)
    with pytest.raises(UnreadableError, match="does not match its id"):
        reader.files(f"{repo}/.git", tip, ["a"])


@pytest.mark.parametrize("plant", [os.mkfifo, lambda path: os.symlink("../../HEAD", path)])
@pytest.mark.parametrize("name", ["", "index", "objects/info/alternates", "objects/pack/p.idx"])
def test_a_pipe_or_link_is_refused(repo, reader, name, plant):
    commit(repo, {"a": "1"})
    path = repo / ".git" / name if name else remove_object(repo, "HEAD:a")
    path.unlink(missing_ok=True)
    plant(path)
    with pytest.raises(UnreadableError, match="not a regular file"):
        reader.staged(f"{repo}/.git", f"{repo}/.git", ["a"])


def test_alternates_that_loop_are_read_once(repo, reader):
    tip = commit(repo, {"a": "1"})
    (repo / ".git/objects/info/alternates").write_text("../objects\n.\nmissing\n")
    assert reader.files(f"{repo}/.git", tip, ["a"]) == {"a": entry(repo, "a")}


def test_a_zip_bomb_is_refused_and_the_reader_recovers(repo, reader):
    tip, size = commit(repo, {"a": "1", "b": "2"}), 2 * object_store.MAX_OBJECT_BYTES
    remove_object(repo, "HEAD:a").write_bytes(zlib.compress(b"blob %d\0" % size + bytes(size), 1))
    with pytest.raises(UnreadableError, match=f"over {object_store.MAX_OBJECT_BYTES:,} bytes"):
        reader.files(f"{repo}/.git", tip, ["a"])
    assert reader.files(f"{repo}/.git", tip, ["b"])


def test_a_bomb_in_a_pack_is_refused(repo, reader):
    tip = commit(repo, {"a": "0" * (object_store.MAX_OBJECT_BYTES + 1)})
    git(repo, "gc")
    with pytest.raises(UnreadableError, match=f"over {object_store.MAX_OBJECT_BYTES:,} bytes"):
        reader.files(f"{repo}/.git", tip, ["a"])


def test_a_tree_bomb_is_refused(repo, reader):
    tree = write_tree(repo, [])
    for _ in range(6):
        tree = write_tree(repo, [(0o40000, b"%03d" % number, tree) for number in range(100)])
    with pytest.raises(UnreadableError, match="entries in the trees"):
        reader.changed(f"{repo}/.git", None, git(repo, "commit-tree", "-m", "bomb", tree))


@pytest.mark.parametrize("names", [[b"a", b"a"], [b".github/workflows"], [b".."]])
def test_a_tree_with_misleading_names_is_refused(repo, reader, names):
    blob = git(repo, "hash-object", "-w", "--stdin")
    tree = write_tree(repo, [(FILE, name, blob) for name in names])
    with pytest.raises(UnreadableError):
        reader.files(f"{repo}/.git", git(repo, "commit-tree", "-m", "odd", tree), ["a"])


@pytest.mark.parametrize("commit_id", ["../../HEAD", "a" * 40])
def test_a_bad_commit_id_is_an_error(repo, reader, commit_id):
    with pytest.raises(UnreadableError, match=r"not an object id|is missing"):
        reader.files(f"{repo}/.git", commit_id, ["a"])


@pytest.fixture
def child(repo, reader):
    reader.tracked(f"{repo}/.git", [])
    return psutil.Process(reader._child._pid)


def test_the_child_has_a_memory_limit_and_ends_at_close(reader, child):
    assert child.rlimit(psutil.RLIMIT_AS)[0] == object_store.MAX_MEMORY_BYTES
    reader.close()
    assert not child.is_running()


def test_a_child_that_does_not_answer_is_replaced(repo, reader, child, monkeypatch):
    child.send_signal(signal.SIGSTOP)
    with monkeypatch.context() as patch:
        patch.setattr(objects, "REQUEST_SECONDS", 0.05)
        with pytest.raises(UnreadableError, match="seconds"):
            reader.tracked(f"{repo}/.git", [])
    assert not child.is_running()
    assert reader.tracked(f"{repo}/.git", []) == set()


def test_a_child_that_died_while_idle_is_replaced(repo, reader, child):
    child.kill()
    child.wait()
    assert reader.tracked(f"{repo}/.git", []) == set()


def test_a_fork_neither_ends_the_child_nor_keeps_it_alive(repo):
    code = """if True:
        import os, sys
        from fumehood.runtimes.git.objects import ObjectReader
        reader = ObjectReader()
        reader.tracked(".git", [])
        assert "dulwich" not in sys.modules
        child, (forked, tell), (hold, release) = reader._child, os.pipe(), os.pipe()
        if os.fork() == 0:
            os.close(release)
            os.write(tell, b"x")
            os.read(hold, 1)
            os._exit(0)
        os.read(forked, 1)
        reader.tracked(".git", [])
        assert reader._child is child
        child._socket.close()
        assert os.waitpid(child._pid, 0)[1] == 0
    """
    subprocess.run([sys.executable, "-c", code], cwd=repo, check=True, timeout=60)


def test_modules_in_the_current_folder_are_not_run(repo, reader, monkeypatch):
    for name in ("dulwich", "hashlib", "sitecustomize"):
        (repo / f"{name}.py").write_text("raise SystemExit(1)")
    monkeypatch.chdir(repo)
    monkeypatch.setenv("PYTHONPATH", str(repo))
    monkeypatch.setattr(sys, "path", ["", str(repo), *sys.path])
    assert reader.tracked(".git", []) == set()
