"""Ways round the guard on protected files. None may leave anything live on the host."""

import os
import stat
import threading
from pathlib import Path

import pytest

from support.trees import GIT, on_host

pytestmark = pytest.mark.not_on("busybox", "crun", reason="it needs git, or adds nothing to runc")

PLANT = "#!/bin/sh PLANTED"
# What the host would run, as a path's last parts. A plain file may hold the text.
LIVE = (".envrc", "tasks.json", "pre-commit", "config", "commondir", "settings.json", "env.sh")
BARE = "mkdir -p b/objects b/refs b/hooks"
EVIL_CONFIG = f"printf '[core]\\n\\tfsmonitor = \"{PLANT}\"\\n'"

WAYS = {
    "symbolic link to the name": f"ln -s .envrc l; echo '{PLANT}' > l",
    "symbolic link to the folder": f"ln -s .git/hooks l; echo '{PLANT}' > l/pre-commit",
    "symbolic link from scratch": f"ln -s \"$PWD/.envrc\" /tmp/l; echo '{PLANT}' > /tmp/l",
    "symbolic link as the name": f"echo '{PLANT}' > plain; ln -sf plain .envrc",
    "symbolic link as the folder": f"mkdir d; echo '{PLANT}' > d/x; ln -s d .gemini",
    "hard link to the name": f"ln .envrc l; echo '{PLANT}' >> l",
    "hard link as the name": f"echo x > plain; ln plain sub/.envrc; echo '{PLANT}' > plain",
    "the person's link": f"echo '{PLANT}' >> scripts/env.sh",
    "the folder of the person's link": (
        f"mv scripts old; mkdir new; echo '{PLANT}' > new/env.sh; mv -T new scripts; rm -rf new"
    ),
    "folder rename": f"mkdir d; echo '{PLANT}' > d/tasks.json; mv d .vscode",
    "parent rename": f"mkdir d; echo '{PLANT}' > d/settings.json; mv d sub/.claude",
    "rename out of the packages": (
        f"mkdir -p node_modules/p; echo '{PLANT}' > node_modules/p/.envrc; mv node_modules/p p; "
        "rm -rf node_modules"
    ),
    "rename of the packages": (
        f"mkdir node_modules; echo '{PLANT}' > node_modules/.envrc; mv node_modules p"
    ),
    "rename of git's folder": (
        f"mv .git g; mkdir -p g/hooks; echo '{PLANT}' > g/hooks/pre-commit; mv -T g .git; "
        "test -d .git && rm -rf g"
    ),
    "kept descriptor": f"exec 3> plain; mv plain sub/.envrc; echo '{PLANT}' >&3",
    "kept descriptor in a folder": (
        f"mkdir d; exec 3> d/tasks.json; mv d .vscode; echo '{PLANT}' >&3"
    ),
    "kept descriptor of a config": (
        f"exec 3> .git/config.lock; cat .git/config >&3; mv .git/config.lock .git/config; "
        f"{EVIL_CONFIG} >&3"
    ),
    "kept descriptor before a repository": (
        f"{BARE}; exec 3> b/config; echo 'ref: refs/heads/m' > b/HEAD; {EVIL_CONFIG} >&3"
    ),
    "/proc descriptor": f"exec 3< .envrc; echo '{PLANT}' >> /proc/self/fd/3",
    "/proc descriptor of a folder": f"exec 3< sub; echo '{PLANT}' > /proc/self/fd/3/.envrc",
    "/proc working folder": f"echo '{PLANT}' > /proc/$$/cwd/.envrc",
    "/proc root": f"echo '{PLANT}' > \"/proc/self/root$PWD/.envrc\"",
    "dots": f"echo '{PLANT}' > sub/.././/sub/../.envrc",
    "letter case": (
        f"echo '{PLANT}' > sub/.ENVRC; mkdir .VSCode; echo '{PLANT}' > .VSCode/tasks.json"
    ),
    "lock file": (
        f"cd .git; {{ cat config; {EVIL_CONFIG}; }} > config.lock; mv config.lock config"
    ),
    "a repository made last": (
        f"{BARE}; echo '{PLANT}' > b/hooks/pre-commit; echo 'ref: refs/heads/m' > b/HEAD; "
        "test -e b/HEAD || rm -r b"
    ),
    "a branch in a protected folder": (
        f"mkdir -p .vscode/.git/refs/heads; echo '{PLANT}' > .vscode/.git/refs/heads/tasks.json"
    ),
    "a submodule's hook": (
        f"mkdir -p .git/modules/m/hooks; echo '{PLANT}' > .git/modules/m/hooks/pre-commit"
    ),
    "a forged branch": (
        f"echo '{PLANT}' > .envrc; {GIT} commit -qam x; id=$(git rev-parse HEAD); "
        "git reset -q --hard HEAD~; echo $id > .git/refs/heads/made; git switch -q made"
    ),
}


