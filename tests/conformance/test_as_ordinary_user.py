"""Runs the tests of a shared workspace and of users again, with a caller who is not root."""

import os
import shlex
import stat
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from support.projects import slow_to_repeat

pytestmark = [
    pytest.mark.skipif(os.geteuid() != 0, reason="needs root, to become another user"),
    slow_to_repeat,
    pytest.mark.not_on(
        *("crun", "docker", "podman", "busybox", "remote", "kubernetes", "landlock"),
        reason="the engines serve only root, runc stands for crun, and landlock has a container",
    ),
]

USER = 65534  # newuidmap serves only a user that has a name
CHECKOUT = Path(__file__).parents[2]


def _mounts_to_reach(folders, spare):
    """Commands for a private mount namespace. This Python may lie in a folder closed to others,
    such as root's home: an empty one then takes its place, with only what is needed in it."""
    closed = {}
    for folder in sorted({Path(folder).resolve() for folder in folders}):
        for above in reversed(folder.parents):
            if not above.stat().st_mode & stat.S_IXOTH:
                closed.setdefault(above, []).append(folder)
                break
    for above, needed in closed.items():
        yield ["mount", "-t", "tmpfs", "-o", "mode=755", "none", spare]
        for folder in needed:
            yield ["mkdir", "-p", spare / folder.relative_to(above)]
            yield ["mount", "--bind", folder, spare / folder.relative_to(above)]
        yield ["mount", "--move", spare, above]


@pytest.mark.timeout(600)
@pytest.mark.parametrize(
    "name",
    [
        "git_parity",
        "git_review",
        "review",
        "beside_the_person",
        "workspace_secrets",
        "workspace_calls",
    ],
)
def test_it_holds_for_an_ordinary_user(target, name):
    run_as_user(target, [f"test_{name}.py"])


@pytest.mark.not_on("runc", "runsc", reason="the local runtimes choose their ids alike")
@pytest.mark.parametrize(
    ("ranges", "files"),
    [
        pytest.param(
            f"{USER}:3000000:65536",
            [
                *("test_users.py", "test_image_user.py"),
                "test_built_images.py::test_a_volume_has_true_owners_for_each_user",
            ],
            id="many",
        ),
        pytest.param("", ["cases_of_one_id.py"], id="one"),
    ],
)
def test_users_with_and_without_subordinate_ids(target, ranges, files):
    also = ["test_image_files.py::test_its_files_are_there_and_roots_secret_is_shut"]
    run_as_user(target, [*files, *also], ranges)


def run_as_user(target, files, ranges=None):
    with tempfile.TemporaryDirectory() as folder:
        os.chown(folder, USER, USER)
        (spare := Path(folder, "spare")).mkdir()
        become = ["setpriv", "--reuid", USER, "--regid", USER, "--clear-groups"]
        tests = [sys.executable, "-B", "-m", "pytest", "-q", "--tb=short", "-p", "no:cacheprovider"]
        tests += [f"--basetemp={folder}/t", *map(Path(__file__).with_name, files)]
        (table := Path(folder, "ids")).write_text(f"{ranges}\n")
        tables = [] if ranges is None else ["/etc/subuid", "/etc/subgid"]
        commands = [
            *_mounts_to_reach([sys.base_prefix, sys.prefix, CHECKOUT], spare),
            *(["mount", "--bind", table, path] for path in tables),
            ["exec", *become, *tests],
        ]
        script = "\n".join(shlex.join(map(str, command)) for command in commands)
        done = subprocess.run(
            ["unshare", "--mount", "sh", "-ec", f"umask 022\n{script}"],
            env={
                "PATH": "/usr/local/bin:/usr/bin:/bin:/usr/sbin:/sbin",
                "HOME": folder,
                "FUMEHOOD_TEST_TARGETS": target,
                "FUMEHOOD_TEST_IMAGES": f"{folder}/images",
                "FUMEHOOD_TEST_NO_SKIPS": "1",
            },
            cwd=folder,
            capture_output=True,
            text=True,
        )
    assert done.returncode == 0, done.stdout + done.stderr
