"""A cached scan finds what a fresh one would, and lists no more than it must."""

import ctypes
import os
import random
import shutil
import time

import pytest

from fumehood.policies.errors import StartError
from fumehood.runtimes.host import folder_index, scan
from fumehood.runtimes.host.folder_index import UNLISTED, FolderFindings, FolderIndex
from fumehood.runtimes.hostfs import cache_file

DEEP = "z/z/z/z"


def settle():
    time.sleep(2 * cache_file.CTIME_MARGIN_NS / 1e9)


@pytest.fixture
def listed():
    return []


@pytest.fixture
def cache(tmp_path):
    return tmp_path / "state/scans"


@pytest.fixture
def index(work, cache, listed):
    def look(folder, entries):
        listed.append(folder)
        paths = {os.path.join(folder, entry.name): entry for entry in entries}
        return FolderFindings(
            [path for path, entry in paths.items() if entry.name == "mark"],
            [path for path, entry in paths.items() if entry.is_dir()],  # links too
        )

    return lambda root=work, kind="marks 1": FolderIndex(str(root), cache, kind, look)


@pytest.fixture
def scanned(work, put, index, listed):
    """A cached tree with more folders than `cached` checks."""
    for number in range(2 * folder_index.NEAR_FOLDERS):
        put(work / f"d{number:02}/file")
    put(work / "d00/mark")
    put(work / DEEP / "file")
    (work / "y/y/etc").mkdir(parents=True)
    settle()
    assert index().cached() == ["d00/mark"]
    listed.clear()


def test_an_unchanged_tree_is_not_listed_again(scanned, index, listed):
    assert index().cached() == index().refresh() == ["d00/mark"]
    assert listed == []


def test_the_cached_view_finds_changes_near_the_top(scanned, work, put, index, listed):
    put(work / "new/a/mark")
    put(work / "y/y/etc/mark")
    shutil.rmtree(work / "d00")
    settle()
    for _ in range(2):
        assert index().cached() == ["new/a/mark", "y/y/etc/mark"]
        assert sorted(listed) == ["", "new", "new/a", "y/y/etc"]


def test_the_cached_view_finds_a_folder_that_replaced_another(scanned, tmp_path, work, put, index):
    put(tmp_path / "other/a/mark")
    (work / "z").rename(tmp_path / "old")
    (tmp_path / "other").rename(work / "z")
    assert index().cached() == ["d00/mark", "z/a/mark"]


@pytest.mark.parametrize("exact", [FolderIndex.refresh, lambda index: index.cached(max_age=0)])
def test_a_deep_change_waits_for_a_refresh(scanned, work, put, index, listed, exact):
    put(work / DEEP / "mark")
    assert index().cached(max_age=3600) == ["d00/mark"]
    assert exact(index()) == ["d00/mark", f"{DEEP}/mark"]
    assert listed == [DEEP]
    assert index().cached() == ["d00/mark", f"{DEEP}/mark"]


def test_a_refresh_writes_only_after_a_change(scanned, work, index, cache):
    def stamps():
        return {path: path.stat().st_ctime_ns for path in cache.iterdir()}

    kept, before = index(), stamps()
    kept.refresh()
    kept.refresh()
    assert stamps() == before
    (work / "mark").touch()
    kept.refresh()
    assert stamps() != before


def test_a_folder_changed_just_now_is_not_trusted(work, index, listed, monkeypatch):
    monkeypatch.setattr(cache_file, "CTIME_MARGIN_NS", 3600 * 10**9)
    index().cached()
    index().cached()
    index().refresh()
    assert listed == ["", "", ""]


def test_links_are_not_followed(scanned, tmp_path, work, put, index):
    put(tmp_path / "outside/mark")
    (work / "link").symlink_to(tmp_path / "outside")
    # The near folder y/y/etc is now behind a link, in a folder that a glance does not check.
    (work / "y/y").rename(tmp_path / "moved")
    (work / "y/y").symlink_to(tmp_path / "moved")
    put(tmp_path / "moved/etc/mark")
    assert index().cached() == index().refresh() == ["d00/mark"]


