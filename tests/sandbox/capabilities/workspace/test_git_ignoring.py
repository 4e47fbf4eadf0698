"""The ignore rules of a review, against real git."""

import contextlib
import os
import random
import shutil
import subprocess

import pytest

from fumehood.capabilities.files.beneath import Beneath
from fumehood.capabilities.workspace.review.git import ignoring
from fumehood.capabilities.workspace.review.git.ignoring import IgnoreRules
from fumehood.capabilities.workspace.review.git.trees import HostTree
from support.repositories import commit, git, repo  # noqa: F401 (a fixture)

NAMES = ["a", "b", "ab", "A", "a.o", "b c", "#a", "!a", "é", "a ", "[a]", "x\ny"]
PIECES = [*NAMES[:7], "*", "**", "?", "*.o", "a*", "[a-b]", "[!a]*", "\\#a", "\\!a", "a\\ "]
PIECES += ["[[:upper:]]", "\\[a]", "[a", "a\\", "***", "*b", "x?y"]


@pytest.fixture
def ignored(repo, tmp_path):  # noqa: F811
    """Which of some names are ignored, once `script` has run in a copy of the folder."""

    def find(names, script="true", folder=repo):
        after = tmp_path / "after"
        shutil.rmtree(after, ignore_errors=True)
        shutil.copytree(folder, after, symlinks=True)
        subprocess.run(["sh", "-ec", script], cwd=after, check=True, capture_output=True)
        with Beneath(str(folder)) as start, Beneath(str(after)) as end:
            rules = IgnoreRules(HostTree(start), HostTree(end), str(folder))
            return [n for n in names if rules.is_ignored(n.rstrip("/"), n.endswith("/"))]

    return find


def _pattern(chance):
    body = "/".join(chance.choices(PIECES, k=chance.choice([1, 1, 1, 2, 2, 3])))
    start, end = (
        chance.choice(["", "", "", "!", "/", "!/"]),
        chance.choice(["", "", "/", " ", "\r"]),
    )
    return start + body + end


def test_seeded_rules_ignore_what_git_does(repo, tmp_path):  # noqa: F811
    chance, files, total = random.Random(14), set(), 0
    for _ in range(150):
        path = repo.joinpath(*chance.choices(NAMES, k=chance.choice([2, 3, 3, 4])))
        with contextlib.suppress(OSError):
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text("")
            files.add(str(path.relative_to(repo)))
    git(repo, "add", *(f":(literal){name}" for name in sorted(files)[::9]))
    git(repo, "config", "core.excludesFile", str(tmp_path / "global"))
    folders = [path for path in sorted(repo.glob("[ab]*")) if path.is_dir()]
    rule_files = [tmp_path / "global", repo / ".git/info/exclude"]
    rule_files += [folder / ".gitignore" for folder in (repo, *folders)]
    for number in range(int(os.environ.get("FUMEHOOD_TEST_ROUNDS", 60))):
        if number == 50:
            git(repo, "config", "core.ignoreCase", "true")
        rules = {str(f): [_pattern(chance) for _ in range(chance.randrange(4))] for f in rule_files}
        for file in rule_files:
            file.write_text("\n".join(rules[str(file)]))
        listed = git(repo, "ls-files", "-z", "--others", "--ignored", "--exclude-standard")
        with Beneath(str(repo)) as folder:
            ours = IgnoreRules(HostTree(folder), HostTree(folder), str(repo))
            found = {name for name in files if ours.is_ignored(name, False)}
        assert found == files & set(listed.split("\0")), rules
        total += len(found)
    assert total > 500


def test_only_the_rules_of_the_start_count(repo, ignored):  # noqa: F811
    commit(repo, {".gitignore": "*.log\n"})
    script = "echo evil > .gitignore; echo more > .git/info/exclude; mkdir d; echo x > d/.gitignore"
    assert ignored(["a.log", "evil", "more", "d/x", "d/a.log"], script) == ["a.log", "d/a.log"]


def test_what_is_tracked_before_or_after_is_not_ignored(repo, ignored):  # noqa: F811
    commit(repo, {"out/old": ""})
    commit(repo, {".gitignore": "out/\n"})
    git(repo, "update-index", "--split-index")
    script = "git rm -q --cached out/old; mkdir out/d; touch out/d/new; git add -f out/d/new"
    names = ["out/", "out/old", "out/d/", "out/d/new", "out/d/other", "out/e/"]
    assert ignored(names, script) == ["out/d/other", "out/e/"]


def test_a_nested_repository_has_its_own_rules_unless_a_command_made_it(repo, ignored):  # noqa: F811
    commit(repo, {".gitignore": "own/\n.venv/\n*.log\n"})
    git(repo, "init", "own")
    commit(repo / "own", {".gitignore": "*.o\n"})
    script = "for d in .venv/src new; do git init $d; touch $d/a.log; git -C $d add a.log; done"
    names = ["own/a", "own/a.log", "own/a.o", ".venv/src/a.log", "new/a.log", "new/b.log"]
    assert ignored(names, script) == ["own/a.o", ".venv/src/a.log", "new/b.log"]


def test_the_callers_own_file_and_a_repository_around_the_workspace_count(
    repo,  # noqa: F811
    ignored,
    tmp_path,
    monkeypatch,
):
    commit(repo, {"sub/kept.log": ""})
    commit(repo, {".gitignore": "*.log\n/sub/out\n"})
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    (tmp_path / "git").mkdir()
    (tmp_path / "git/ignore").write_text("*.swp\n")
    names = ["a.log", "a.swp", "out", "kept.log", "d/out"]
    assert ignored(names, folder=repo / "sub") == names[:3]
    git(repo, "worktree", "add", "../linked")
    assert ignored(["a.log", "sub/kept.log"], folder=tmp_path / "linked") == ["a.log"]


def test_a_pattern_that_takes_too_long_ignores_nothing(repo, ignored, monkeypatch):  # noqa: F811
    commit(repo, {".gitignore": "*\n!" + "*[ab]" * 30 + "[bc]*[de]\n"})
    assert ignored(["c"]) == ["c"]
    assert ignored(["a" * 200]) == ["a" * 200]
    monkeypatch.setattr(ignoring, "MAX_MATCH_SECONDS", 1e-6)
    assert ignored(["a" * 200]) == []