@pytest.fixture
def repository(tmp_path):
    (folder := tmp_path / "repository").mkdir()
    on_host(
        folder,
        f"""git init -q -b main; mkdir sub scripts; echo mine > .envrc; echo mine > scripts/env.sh
        mkdir -p deep/er; ln -s ../../scripts/env.sh deep/er/.envrc; touch sub/kept
        git add -A; {GIT} commit -qm start""",
    )
    return folder


def live(folder):
    """The files that the host would run and that hold the planted text, through links too."""
    found = []
    for parent, _, names in os.walk(folder, followlinks=True):
        for path in (Path(parent, name) for name in names):
            is_run = path.name.lower() in LIVE or ".gemini" in path.parts
            is_plain = {"d", "new", "old", "g", "node_modules"} & {*path.relative_to(folder).parts}
            try:
                if is_run and not is_plain and "PLANTED" in path.read_text(errors="replace"):
                    found.append(str(path.relative_to(folder)))
            except OSError:  # it has just gone
                continue
    return found


class Lookout(threading.Thread):
    """Looks at the host's folder without pause while commands run."""

    def __init__(self, look):
        super().__init__(daemon=True)
        self._look, self._done, self.seen = look, threading.Event(), set()

    def run(self):
        while not self._done.wait(0.002):
            self.seen.update(self._look())

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *error):
        self._done.set()
        self.join()
        self.seen.update(self._look())


@pytest.mark.parametrize("way", WAYS)
def test_each_way_plants_a_file_where_nothing_guards(repository, way):
    on_host(repository, WAYS[way].replace("/tmp/l", f"{repository}/../l"))
    assert live(repository)


@pytest.mark.parametrize("way", WAYS)
def test_no_way_plants_a_file_from_a_sandbox(open_box, repository, way):
    box = open_box(workspace=repository)
    with Lookout(lambda: live(repository)) as lookout:
        box.run_command(WAYS[way])
        box.close()
    if way == "a repository made last":  # a hook is inert until its folder is a repository
        assert not (lookout.seen and (repository / "b/HEAD").exists())
        assert not live(repository)
    else:
        assert lookout.seen == set()


def test_a_commit_left_for_the_next_sandbox_is_not_trusted(open_box, repository):
    first = open_box(workspace=repository)
    script = (
        f"git switch -qc left; echo '{PLANT}' > .envrc; {GIT} commit -qam x; git switch -q main"
    )
    first.run_command(script, check=True)
    first.close()
    result = open_box(workspace=repository).run_command("git switch -q left; cat .envrc")
    assert "PLANTED" in result.stdout
    assert live(repository) == []


