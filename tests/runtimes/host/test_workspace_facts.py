import os

import pytest

from fumehood.policies.errors import PolicyError, StartError
from fumehood.policies.spec import Bind
from fumehood.runtimes.host import scan


def relative(paths, folder):
    return {os.path.relpath(path, folder) for path in paths if path.startswith(f"{folder}/")}


@pytest.mark.parametrize(
    ("path", "message"),
    [
        ("gone", "does not exist"),
        ("file", "not a folder"),
        ("state/x", "state folder"),
        ("/", "root of the host"),
        ("/usr", "system folder"),
        ("/proc/sys", "kernel"),
    ],
)
def test_an_unusable_workspace(spec, put, tmp_path, path, message):
    put(tmp_path / "file")
    put(tmp_path / "state/x/y")
    with pytest.raises(StartError, match=message):
        spec(tmp_path / path)


def test_protected_paths_in_any_case_three_levels_deep(spec, put, work):
    found = {".Envrc", "a/b/.mcp.json", ".claude/settings.local.json"}
    for name in (*found, "a/.VSCode/x", "a/b/c/.envrc", ".claude/notes.md", ".github/workflows/x"):
        put(work / name)
    workspace = spec().workspace
    assert relative(workspace.protected, work) == found | {"a/.VSCode", ".github/workflows"}
    assert relative(workspace.pinned, work) == {"a", "a/b", ".claude", ".github"}


def test_a_link_protects_its_target_only_inside_the_workspace(spec, put, work, home):
    (work / ".envrc").symlink_to(put(work / "env/real"))
    (work / ".vscode").symlink_to(home)
    (work / ".idea").symlink_to(".")
    (work / ".husky").symlink_to(".husky")
    result = spec()
    assert result.workspace.protected == (f"{work}/env/real",)
    assert (result.binds, result.read_only) == ((), ())


def test_naming_a_protected_path_under_write_lifts_only_that(spec, put, repo):
    put(repo / ".github/workflows/ci.yml")
    result = spec(repo, filesystem={"write": [".github/workflows", ".git"]})
    guarded = (*result.workspace.protected, *result.read_only)
    assert relative(guarded, repo) == {".git/config", ".git/hooks"}


def test_a_scan_that_cannot_finish_is_an_error(spec, put, work, monkeypatch):
    monkeypatch.setattr(scan, "MAX_ENTRIES", 3)
    for name in "abc":
        put(work / name)
    assert spec().workspace.protected == ()
    put(work / "d")
    with pytest.raises(StartError, match="smaller workspace"):
        spec()


def test_git_config_counts_towards_the_scan(spec, repo, monkeypatch):
    monkeypatch.setattr(scan, "MAX_ENTRIES", 1000)
    assert spec(repo).workspace.protected
    (repo / ".git/config").write_text("a=b\n" * 3000)
    with pytest.raises(StartError, match=r"\.git/config"):
        spec(repo)


def test_policy_files_in_the_workspace_are_read_only(spec, put, work):
    put(work / "ci/base.toml", "version = 1")
    workspace = spec(policy=put(work / "p.toml", 'extends = "ci/base.toml"')).workspace
    assert relative(workspace.protected, work) == {"p.toml", "ci/base.toml"}


def test_submodules_hooks_path_includes_and_linked_hooks(spec, put, git, repo, work):
    git(work, "init")
    git(work, "submodule", "add", repo, "libs/a")
    git(work, "config", "core.hooksPath", "tools/my hooks")
    git(work, "config", "include.path", "../shared.cfg")
    put(work / "shared.cfg", "")
    (work / "tools/my hooks").mkdir(parents=True)
    (work / "tools/my hooks/pre-commit").symlink_to(put(work / "lint.sh"))
    assert relative(spec().workspace.protected, work) >= {
        *(".git/config", ".git/modules/libs/a/config", ".gitmodules", "libs/a/.git"),
        *("tools/my hooks", "lint.sh", "shared.cfg"),
    }


