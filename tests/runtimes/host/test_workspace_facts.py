import os

import pytest

from fumehood.capabilities.files.beneath import Beneath
from fumehood.capabilities.workspace.protection.paths import Protection
from fumehood.policies.errors import PolicyError, StartError
from fumehood.policies.spec import Bind
from fumehood.runtimes.git import config_syntax, repository
from fumehood.runtimes.host import gather, scan
from fumehood.runtimes.host.survey import Survey


def relative(paths, folder):
    return {os.path.relpath(path, folder) for path in paths if path.startswith(f"{folder}/")}


@pytest.fixture
def survey(work, tmp_path):
    return Survey(str(work), tmp_path / "state")


@pytest.fixture
def linked(survey, work):
    return lambda *hooks: survey.linked(survey.refresh(), hooks, [str(work)])


@pytest.fixture
def guarded(spec):
    """Those of the names that a sandbox with this policy could not simply write."""

    def guarded(root, names, **keys):
        sharing = spec(root, **keys).sharing
        protection = Protection(sharing.protected, sharing.lifted)
        with Beneath(str(root)) as tree:
            return {name for name in names if protection.role(tree, name)}

    return guarded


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


def test_protected_paths_are_found_in_any_case_and_at_any_depth(survey, put, work):
    found = {".Envrc", "a/b/.mcp.json", ".claude/settings.local.json", "a/b/c/d/e/f/.envrc"}
    others = ("a/.VSCode/x", ".claude/notes.md", ".github/workflows/x", "node_modules/p/.envrc")
    for name in (*found, *others):
        put(work / name)
    assert relative(survey.refresh().protected, work) == found | {"a/.VSCode", ".github/workflows"}


def test_repositories_are_found_by_name_and_by_shape(survey, git, work):
    git(work, "init", "a/b/c/d/checkout")
    git(work, "init", "--bare", "bare")
    assert relative(survey.refresh().repositories, work) == {"a/b/c/d/checkout", "bare"}


def test_a_link_protects_its_target_only_inside_the_workspace(spec, linked, put, work, home):
    (work / ".envrc").symlink_to(put(work / "env/real"))
    (work / ".vscode").symlink_to(home)
    (work / ".idea").symlink_to(".")
    (work / ".cursor").symlink_to("..")
    (work / ".husky").symlink_to(".husky")
    assert linked().paths == {f"{work}/env/real"}
    assert spec().binds == ()


def test_every_link_on_the_way_is_protected_and_so_is_a_missing_target(linked, work):
    (work / "real").mkdir()
    (work / "way").symlink_to("real")
    (work / ".envrc").symlink_to("way/absent")
    assert relative(linked().paths, work) == {"way", "real/absent"}


def test_a_hard_link_is_known_by_its_inode(linked, put, work):
    put(work / ".envrc")
    (work / "other").hardlink_to(put(work / ".vscode/tasks.json"))
    assert linked().inodes == {(work / "other").stat().st_ino}


def test_naming_a_protected_path_under_write_lifts_only_that(guarded, put, repo):
    put(repo / ".github/workflows/ci.yml")
    kept = {".git/config", ".git/hooks/pre-commit", ".github/actions/a", ".envrc"}
    names = {*kept, ".github/workflows/ci.yml"}
    assert guarded(repo, names) == names
    assert guarded(repo, names, filesystem={"write": [".github/workflows", ".git"]}) == kept


def test_a_scan_that_cannot_finish_is_an_error(spec, put, work, monkeypatch):
    spec()  # the toolchains' scan is cached from here on
    monkeypatch.setattr(scan, "MAX_ENTRIES", 3)
    for name in "abc":
        put(work / name)
    assert spec().workspace.path == str(work)
    put(work / "d")
    with pytest.raises(StartError, match=f"gave up at '{work}.*smaller"):
        spec()


def test_a_protected_folder_counts_towards_the_scan(linked, put, work, monkeypatch):
    monkeypatch.setattr(scan, "MAX_ENTRIES", 3)
    for name in "abcd":
        put(work / ".vscode" / name)
    with pytest.raises(StartError, match="smaller workspace"):
        linked()


def test_a_git_folder_with_too_many_submodules_is_an_error(spec, repo, monkeypatch):
    monkeypatch.setattr(repository, "MAX_GIT_FOLDERS", 3)
    assert spec(repo).sharing.git_configs == (f"{repo}/.git/config",)
    (repo / ".git/modules/a/b/c").mkdir(parents=True)
    with pytest.raises(StartError, match="submodules and worktrees"):
        spec(repo)


def test_too_many_hidden_paths_are_an_error(spec, put, work, monkeypatch):
    monkeypatch.setattr(gather, "MAX_HIDDEN_PATHS", 3)
    for name in "abcd":
        put(work / f"{name}.key")
    with pytest.raises(StartError, match="hide whole folders"):
        spec(filesystem={"hide": ["*.key"]})


def test_policy_files_in_the_workspace_are_protected(guarded, put, work):
    put(work / "ci/base.toml", "version = 1")
    policy, files = put(work / "p.toml", 'extends = "ci/base.toml"'), {"p.toml", "ci/base.toml"}
    assert guarded(work, {*files, "ci/other.toml"}, policy=policy) == files


def test_submodules_hooks_path_includes_and_linked_hooks(
    spec, linked, guarded, put, git, repo, work
):
    git(work, "init")
    git(work, "submodule", "add", repo, "libs/a")
    git(work, "config", "core.hooksPath", "tools/my hooks")
    git(work, "config", "include.path", "../shared.cfg")
    put(work / "shared.cfg", "")
    (work / "tools/my hooks").mkdir(parents=True)
    (work / "tools/my hooks/pre-commit").symlink_to(put(work / "lint.sh"))
    configs = {".git/config", ".git/modules/libs/a/config"}
    by_name = {*configs, ".git/modules/libs/a/hooks/pre-commit", ".gitmodules", "libs/a/.git"}
    assert guarded(work, by_name) == by_name
    assert relative(spec().sharing.git_configs, work) == configs
    assert relative(linked().paths, work) >= {"tools/my hooks", "lint.sh", "shared.cfg"}


def test_the_callers_own_hooks_path_is_protected_in_each_checkout(spec, linked, git, work):
    git(work, "init", "a")
    git(work, "config", "--global", "core.hooksPath", "checks")
    assert relative(linked(*spec().sharing.hooks).paths, work) == {"a/checks"}


def test_a_submodule_as_the_workspace_gets_its_own_git_folder(spec, git, repo, work):
    git(work, "init")
    git(work, "submodule", "add", repo, "a")
    result, folder = spec(work / "a"), f"{work}/.git/modules/a"
    assert result.binds == (Bind(folder, folder, writable=True),)
    assert result.sharing.git_configs == (f"{folder}/config",)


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
    result = spec()
    (warning,) = result.sharing.warnings
    assert (result.binds, "filesystem.write" in warning) == ((), True)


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


def test_a_start_parses_each_git_config_once(spec, repo, git, monkeypatch):
    git(repo, "config", "user.name", str(repo))  # a text that no earlier test has cached
    parsed, parse = [], config_syntax._scan
    monkeypatch.setattr(config_syntax, "_scan", lambda text: parsed.append(text) or parse(text))
    spec(repo)
    assert parsed.count((repo / ".git/config").read_text()) == 1
    assert len(parsed) == len(set(parsed))