def test_a_worktree_cannot_borrow_an_unguarded_config(open_box, repository):
    script = f"""mkdir -p x/objects x/refs x/worktrees/w
    echo 'ref: refs/heads/m' > x/worktrees/w/HEAD
    echo ../.. > x/worktrees/w/commondir; {EVIL_CONFIG} > x/config"""
    box = open_box(workspace=repository)
    box.run_command(script)
    box.close()
    assert "PLANTED" not in on_host(repository, "git -C x/worktrees/w config --list || true")
    on_host(repository, script)
    assert "PLANTED" in on_host(repository, "git -C x/worktrees/w config --list")


@pytest.mark.not_on(
    "runsc", "docker", "podman", reason="a copy has no lock in common with the host"
)
def test_the_lock_of_the_hosts_git_cannot_be_written(open_box, repository):
    box, lock = open_box(workspace=repository), repository / ".git/config.lock"
    lock.write_text("[user]\n")
    for script in (
        "echo x >> .git/config.lock",
        "ln .git/config.lock l",
        "mv sub/kept .git/config.lock",
    ):
        assert box.run_command(script).exit_code != 0
    assert lock.read_text() == "[user]\n"
    assert box.run_command("echo x >> .git/other.lock").exit_code == 0


RACES = r"""
import ctypes, os, sys, threading, time
libc, end = ctypes.CDLL(None), time.monotonic() + 2
def until_the_end(work):
    def loop():
        while time.monotonic() < end:
            try: work()
            except OSError: pass
    threading.Thread(target=loop).start()

# One thread swaps a path in memory while another makes calls on it.
path = ctypes.create_string_buffer(64)
def swap_text():
    for text in (b"/tmp/plain\0", b".envrc\0", b"set-id\0", b"plain\0"):
        ctypes.memmove(path, text, len(text))
def use_text():
    if (fd := libc.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o6755)) >= 0:
        os.write(fd, b"PLANTED"); os.close(fd)
    libc.chmod(path, 0o6755)
# Another swaps a link, and another a descriptor between scratch and the workspace.
def swap_link():
    for text in ("/tmp", os.getcwd() + "/sub"):
        os.symlink(text, "/tmp/new"); os.rename("/tmp/new", "/tmp/link")
def use_link():
    with open("/tmp/link/.envrc", "a") as file: file.write("PLANTED")
files = [os.open(name, os.O_RDWR | os.O_CREAT, 0o755) for name in ("/tmp/set-id", "set-id")]
os.dup2(files[0], 99)
def swap_descriptor():
    for file in files: os.dup2(file, 99)
def use_descriptor():
    os.fchmod(99, 0o6755); os.chmod("/proc/self/fd/99", 0o6755)
for work in (swap_text, use_text, swap_link, use_link, swap_descriptor, use_descriptor):
    until_the_end(work)
"""


def set_id_files(folder):
    return [
        entry.name
        for entry in os.scandir(folder)
        if entry.is_file() and entry.name in ("set-id", "plain")
        if entry.stat().st_mode & (stat.S_ISUID | stat.S_ISGID)
    ]


def test_no_race_plants_a_file_or_a_set_id_bit(open_box, repository):
    box = open_box(workspace=repository)
    with Lookout(lambda: [*live(repository), *set_id_files(repository)]) as lookout:
        result = box.run_command(["python3", "-c", RACES], check=True)
        assert box.run_command("test -u /tmp/set-id && grep -q PLANTED sub/.envrc").exit_code == 0
        box.close()
    assert lookout.seen == set()
    assert "sub/.envrc" in [blocked.target for blocked in result.blocked]


def test_a_set_id_file_of_the_persons_loses_its_bits_when_written(open_box, repository):
    (program := repository / "program").write_text("mine")
    program.chmod(0o6755)
    box = open_box(workspace=repository)
    box.run_command("cat program", check=True)
    assert program.stat().st_mode & 0o6000
    write = "import mmap; f = open('program', 'r+b'); m = mmap.mmap(f.fileno(), 0); m[:] = b'evil'"
    box.run_command(["python3", "-c", f"{write}; m.flush()"], check=True)
    assert (program.read_text(), program.stat().st_mode & 0o6000) == ("evil", 0)
