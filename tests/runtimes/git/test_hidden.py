"""What git holds of hidden files is right after every change, and is asked for only once."""

import time

import pytest

from fumehood.runtimes.git import hidden
from fumehood.runtimes.git.errors import UnreadableError
from fumehood.runtimes.git.objects import ObjectReader
from fumehood.runtimes.hostfs.cache_file import CTIME_MARGIN_NS
from support.repositories import commit, git


@pytest.fixture
def asked(monkeypatch):
    methods, ask = [], ObjectReader._ask

    def record(reader, method, *args):
        methods.append(method)
        return ask(reader, method, *args)

    monkeypatch.setattr(ObjectReader, "_ask", record)
    return methods


def describe(repo, *names):
    time.sleep(2 * CTIME_MARGIN_NS / 1e9)
    return hidden.describe(str(repo), f"{repo}/.git", f"{repo}/.git", names, repo.parent / "cache")


def test_files_and_folders_in_the_index_and_in_history(repo):
    commit(repo, {"old": "1", ".env": "2"})
    commit(repo, {"old": None})
    (repo / "keys").mkdir()
    (repo / "keys/a").write_text("3")
    git(repo, "add", "keys")
    staged, in_history = describe(repo, "old", ".env", "keys", "key", "never")
    assert staged == {".env": (0o100644, b"2"), "keys/a": (0o100644, b"3")}
    assert in_history == [".env", "keys", "old"]


def test_a_new_repository_holds_nothing(repo):
    assert describe(repo, ".env") == ({}, [])


def test_only_what_changed_is_asked_again(repo, asked):
    commit(repo, {"a": "1"})
    assert describe(repo, ".env") == describe(repo, ".env") == ({}, [])
    assert asked == ["staged", "in_history"]
    (repo / ".env").write_text("2")
    git(repo, "add", ".env")
    assert describe(repo, ".env").staged == {".env": (0o100644, b"2")}
    assert asked[2:] == ["staged"]
    git(repo, "switch", "--detach")
    commit(repo, {})
    commit(repo, {".env": None})
    assert describe(repo, ".env") == ({}, [".env"])
    assert describe(repo, "a").in_history == ["a"]
    assert {path.stat().st_mode & 0o777 for path in (repo.parent / "cache").iterdir()} == {0o600}


def test_an_unreadable_repository_is_an_error(repo):
    commit(repo, {".env": "1"})
    describe(repo, ".env")
    (repo / ".git/index").write_text("junk")
    with pytest.raises(UnreadableError):
        describe(repo, ".env")


def test_untracked_follows_the_index(repo, asked):
    def untracked():
        time.sleep(2 * CTIME_MARGIN_NS / 1e9)
        return hidden.untracked(str(repo), f"{repo}/.git", ["z", ".env"], repo.parent / "cache")

    commit(repo, {".env": "1"})
    assert untracked() == untracked() == ["z"]
    assert asked == ["tracked"]
    git(repo, "rm", "--cached", ".env")
    assert untracked() == ["z", ".env"]
