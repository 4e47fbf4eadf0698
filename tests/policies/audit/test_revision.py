import os

import pygit2
import pytest

from support.audit_samples import claude, compose, policy

OPEN = policy('network.mode = "open"')
CHAIN = {"ci.toml": 'extends = "p/team.toml"', "p/team.toml": 'extends = "../org.toml"'}


@pytest.fixture
def commit(write):
    def commit(files, *others, folder="."):
        write(files)
        repository = pygit2.init_repository(folder, initial_head="main")
        for name in (*files, *others):
            repository.index.add(os.path.relpath(name, folder))
        repository.index.write()
        author = pygit2.Signature("test", "test@example.com")
        parents = [] if repository.head_is_unborn else [repository.head.target]
        tree = repository.index.write_tree()
        repository.create_commit("HEAD", author, author, "test", tree, parents)

    return commit


def files_of(result):
    assert result.errors == []
    return {(finding.rule.id, finding.place.file) for finding in result.findings}


def test_a_change_at_the_far_end_of_a_chain_is_found(commit, write, run, monkeypatch):
    commit({**CHAIN, "org.toml": policy()})
    assert files_of(run("ci.toml", against="git:main")) == set()
    commit({"org.toml": OPEN})
    assert files_of(run("ci.toml", against="git:main")) == set()
    assert files_of(run("ci.toml", against="git:main~1")) == {("loosened-access", "org.toml")}
    monkeypatch.chdir("p")
    assert files_of(run("team.toml", against="git:HEAD^")) == {("loosened-access", "../org.toml")}


def test_a_link_is_followed_as_the_commit_has_it(commit, write, run):
    os.symlink("tight.toml", "org.toml")
    commit({**CHAIN, "tight.toml": policy(), "loose.toml": OPEN}, "org.toml")
    os.remove("org.toml")
    os.symlink("loose.toml", "org.toml")
    assert files_of(run("ci.toml", against="git:main")) == {("loosened-access", "org.toml")}


def test_a_submodule_is_read_at_the_commit_that_was_pinned(commit, run):
    commit({"org/a.toml": policy()}, folder="org")
    commit({"ci.toml": 'extends = "org/a.toml"'}, "org")
    commit({"org/a.toml": OPEN}, folder="org")
    assert files_of(run("ci.toml", against="git:main")) == {("loosened-access", "org/a.toml")}


def test_a_folder_has_changed_new_and_removed_files(commit, write, run):
    same = {"compose.yaml": "include: [db.txt]", "same.yaml": compose("pid: host")}
    commit({**same, "db.txt": compose(), ".claude/settings.json": claude()})
    commit({"pod.yaml": "apiVersion: v1\nkind: Service"})
    write({"pod.yaml": "apiVersion: v1\nkind: {{ .kind }}"})
    write({"db.txt": compose("pid: host"), "new.yaml": compose()})
    os.remove(".claude/settings.json")
    assert files_of(run(".", against="git:main")) == {
        ("loosened-access", "db.txt"),
        ("loosened-access", "new.yaml"),
        ("undecided", "pod.yaml"),
        ("undecided", ".claude/settings.json"),
    }


def test_what_the_commit_lacks_is_never_clean(commit, write, run):
    write({"a.toml": policy()})
    assert "no git repository" in run("a.toml", against="git:main").errors[0]
    commit(CHAIN)
    write({"org.toml": policy()})
    assert "git has no commit 'mian'" in run("a.toml", against="git:mian").errors[0]
    result = run("ci.toml", against="git:main")
    assert "../org.toml is missing" in result.notes[0]
    assert "is new" in [finding.found for finding in result.findings]


def test_a_copy_of_the_old_file_cannot_show_that_its_base_is_unchanged(commit, write, run):
    own = 'extends = "org.toml"'
    commit({"ci.toml": own, "sibling.toml": own, "org.toml": policy()})
    write({"org.toml": OPEN, "copy.toml": own})
    assert files_of(run("ci.toml", against="copy.toml")) == {("undecided", "ci.toml")}
    reading, writing = os.pipe()
    os.write(writing, own.encode())
    os.close(writing)
    assert files_of(run("ci.toml", against=f"/dev/fd/{reading}")) == {("undecided", "ci.toml")}
    os.close(reading)
    for present in ("sibling.toml", "org.toml"):
        assert files_of(run("ci.toml", against=present)) == set()


@pytest.mark.parametrize("others", [{}, {"compose.yaml": compose()}])
def test_a_policy_that_no_longer_looks_like_one_is_compared(commit, write, run, others):
    commit({"a.toml": 'filesystem.hide = [".env"]', "other.toml": "x = 1", **others})
    write({"a.toml": "version = 1", "other.toml": ""})
    assert files_of(run(".", against="git:main")) == {("loosened-guard", "a.toml")}
    for rest in ("", "# nothing", "[tool]\nname = 1"):
        write({"a.toml": rest})
        assert files_of(run(".", against="git:main")) == {("undecided", "a.toml")}


def test_a_script_that_no_longer_starts_a_container_is_no_looser(commit, write, run):
    commit({"a.sh": "docker run --privileged alpine", "compose.yaml": compose()})
    write({"a.sh": "make"})
    assert files_of(run(".", against="git:main")) == set()


def test_a_revision_without_its_prefix_gets_the_fix(commit, run):
    commit({"a.toml": policy()})
    assert run("a.toml", against="HEAD~1").errors[0].endswith("--against git:HEAD~1")
