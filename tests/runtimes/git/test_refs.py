"""Branches and HEAD are read as git reads them, whatever is planted among them."""

import os

import pytest

from fumehood.runtimes.git import refs
from fumehood.runtimes.git.errors import UnreadableError
from support.repositories import git

ID = "a" * 40


def commit(repo):
    git(repo, "commit", "--allow-empty", "-m", "change")
    return git(repo, "rev-parse", "HEAD")


def test_loose_branches_win_over_packed_ones(repo):
    first = commit(repo)
    git(repo, "branch", "a/b")
    git(repo, "branch", "alias")
    git(repo, "tag", "-am", "tag", "v1")
    git(repo, "pack-refs", "--all")
    git(repo, "symbolic-ref", "refs/heads/alias", "refs/heads/main")
    git(repo, "branch", "c/d")
    second = commit(repo)
    (repo / ".git/refs/heads/main.lock").write_text(ID)
    expected = {"refs/heads/main": second, "refs/heads/a/b": first, "refs/heads/c/d": first}
    assert refs.branch_tips(f"{repo}/.git") == expected


def test_head_when_unborn_loose_packed_and_detached(repo):
    folder = f"{repo}/.git"
    assert refs.head(folder, folder) is None
    first = commit(repo)
    for args in (["status"], ["pack-refs", "--all"], ["switch", "--detach"]):
        git(repo, *args)
        assert refs.head(folder, folder) == first


def test_head_of_a_worktree(repo, tmp_path):
    commit(repo)
    git(repo, "worktree", "add", tmp_path / "other")
    own = commit(tmp_path / "other")
    assert refs.head(f"{repo}/.git/worktrees/other", f"{repo}/.git") == own


@pytest.mark.parametrize(
    "text", ["ref: refs/../../outside", "ref: refs/heads/loop", "ref: refs/\0", "junk", ID + "a"]
)
def test_a_bad_head_is_no_commit(repo, text):
    (repo / "outside").write_text(ID)
    (repo / ".git/refs/heads/loop").write_text("ref: refs/heads/loop")
    (repo / ".git/HEAD").write_text(text)
    assert refs.head(f"{repo}/.git", f"{repo}/.git") is None


def test_links_and_pipes_are_not_read(repo, tmp_path):
    folder, outside = repo / ".git", tmp_path / "outside"
    (outside / "heads").mkdir(parents=True)
    (outside / "heads/main").write_text(ID)
    (folder / "refs/heads/main").symlink_to(outside / "heads/main")
    (folder / "refs/heads/folder").symlink_to(outside / "heads")
    os.mkfifo(folder / "refs/heads/pipe")
    os.mkfifo(folder / "packed-refs")
    for _ in range(2):
        assert refs.branch_tips(str(folder)) == {}
        assert refs.head(str(folder), str(folder)) is None
        if not (folder / "refs").is_symlink():
            (folder / "refs").rename(folder / "old")
            (folder / "refs").symlink_to(outside)


def test_a_reftable_repository_has_no_tips(repo):
    (repo / ".git/refs/heads").rmdir()
    (repo / ".git/refs/heads").write_text("this repository uses the reftable format\n")
    (repo / ".git/HEAD").write_text("ref: refs/heads/.invalid\n")
    assert refs.branch_tips(f"{repo}/.git") == {}
    assert refs.head(f"{repo}/.git", f"{repo}/.git") is None


def test_a_large_packed_file_is_read_whole(repo):
    lines = (f"{ID} refs/heads/b{number}\n" for number in range(50_000))
    (repo / ".git/packed-refs").write_text("".join(lines))
    assert len(refs.branch_tips(f"{repo}/.git")) == 50_000


@pytest.mark.parametrize(
    "limit", ["MAX_PACKED_BYTES", "MAX_REF_BYTES", "MAX_LOOSE_REFS", "MAX_REF_DEPTH"]
)
def test_going_past_a_limit_is_an_error(repo, monkeypatch, limit):
    commit(repo)
    git(repo, "pack-refs", "--all")
    git(repo, "branch", "a/b/c")
    monkeypatch.setattr(refs, limit, 1)
    with pytest.raises(UnreadableError, match="over 1 "):
        refs.branch_tips(f"{repo}/.git")


def test_packed_tips_skips_what_is_not_a_branch():
    text = f"# header\n{ID} refs/tags/t\n^{ID}\njunk refs/heads/bad\n{'b' * 64} refs/heads/last"
    assert refs.packed_tips(text) == {"refs/heads/last": "b" * 64}


def test_is_object_id():
    assert all(map(refs.is_object_id, [ID, "0" * 64]))
    assert not any(map(refs.is_object_id, ["", ID + "\n", ID.upper(), ID + "a", "g" * 40]))
