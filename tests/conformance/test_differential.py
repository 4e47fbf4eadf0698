"""Random git and file operations give the same results and trees inside as outside.

FUMEHOOD_TEST_SEEDS=100 tries that many sequences.
"""

import os
import random

import pytest

from support.projects import assert_same_inside, on_main_targets, slow_to_repeat

pytestmark = on_main_targets

SEEDS = range(int(os.environ.get("FUMEHOOD_TEST_SEEDS", "2")))
STEPS, OPERATIONS_A_STEP = 12, 6

# No operation gives a protected file a state that the person never had: that one would be held.
_FILES = ["README", "src/app.py", "a", "b", "d/a", "d/e/b", "d/with space", "d/é", "x.log"]
_FOLDERS = ["d", "d/e", "g", "src", "a"]
_FILE_OPERATIONS = [
    "put {file} {word}",
    "put {file} {word}",
    "echo {word} >>{file}",
    "put t {word} && mv -T t {file}",
    "sed -i s/w/W/ {file}",
    "truncate -s {number} {file}",
    "chmod {mode} {file}",
    "cp -pT {file} {other}",
    "mv -T {file} {other}",
    "mv -T {folder} {other_folder}",
    "ln -sT {word} {file}",
    "rm {file}",
    "rm -r {folder}",
    "mkdir -p {folder}",
    "rmdir {folder}",
    "cat {file} .github/workflows/ci.yml .vscode/settings.json",
]
_GIT_OPERATIONS = [
    "git add -A",
    "git add -A && git commit -m {word}",
    "git commit -a -m {word}",
    "git switch {branch}",
    "git switch {branch}",
    "git switch -f {branch}",
    "git switch --detach {branch}",
    "git switch -c {word} {branch}",
    "git merge --no-edit {branch} || git merge --abort",
    "git rebase {branch} || git rebase --abort",
    "git cherry-pick {branch} || git cherry-pick --abort",
    "git reset --hard {branch}",
    "git stash -u",
    "git stash pop || git reset --hard",
    "git clean -fd",
    "git mv {file} {other}",
    "git tag {word}",
    "git pack-refs --all",
    "git gc -q",
    "git push -fu origin {branch}",
    "git config user.name {word}",
    "git remote add {word} https://example.com/{word}.git",
    "git status -sb",
]


def _operation(chance, choices):
    command = chance.choice(choices).format(
        file=f"'{chance.choice(_FILES)}'",
        other=f"'{chance.choice(_FILES)}'",
        folder=chance.choice(_FOLDERS),
        other_folder=chance.choice(_FOLDERS),
        branch=chance.choice(["main", "next", "side"]),
        mode=chance.choice(["644", "755"]),  # whether git resets other bits depends on the clock
        number=chance.randrange(9),
        word=f"w{chance.randrange(10_000)}",
    )
    return f"{{ {command}; }} || echo failed $?"


def _step(chance):
    is_the_persons = chance.random() < 0.2
    kinds = chance.choices([_FILE_OPERATIONS, _GIT_OPERATIONS], k=OPERATIONS_A_STEP)
    return "host: " * is_the_persons + "\n".join(_operation(chance, kind) for kind in kinds)


@pytest.mark.parametrize("seed", [0, *(pytest.param(n, marks=slow_to_repeat) for n in SEEDS[1:])])
def test_random_work(open_box, project, seed):
    chance = random.Random(seed)
    assert_same_inside(open_box, project, [_step(chance) for _ in range(STEPS)])
