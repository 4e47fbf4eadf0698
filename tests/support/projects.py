"""A person's home and repository, and the same work done there inside and outside a sandbox."""

import contextlib
import os
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest

from fumehood import SandboxContext
from support import eventually
from support.trees import on_host, tree_of

# Builtin and runc stand for the broker, and gVisor and Docker for the mirror.
on_main_targets = pytest.mark.not_on(
    *("crun", "podman", "busybox", "remote", "kubernetes"),
    reason="needs git, and is too slow to repeat for each runtime that shares a mechanism",
)
# Builtin tests the same broker as runc, and Docker the same mirror as gVisor, which is slower.
IS_THOROUGH = bool(os.environ.get("FUMEHOOD_TEST_THOROUGH"))
slow_to_repeat = pytest.mark.not_on(
    *([] if IS_THOROUGH else ["runc", "runsc"]), reason="runs there with FUMEHOOD_TEST_THOROUGH=1"
)

# An ordinary user may have no cgroup, and `restricted` would then refuse to start.
RESTRICTED = {
    "extends": "restricted",
    "enforcement": {"optional": ["limits.cpus", "limits.memory"]},
}

# With fixed dates, equal work gives equal commit ids.
ENV = {"GIT_AUTHOR_DATE": "1700000000 +0000", "GIT_COMMITTER_DATE": "1700000000 +0000"}
_PRELUDE = 'export LC_ALL=C TERM=dumb; put() { mkdir -p "$(dirname "$1")" && echo "$2" >"$1"; }; '

_GLOBAL_CONFIG = """\
[user]
name = Person
email = person@example.com
[init]
defaultBranch = main
[protocol "file"]
allow = always
[gc]
autoDetach = false
"""

# `next` differs from `main` in protected files in every way, and `side` only in a plain one.
_PROJECT = """
git init -q
echo .remotes >>.git/info/exclude
put README hello; put docs/rules.md rules; put src/app.py app; put .gitignore '*.log'
put .github/workflows/ci.yml 'ci 1'; put .claude/skills/s.md 'skill 1'
put .claude/settings.json '{}'; put .vscode/settings.json '{"a": 1}'; put .husky/run husky
git add -A; git commit -qm first
git switch -qc side; put src/side.py side; git add -A; git commit -qm side
git switch -qc next main
put .github/workflows/ci.yml 'ci 2'; put .claude/skills/s.md 'skill 2'; put src/next.py next
put .devcontainer/devcontainer.json '{}'; put pkg/a/b/.envrc 'use next'
git rm -qr .vscode; chmod +x .husky/run; mkdir .cursor; ln -s ../docs/rules.md .cursor/rules
git add -A; git commit -qm next
git switch -q main
git clone -q --bare . .remotes/origin.git
git remote add origin "$PWD/.remotes/origin.git"; git fetch -q; git branch -qu origin/main
"""

_GIT_VIEW = """
git status --porcelain --branch; git config --list --local; git for-each-ref; git stash list
git worktree list --porcelain; git ls-files --stage -t
"""


@pytest.fixture
def home(tmp_path, monkeypatch):
    """The person's home, whose git settings are the only ones."""
    folder = tmp_path / "home"
    folder.mkdir()
    (folder / ".gitconfig").write_text(_GLOBAL_CONFIG)
    for name in [name for name in os.environ if name.startswith("GIT_")]:
        monkeypatch.delenv(name)
    places = {"HOME": str(folder), "XDG_CONFIG_HOME": f"{folder}/.config"}
    for name, value in {**ENV, **places, "GIT_CONFIG_NOSYSTEM": "1"}.items():
        monkeypatch.setenv(name, value)
    return folder


@pytest.fixture
def work(tmp_path, home):
    """An empty workspace."""
    (tmp_path / "work").mkdir()
    return tmp_path / "work"


@pytest.fixture
def project(work):
    """The workspace, as a repository with the branches main, next and side, and an origin."""
    person(work, _PROJECT)
    return work


def person(folder, script):
    """What the person does on the host. It must succeed."""
    return on_host(folder, _PRELUDE + script)