def test_a_submodule_as_the_workspace_gets_its_own_git_folder(spec, git, repo, work):
    git(work, "init")
    git(work, "submodule", "add", repo, "a")
    result, folder = spec(work / "a"), f"{work}/.git/modules/a"
    assert result.binds == (Bind(folder, folder, writable=True),)
    assert f"{folder}/config" in result.read_only


@pytest.mark.parametrize("mode", ["read-write", "read-only", "overlay"])
def test_a_worktrees_repository_is_writable_only_with_the_workspace(spec, git, repo, work, mode):
    git(repo, "worktree", "add", work)
    binds = spec(filesystem={"workspace": mode}).binds
    assert binds == (Bind(f"{repo}/.git", f"{repo}/.git", mode == "read-write"),)


def test_other_worktrees_inside_a_bare_repository_are_hidden(spec, git, repo, tmp_path):
    git(tmp_path, "clone", "--bare", repo, "bare")
    for name in "ab":
        git(tmp_path / "bare", "worktree", "add", name)
    assert relative(spec(tmp_path / "bare/a").hidden, tmp_path) == {"bare/b"}


@pytest.mark.parametrize("target", ["home", "repo/.git", "repo/.git/worktrees/other"])
@pytest.mark.parametrize("as_link", [False, True])
def test_a_lying_git_file_mounts_nothing(spec, git, repo, work, tmp_path, target, as_link):
    git(repo, "worktree", "add", tmp_path / "other")
    if as_link:
        (work / ".git").symlink_to(tmp_path / target)
    else:
        (work / ".git").write_text(f"gitdir: {tmp_path / target}\n")
    with pytest.warns(UserWarning, match="filesystem.write"):
        assert spec().binds == ()


def test_a_lying_commondir_mounts_nothing_and_a_pipe_does_not_hang(spec, put, repo, work):
    put(work / ".git", "gitdir: worktrees/x")
    put(work / "worktrees/x/gitdir", f"{work}/.git")
    put(work / "worktrees/x/commondir", f"{repo}/.git")
    os.mkfifo(work / "worktrees/x/config.worktree")
    assert spec().binds == ()


def test_hide_takes_gitignore_patterns(spec, put, work):
    for name in (".env", ".env.example", "a/b/c/d/.env.prod", "keys/k", "a/keys/k", "a/full"):
        put(work / name)
    (work / ".env.link").symlink_to(put(work / "real"))
    (work / ".env.system").symlink_to("/usr/bin")
    hidden = spec(
        filesystem={"hide": [".env*", "!.env.example", "/keys/", f"{work}/a/full"]}
    ).hidden
    assert relative(hidden, work) == {".env", "a/b/c/d/.env.prod", "keys", "a/full", "real"}
    assert "/usr/bin" not in hidden


def test_hide_beats_read(spec, put, home):
    put(home / "data/a/token")
    result = spec(filesystem={"read": ["~/data/a"], "hide": ["~/data"]})
    assert {f"{home}/data/a", f"{result.user.home}/data/a"} <= set(result.hidden)


def test_the_home_and_the_state_folder_are_hidden_inside_the_workspace(spec, tmp_path):
    assert relative(spec(tmp_path).hidden, tmp_path) == {"home", "state"}


def test_a_home_given_by_name_is_shown_without_its_keys(spec, put, home):
    put(home / ".ssh/id")
    assert relative(spec(home).hidden, home.parent) == {"home/.ssh"}


@pytest.mark.parametrize(
    ("path", "message"),
    [("gone", "does not exist"), ("/", "root of the host"), (".", "is the workspace")],
)
def test_an_unusable_grant(spec, path, message):
    with pytest.raises(PolicyError, match=f"filesystem.read: .*{message}"):
        spec(filesystem={"read": [path]})


def test_a_grant_cannot_be_redirected_by_a_link_in_the_workspace(spec, work, home, tmp_path):
    for folder in (work, tmp_path):
        (folder / "out").symlink_to(home)
    assert Bind(str(home), f"{tmp_path}/out", True) in spec(filesystem={"write": ["../out"]}).binds
    with pytest.raises(PolicyError, match="goes through the link"):
        spec(filesystem={"write": ["out"]})
