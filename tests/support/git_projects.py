"""A real repository on the host, and a sandbox that has it as an overlay."""

import pytest

from fumehood import ApplyError
from support.trees import on_host, tree_of

SETUP = """
export GIT_AUTHOR_NAME=T GIT_AUTHOR_EMAIL=t@example.com GIT_EDITOR=true
export GIT_COMMITTER_NAME=T GIT_COMMITTER_EMAIL=t@example.com
save() { mkdir -p "$(dirname "$1")"; echo "${2:-$1}" >>"$1"; git add "$1"; git commit -qm "$1"; }
set -e
"""
SEED = "save a; save d/b; git switch -qc keep; save k; git switch -q main"
# All that git knows, in a form that is equal on both sides.
STATE = """
git for-each-ref; git stash list --format='%H %gs'; git symbolic-ref -q HEAD || git rev-parse HEAD
git ls-files --stage; git status --porcelain
"""


class Project:
    def __init__(self, path, open_box):
        self.path, self._open_box, self.box = path, open_box, None

    def host(self, script):
        alone = "export GIT_CONFIG_GLOBAL=/dev/null GIT_CONFIG_NOSYSTEM=1"
        return on_host(self.path, f"{alone}\n{SETUP}\n{script}").strip("\n")

    def open(self, folder=".", **filesystem):
        policy = {"filesystem": {"workspace": "overlay", **filesystem}}
        self.box = self._open_box(policy, workspace=self.path / folder)

    def inside(self, script):
        if not self.box:
            self.open()
        return self.box.run_command(f"{SETUP}\n{script}", check=True).stdout.strip("\n")

    def review(self, script="true"):
        self.inside(script)
        return self.box.changes()

    def apply(self, changes, *paths, **options):
        applied = changes.apply(*paths, **options)
        self.host("git fsck --strict --no-dangling")
        self._assert_unlocked()
        return applied

    def refusal(self, changes, *paths, **options):
        """The error of an apply that must leave everything as it is."""
        before = tree_of(self.path)
        with pytest.raises(ApplyError) as caught:
            changes.apply(*paths, **options)
        assert tree_of(self.path) == before
        return caught.value

    def assert_level(self, first="true"):
        """Git says the same on both sides, and nothing is left to review."""
        host, inside = (side(f"{first}\n{STATE}") for side in (self.host, self.inside))
        assert host == inside, f"on the host:\n{host}\ninside:\n{inside}"
        changes = self.box.changes()
        assert not changes, (changes, changes.refs, changes.git_notes)

    def _assert_unlocked(self):
        assert not [*self.path.glob(".git/**/*.lock"), *self.path.glob(".git/**/.fumehood-*")]


def make_project(folder, open_box, init=""):
    (path := folder / "work").mkdir()
    project = Project(path, open_box)
    project.host(f"git init -q -b main {init}; {SEED}")
    return project


def moves(changes):
    """Each ref's name, with the subjects of the commits that it gains and loses."""
    return [
        (ref.name, [c.subject for c in ref.commits], [c.subject for c in ref.lost])
        for ref in changes.refs
    ]