@pytest.mark.parametrize(
    "damage", [lambda data: b"", lambda data: data[:-9], lambda data: data.replace(b"d00", b"d99")]
)
def test_a_damaged_cache_means_a_scan(scanned, index, cache, damage):
    for path in cache.iterdir():
        path.write_bytes(damage(path.read_bytes()))
    assert index().cached() == ["d00/mark"]


def test_a_cache_that_cannot_be_written_means_a_scan(work, put, index, cache):
    put(cache.parent)
    put(work / "mark")
    assert index().cached() == index().refresh() == ["mark"]


def test_the_cache_is_private_and_keyed_by_kind(scanned, index, cache, listed):
    assert cache.stat().st_mode & 0o777 == 0o700
    assert {path.stat().st_mode & 0o777 for path in cache.iterdir()} == {0o600}
    index(kind="marks 2").cached()
    assert "" in listed


@pytest.fixture
def bound_by_modes():
    """Root can list any folder, unless it lays its capabilities down."""
    libc, header = ctypes.CDLL(None), (ctypes.c_uint32 * 2)(0x20080522, 0)
    own = (ctypes.c_uint32 * 6)()
    assert libc.capget(header, own) == 0
    assert libc.capset(header, (ctypes.c_uint32 * 6)(0, *own[1:])) == 0
    yield
    assert libc.capset(header, own) == 0


@pytest.mark.usefixtures("bound_by_modes")
@pytest.mark.parametrize(("mode", "unlisted"), [(0, "a"), (0o100, "a"), (0o400, "a/b")])
def test_a_folder_that_cannot_be_listed_is_a_finding(work, put, index, mode, unlisted):
    put(work / "a/b/mark")
    (work / "a").chmod(mode)
    try:
        assert index().cached() == [f"{unlisted}/{UNLISTED}"]
    finally:
        (work / "a").chmod(0o700)
    assert index().cached() == ["a/b/mark"]


def test_a_path_too_long_to_list_is_a_finding(work, index, monkeypatch):
    monkeypatch.chdir(work)
    for _ in range(20):
        os.mkdir("x" * 250)
        os.chdir("x" * 250)
    (finding,) = index().refresh()
    assert finding.endswith(f"x/{UNLISTED}")


def test_going_past_the_budget_is_an_error(scanned, index, monkeypatch):
    monkeypatch.setattr(scan, "MAX_ENTRIES", 10)
    for kind in ("marks 1", "not cached"):
        with pytest.raises(StartError, match="gave up"):
            index(kind=kind).refresh()


def test_the_files_of_a_root_that_is_gone_are_removed(tmp_path, index, cache):
    for name in "abc":
        (tmp_path / name).mkdir()
    index(tmp_path / "a").cached()
    gone = set(cache.glob("*.cache"))
    index(tmp_path / "b").cached()
    (tmp_path / "a").rmdir()
    os.utime(cache / "pruned", (0, 0))
    index(tmp_path / "c").cached()
    left = set(cache.glob("*.cache"))
    assert len(left) == 4
    assert left.isdisjoint(gone)


@pytest.mark.parametrize("seed", range(3))
def test_random_changes_match_a_fresh_walk(work, put, index, seed):
    chance, kept = random.Random(seed), index()
    for step in range(60):
        # Few enough folders that all are near, so that a glance is exact too.
        one, other = (work.joinpath(*chance.choices("ab", k=chance.randint(1, 2))) for _ in "12")
        if chance.random() < 0.6:
            put(one / "mark")
        elif one.exists() and len(one.parts) == len(other.parts) and one != other:
            shutil.rmtree(other, ignore_errors=True)
            os.renames(one, other)
        else:
            shutil.rmtree(one, ignore_errors=True)
        if step % 4 == 0:
            settle()
        expected = sorted(str(path.relative_to(work)) for path in work.rglob("mark"))
        assert index().cached() == expected
        if step % 7 == 0:
            assert kept.refresh() == expected
