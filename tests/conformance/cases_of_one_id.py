"""A caller with no subordinate ids. test_as_ordinary_user.py runs these, as such a caller."""

import pytest

from fumehood import PolicyError
from support.accounts import accounts_image
from support.building import base_image, build, contents  # noqa: F401
from support.programs import fumehood

PRIVATE = ("/secret/flag", "/secret/link", "/secret/closed/inner")


@pytest.fixture(scope="module")
def image(tmp_path_factory):
    return accounts_image(tmp_path_factory.mktemp("image"), "ann")


def test_root_can_install_and_the_fallback_is_reported(open_box, image):
    box = open_box("privileged", image=image)
    control = box.enforcement["user.switching"]
    assert (control.enforced, "/etc/subuid" in control.fix) == (False, True)
    script = "chown ann /secret/flag && su ann -c 'id -u; cat /secret/flag'"
    assert box.run_command(script, check=True).stdout == "0\nroot's\n"
    with pytest.raises(PolicyError, match=r"one id.*Fix: install newuidmap"):
        box.run_command("true", user="ann")


@pytest.mark.parametrize("preset", ["baseline", "container"])
def test_what_the_user_could_not_read_is_covered(open_box, image, preset):
    box = open_box(preset, image=image)
    for path in PRIVATE:
        assert "Permission denied" in box.run_command(["cat", path]).stderr
    reopened = box.run_command(f"chmod -R u+rx /secret; cat {' '.join(PRIVATE)}")
    assert "root's" not in reopened.stdout
    if preset == "container":
        assert box.run_command("cat ~/own /secret/shared").stdout == "ann's\nstaff's\n"


def test_covers_follow_a_snapshot_and_stay_out_of_it(open_box, image):
    root = open_box("privileged", image=image)
    root.run_command("chmod 644 /secret/shared; umask 077; echo new >/secret/new", check=True)
    user = open_box(snapshot=root.snapshot())
    assert user.run_command("cat /secret/shared /secret/new /secret/flag").stdout == "staff's\n"
    again = open_box("privileged", snapshot=user.snapshot())
    assert again.run_command("cat /secret/new /secret/flag").stdout == "new\nroot's\n"


def test_a_writable_root_on_another_users_folder_is_warned_of(open_box):
    with pytest.warns(UserWarning, match="root folder '/usr' is another user's.*tar -C"):
        open_box("container", image="/usr").start()


def test_a_build_has_the_owners_that_its_steps_gave(build, tmp_path):  # noqa: F811
    steps = """
        RUN echo app:x:7:8::/app:/bin/sh >> /etc/passwd && mkdir -m 700 /app /shut && cd /app && \\
            touch f back && ln -s f link && chown -R 7:8 . && chown 0:8 back && chown 7:9 link
        USER app
        RUN touch ~/mine && ! ls /shut
    """
    assert fumehood("image", "save", build(steps), "-o", tmp_path / "saved").returncode == 0
    files = contents(tmp_path / "saved")[1]
    owners = [files[path][2:4] for path in ("/app", "/app/f", "/app/back", "/app/mine", "/shut")]
    assert owners == [(7, 8), (7, 9), (0, 8), (7, 8), (0, 0)]
    assert b"user.fumehood" not in (tmp_path / "saved").read_bytes()