def attempt(place, script):
    """As `person`, in a sandbox or one of its shells. It stops at the first failure."""
    if isinstance(place, SandboxContext):
        return place.run_command(["bash", "-ec", _PRELUDE + script], env=ENV)
    return place.run(shlex.join(["bash", "-ec", _PRELUDE + script]))


def run(place, script):
    result = attempt(place, script)
    assert result.ok, result.stdout + result.stderr
    return result


@pytest.fixture(params=["shell", pytest.param("writer", marks=slow_to_repeat)])
def open_busy(request, open_box):
    """Opens a sandbox that is in use: a shell is open, or a command writes without pause.

    Gives the sandbox, and where to run commands.
    """

    def open_one(workspace, policy="baseline"):
        box = open_box(policy, workspace=workspace)
        if request.param == "shell":
            return box, box.open_shell()
        box.spawn("while :; do echo x >new.log; mv new.log busy.log; done")
        eventually((workspace / "busy.log").exists)
        return box, box

    return open_one


def named(result, kind="protected"):
    """The paths that a result names. Commits are left to `named_commits`."""
    targets = (blocked.target for blocked in result.blocked if blocked.kind == kind)
    return sorted(target.split()[0] for target in targets if not target.startswith("commit "))


def named_commits(result):
    return [blocked.target for blocked in result.blocked if blocked.target.startswith("commit ")]


def held_names(box):
    held = box.held()
    return sorted([*held.added, *held.modified, *held.deleted])


def live(path):
    """What the host would run at a path. An empty placeholder is as good as no file."""
    with contextlib.suppress(FileNotFoundError):
        return Path(path).read_text()
    return ""


def working_tree(folder):
    """Every file, link and folder but git's data, whose packs and indexes vary from run to run."""
    return {
        name: state
        for name, state in tree_of(folder).items()
        if ".git/" not in name or "/hooks/" in name
    }


def assert_same_inside(open_box, folder, steps, policy="baseline"):
    """Do the steps on the host, put the folder back as it was, and do them in a sandbox.

    After each step the output, the exit code, the host's tree and what the host's git reports must
    be equal, with nothing blocked. A step that starts with "host:" is the person's both times.
    Gives the exit codes, so that a caller can rule out two equal failures.
    """
    saved = folder.with_name("saved")
    shutil.copytree(folder, saved, symlinks=True)
    expected = [(_outside(folder, step), *_host_view(folder)) for step in steps]
    shutil.rmtree(folder)
    saved.rename(folder)
    subprocess.run(["git", "status"], cwd=folder, capture_output=True)  # the inodes are new
    box = open_box(policy, workspace=folder)
    for number, (step, (outcome, reported, tree)) in enumerate(zip(steps, expected, strict=True)):
        where = f"step {number}: {step}"
        if step.startswith("host:"):
            assert _outside(folder, step) == outcome, where
        else:
            result = attempt(box, f"cd '{folder}'; {step}")
            _assert_equal((result.exit_code, result.stdout, result.stderr), outcome, where)
            _assert_equal(list(result.blocked), [], where)
        now_reported, now_tree = _host_view(folder)
        _assert_equal(now_reported, reported, where)
        _assert_equal(now_tree, tree, where)
    _assert_equal(held_names(box), [], "held at the end")
    box.close()
    _assert_equal(working_tree(folder), expected[-1][2], "after the close")
    return [outcome[0] for outcome, _, _ in expected]


def _outside(folder, step):
    command = ["bash", "-ec", f"umask 022; {_PRELUDE}{step.removeprefix('host:')}"]
    done = subprocess.run(command, cwd=folder, input=b"", capture_output=True)
    return done.returncode, done.stdout.decode(), done.stderr.decode()


def _host_view(folder):
    done = subprocess.run(["sh", "-c", _GIT_VIEW], cwd=folder, capture_output=True, text=True)
    return dict.fromkeys((done.stdout + done.stderr).splitlines(), True), working_tree(folder)


def _assert_equal(inside, outside, where):
    if isinstance(inside, dict):
        keys = [key for key in {**inside, **outside} if inside.get(key) != outside.get(key)]
        inside, outside = ({k: side[k] for k in keys if k in side} for side in (inside, outside))
    assert inside == outside, f"{where}\n inside: {inside}\noutside: {outside}"
