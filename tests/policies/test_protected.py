import pytest

from fumehood.policies.protected import is_protected


@pytest.mark.parametrize(
    "path",
    [
        ".git",
        ".git/config",
        ".GIT/Hooks/pre-commit",
        ".git/commondir",
        ".git/modules/libs/a/hooks/post-merge",
        ".git/modules/logs/config",
        ".git/modules/a/refs/heads/config",
        ".git/worktrees/w/config.worktree",
        "a/b/c/d/.envrc",
        "./src/../.VSCode/tasks.json",
        ".claude/settings.local.json",
        ".github/workflows/ci.yml",
        ".github/actions/setup/action.yml",
        ".gemini/settings.json",
        ".gitlab-ci.yml",
        "a/.pre-commit-config.yaml",
    ],
)
def test_protected(path):
    assert is_protected(path)


@pytest.mark.parametrize(
    "path",
    [
        "config",
        "hooks/use.js",
        ".gitignore",
        ".git/HEAD",
        ".git/refs/heads/config",
        ".git/modules/a/index",
        ".github/CODEOWNERS",
        ".claude/notes.md",
        ".gemini/notes.md",
        "my.envrc",
    ],
)
def test_not_protected(path):
    assert not is_protected(path)
