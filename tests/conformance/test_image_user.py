"""Under `container`, an image's own user runs commands and owns the workspace."""

import os

import pytest

from support.accounts import accounts_image, accounts_layer
from support.targets import LOCAL_RUNTIMES

pytestmark = pytest.mark.not_on(
    *("builtin-busybox", "crun", "kubernetes"),
    reason='the image is our own, runc stands for crun, and a pod refuses user = "image"',
)


@pytest.fixture(scope="module")
def image(target_settings, tmp_path_factory, request):
    runtime = target_settings["runtime"]
    if runtime in (*LOCAL_RUNTIMES, "landlock"):
        return accounts_image(tmp_path_factory.mktemp("image"), "ann")
    api = request.getfixturevalue(f"{runtime}_engine").api
    api.import_image_from_data(accounts_layer(), "localhost/ann:1", changes=["USER ann"])
    return "localhost/ann:1"


def sh(box, script, **how):
    return box.run_command(script, check=True, **how).stdout


def open_as_ann(open_box, image, workspace, mode):
    policy = {"extends": "container", "filesystem": {"workspace": mode}}
    box = open_box(policy, image=image, workspace=workspace)
    if "subordinate" in box.enforcement["user.switching"].reason:
        pytest.skip("needs root, or subordinate ids")
    return box


def test_it_runs_commands_and_file_calls_and_writes_the_workspace(open_box, image, tmp_path):
    (tmp_path / "given").write_text("old\n")
    box = open_as_ann(open_box, image, tmp_path, "read-write")
    assert sh(box, "id -un; id -G; cat ~/own /secret/shared") == "ann\n1300 50\nann's\nstaff's\n"
    with pytest.raises(PermissionError):
        box.files.read_text("/secret/flag")
    assert box.files.read_text("/secret/flag", user="root") == "root's\n"
    sh(box, "echo new >>given; echo ann >anns")
    sh(box, "umask 077; mkdir roots; echo root >roots/file", user="root")
    made = [tmp_path / name for name in ("given", "anns", "roots/file")]
    assert [path.read_text() for path in made] == ["old\nnew\n", "ann\n", "root\n"]
    assert {path.stat().st_uid for path in made} == {os.geteuid()}


def test_a_fork_keeps_every_users_files(open_box, image, tmp_path):
    box = open_as_ann(open_box, image, tmp_path, "overlay")
    sh(box, "echo ann >anns")
    sh(box, "echo bob:x:1201:1201::/tmp:/bin/sh >>/etc/passwd", user="root")
    sh(box, "umask 077; echo root >roots", user="root")
    sh(box, "umask 077; echo bob >~/bobs", user="bob")
    with box.fork() as fork:
        assert sh(fork, "cat ~/bobs", user="bob") == "bob\n"
        assert sh(fork, "echo x >>anns && id -un") == "ann\n"
        assert not fork.run_command("cat roots || cat /tmp/bobs").ok
        fork.changes().apply()
    assert (tmp_path / "roots").read_text() == "root\n"
