"""`filesystem.hide` hides the files that git would ignore under the same patterns."""

import random
import subprocess

import pytest

from fumehood.policies.gitignore import HidePatterns
from fumehood.policies.paths import within_any
from fumehood.runtimes.host.hide import hidden_paths
from support import random_policies

NAMES = (*random_policies.FILES, "é.key", "a b", "sub/deep/sub/c")
PATTERNS = (
    *random_policies.PATTERNS,
    *("**", "/**", "**/", "*/", "sub/**/", "**/sub/**", "*/**", "sub/**/**", "[[:alpha:]].key"),
    *("??.key", "a\\ b", "[^a].*", "!*", "!**", "!*/", "!sub/", "!sub/*", "!sub/deep/**"),
)


def lists():
    yield from (["!sub/**", "/sub"], ["!*", "sub"], ["sub/**", "!sub/a.key"], ["*", "!sub/"])
    choose = random.Random(1)
    for _ in range(150):
        yield choose.sample(PATTERNS, choose.randint(1, 4))


def test_seeded_lists_of_patterns(tmp_path):
    """Each list is the .gitignore of a folder of its own, so that git is asked only once."""
    top = tmp_path / "files"
    for name in NAMES:
        (top / name).parent.mkdir(parents=True, exist_ok=True)
        (top / name).touch()
    cases = list(lists())
    for number, patterns in enumerate(cases):
        (tmp_path / f"{number}/other/sub").mkdir(parents=True)
        (tmp_path / f"{number}/.vscode").mkdir()
        (tmp_path / f"{number}/sub/deep/sub").mkdir(parents=True)
        (tmp_path / f"{number}/.gitignore").write_text("\n".join(patterns))
    subprocess.run(["git", "init", "-q", tmp_path], check=True)
    asked = "\0".join(f"{number}/{name}" for number in range(len(cases)) for name in NAMES)
    command = ["git", "-c", "core.excludesFile=/dev/null", "check-ignore", "-z", "--stdin"]
    ignored = subprocess.check_output(command, cwd=tmp_path, input=asked, text=True).split("\0")
    for number, patterns in enumerate(cases):
        expected = {name for name in NAMES if f"{number}/{name}" in ignored}
        hidden, matcher = hidden_paths(patterns, [str(top)], "/home/none"), HidePatterns(patterns)
        assert {name for name in NAMES if within_any(f"{top}/{name}", hidden)} == expected, patterns
        assert {name for name in NAMES if matcher.hides(name, False)} == expected, patterns


@pytest.mark.parametrize("pattern", ["sub/**", "**/sub/**", "sub/\t"])
def test_a_folder_whose_files_are_all_hidden_takes_one_mount(tmp_path, pattern):
    random_policies.make_host(tmp_path)
    hidden = hidden_paths([pattern], [f"{tmp_path}/work"], "/home/none")
    assert [path for path in hidden if "/work/sub" in path] == [f"{tmp_path}/work/sub"]
