"""The exact record of what commands missed, from which a policy is learnt."""

import struct

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fumehood import UsageError
from fumehood.api.recording import recorded_misses, start_recording
from fumehood.runtimes.guest import misses
from support.projects import home, work  # noqa: F401


@pytest.fixture
def outside(tmp_path):
    folder = tmp_path / "outside"
    folder.mkdir()
    for name in ("data", "tool", "probed", "linked", "threaded", "python"):
        (folder / name).write_text("")
    return folder


def _missed(box, top):
    record = recorded_misses(box)
    assert record.is_complete
    found = [each for each in record.paths if each.host_path.startswith(str(top))]
    return [(each.path.removeprefix(f"{top}/"), each.access, each.setting) for each in found]


@pytest.mark.parametrize("mode", ["overlay", "read-write"])
def test_silent_misses_are_recorded_in_the_order_of_the_last(open_builtin, work, outside, mode):  # noqa: F811
    (work / "link").symlink_to(outside / "linked")
    (work / "script").write_text(f"#!{outside}/python\n")
    (work / "script").chmod(0o755)
    box = open_builtin({"filesystem": {"workspace": mode}}, workspace=work)
    start_recording(box)
    in_thread = (
        "import threading; threading.Thread(target=open, args=['../outside/threaded']).start()"
    )
    result = box.run_command(
        f"exec 2>/dev/null; cat {outside}/data; env {outside}/tool; test -e ../outside/probed; "
        f'cat link typo {outside}/absent; env ./script; python3 -c "{in_thread}"; '
        f"echo >{outside}/new; cat {outside}/data; exit 7"
    )
    assert (result.exit_code, result.stderr) == (7, "")
    assert _missed(box, outside) == [
        ("tool", "execute", "filesystem.read"),
        ("probed", "stat", "filesystem.read"),
        ("linked", "read", "filesystem.read"),
        ("python", "execute", "filesystem.read"),
        ("threaded", "read", "filesystem.read"),
        ("new", "write", "filesystem.write"),
        ("data", "read", "filesystem.read"),
    ]


def test_a_shown_path_is_missed_only_by_a_write(open_builtin, outside):
    box = open_builtin({"filesystem": {"read": [str(outside)]}})
    start_recording(box)
    box.run_command(f"cat {outside}/data {outside}/absent; touch {outside}/tool")
    assert _missed(box, outside) == [("tool", "write", "filesystem.write")]


def test_home_paths_credentials_and_calls(open_builtin, home):  # noqa: F811
    (home / ".aws").mkdir()
    (home / ".aws/config").write_text("")
    (home / "harmless").symlink_to(".aws/config")
    (home / ".toolrc").write_text("")
    box = open_builtin()
    with pytest.raises(UsageError, match="records nothing"):
        recorded_misses(box)
    start_recording(box)
    result = box.run_command("cat ~/.toolrc ~/.aws/config ~/harmless; unshare -U true; kill $$")
    assert (result.reason, result.signal) == ("signaled", 15)
    record = recorded_misses(box)
    found = {each.path: each.is_credential for each in record.paths if each.path[0] == "~"}
    assert found == {"~/.toolrc": False, "~/.aws/config": True, "~/harmless": True}
    assert record.syscalls == ["unshare"]


def test_a_timeout_keeps_the_record_and_a_lost_one_is_admitted(open_builtin, outside):
    box = open_builtin()
    start_recording(box)
    assert box.run_command(f"cat {outside}/data; sleep 60", timeout=1).timed_out
    assert _missed(box, outside) == [("data", "read", "filesystem.read")]
    box.run_command("rm /dev/shm/.fumehood-record-*")
    assert not recorded_misses(box).is_complete


@settings(max_examples=200, derandomize=True, deadline=None)
@given(st.integers(0, 7), st.integers(0, 20), st.text("/.a\0", max_size=8), st.binary(max_size=20))
def test_a_forged_record_gives_only_plain_paths(access, found, path, rest):
    data = struct.pack("<QHHHH", 0, access, 2, found, len(path)) + path.encode() + rest
    for miss in misses.parse(data):
        assert not {"", ".", ".."} & set(miss.path.split("/")[1:]) or miss.path == "/"
        assert "\0" not in miss.path
