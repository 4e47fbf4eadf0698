"""What a name in a host folder means, and which versions of git's files can run nothing."""

import pytest

from fumehood.capabilities.files.beneath import Beneath
from fumehood.capabilities.workspace.host_files.states import FileState
from fumehood.capabilities.workspace.protection import git_files, roles
from fumehood.capabilities.workspace.protection.paths import Protection
from fumehood.capabilities.workspace.protection.roles import Role
from fumehood.runtimes.hostfs.files import MAX_TEXT_BYTES


@pytest.fixture
def tree(tmp_path):
    for folder in (".git", ".git/modules/m", "bare"):
        for part in ("objects", "refs", "worktrees/w"):
            (tmp_path / folder / part).mkdir(parents=True)
        (tmp_path / folder / "HEAD").touch()
    with Beneath(str(tmp_path)) as tree:
        yield tree


def is_harmless(tree, name, text, mode=0o100644):
    role = roles.git_role(tree, name)
    return git_files.is_harmless(tree, name, role, FileState.of(mode, text.encode()))


ROLES = {
    Role.PROTECTED: ".envrc .VSCode/tasks.json a/b/c/d/e/.envrc .claude .github/workflows/ci.yml",
    Role.HOOK: ".git/hooks .GIT/Hooks/pre-commit bare/hooks/update .git/modules/new/hooks/update",
    Role.CONFIG: ".git/config new/.git/config bare/config .git/modules/m/config "
    ".git/modules/new/config .git/worktrees/w/config.worktree node_modules/p/.git/config",
    Role.POINTER: "new/.git .git/commondir bare/commondir .git/worktrees/w/gitdir",
    Role.BRANCH: ".git/packed-refs .git/refs/heads/config .git/refs/heads/hooks/x",
    Role.LOCK: ".git/config.lock .git/refs/heads/main.lock .git/packed-refs.new",
    None: "src/config src/hooks/use.js .git/HEAD .git/hooks/update.sample .git/refs/tags/config "
    ".git/logs/refs/heads/config .github/CODEOWNERS node_modules/p/.vscode/settings.json",
}


@pytest.mark.parametrize(
    ("name", "role"), [(name, role) for role, names in ROLES.items() for name in names.split()]
)
def test_a_names_role(tree, name, role):
    assert Protection((), ()).role(tree, name) is role


@pytest.mark.parametrize(
    ("text", "runs"),
    [
        ('[core]\n\tbare = false\n[remote "o"]\n\turl = git@example.com:a/b\n', False),
        ("# note\n[User]\nName = A\n", False),
        ("[core]\nfsmonitor = x\n", True),
        ("[core] pager = x\n", True),
        ("[include]\npath = ../x\n", True),
        ('[remote "o"]\nurl = ext::sh -c x\n', True),
        ('[remote "o"]\nuploadpack = x\n', True),
        ("[core]\nworktree = /etc\n", True),
        ("[core]\nworktree = ../.vscode\n", True),
        ("[alias]\n[user]\nname = a\\\n[color]\npager = x\n", True),
        ("#" * MAX_TEXT_BYTES + "\n[core]\npager = x\n", True),
        ("[core\n", True),
    ],
    ids=range(12),
)
def test_a_config_is_judged_by_what_it_can_run(tree, text, runs):
    assert is_harmless(tree, ".git/config", text) != runs


@pytest.mark.parametrize(
    ("name", "text", "runs"),
    [
        ("m/.git", "gitdir: ../.git/modules/m\n", False),
        ("m/.git", "", False),
        ("m/.git", "gitdir: /tmp/x\n", True),
        ("m/.git", "gitdir: ../../.git\n", True),
        ("m/.git", "gitdir: ../plain\n", True),
        ("m/.git", "gitdir: ../.git/modules/m\r\n", True),
        (".git/worktrees/w/commondir", "../..\n", False),
        (".git/worktrees/w/commondir", "../../../bare\n", True),
        (".git/commondir", "../..\n", True),
    ],
)
def test_a_pointer_is_judged_by_where_it_leads(tree, name, text, runs):
    assert is_harmless(tree, name, text) != runs


@pytest.mark.parametrize("name", [".git/config", "m/.git", ".git/refs/heads/main", ".git/hooks"])
def test_a_link_in_the_place_of_one_of_gits_files_is_never_inert(tree, name):
    assert not is_harmless(tree, name, "#", mode=0o120777)
