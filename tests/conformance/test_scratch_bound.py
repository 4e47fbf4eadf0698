"""`limits.scratch` on disk, where it is watched, and in memory, where it is hard."""

import pytest

from fumehood.capabilities.disk import bound
from support import eventually
from support.targets import only_watches_scratch

pytestmark = pytest.mark.not_on(
    "crun", "runc", "builtin-busybox", reason="builtin has the same disk and the same guest"
)

LIMIT = {"limits": {"scratch": "8MiB"}}
IN_MEMORY = {**LIMIT, "filesystem": {"scratch": "memory"}}
# Each ends by itself in a few seconds, at under 200 MiB, if nothing stops it.
WRITER = "for n in $(seq 50); do head -c 3000000 /dev/zero || break; sleep 0.1; done >"


def write(mib, name="big"):
    return f"dd if=/dev/zero of=/tmp/{name} bs=1M count={mib} 2>/dev/null"


def settings(result):
    return [(each.kind, each.setting) for each in result.blocked]


def is_stopped(result, setting="limits.scratch"):
    return (result.reason, result.exit_code, settings(result)) == (
        "out_of_disk",
        137,
        [("disk", setting)],
    )


def test_only_the_writer_is_stopped_and_rm_makes_room(open_box):
    box = open_box(LIMIT)
    assert "watched" in box.enforcement["limits.scratch"].detail
    filled = box.run_command(write(8))
    assert (filled.ok, filled.blocked) == (True, [])
    server = box.spawn("while :; do echo line; sleep 0.01; done > /tmp/log")
    assert is_stopped(box.run_command(f"{WRITER} ~/more"))
    assert is_stopped(box.run_command(f"{WRITER} /var/tmp/more"))
    freed = box.run_command(f"rm /tmp/big ~/more /var/tmp/more && {write(4)}")
    assert (freed.ok, freed.blocked, server.info.status) == (True, [], "running")


def test_a_command_that_is_over_before_it_is_seen_is_told(open_box):
    box = open_box(LIMIT)
    assert settings(box.run_command(write(12))) == [("disk", "limits.scratch")]
    assert box.run_command("true").blocked == []
    assert open_box().run_command(write(12)).blocked == []


def test_a_deleted_file_counts_while_it_is_open(open_box):
    assert is_stopped(open_box(LIMIT).run_command(f"exec 3>/tmp/f; rm /tmp/f; {WRITER}&3"))


def test_a_shell_outlives_the_step_that_is_stopped(open_box):
    shell = open_box(LIMIT).open_shell()
    shell.run("kept=yes")
    assert is_stopped(shell.run(f"{WRITER} /tmp/f"))
    assert shell.run("rm /tmp/f; echo $kept").stdout == "yes\n"


@pytest.mark.parametrize(
    "grow", ["fallocate -l 4M /tmp/$n", "mkdir /tmp/$n; (cd /tmp/$n; seq 2000 | xargs touch)"]
)
def test_short_lived_writers_that_write_no_bytes(open_builtin, grow):
    script = f"for n in $(seq 50); do {grow}; sleep 0.1; done"
    assert is_stopped(open_builtin(LIMIT).run_command(script))


def test_a_writer_that_was_left_in_the_background(open_builtin):
    box = open_builtin(LIMIT)
    assert box.run_command(f"(sleep 0.1; {WRITER} /tmp/f; sleep 600) >/dev/null 2>&1 &").ok
    assert eventually(lambda: not box.run_command("pgrep sleep || pgrep -f 'se[q] 50'").ok)


def test_another_user_is_seen(open_builtin):
    box = open_builtin({**LIMIT, "user": "root"})
    if not box.enforcement["user.switching"].enforced:
        pytest.skip("needs a range of ids")
    assert is_stopped(box.run_command(f"exec 3>/tmp/f; rm /tmp/f; {WRITER}&3", user="4321"))


def test_the_workspace_is_no_part_of_it(open_builtin, tmp_path):
    box = open_builtin(LIMIT, workspace=tmp_path)
    box.files.write("sent", bytes(12 << 20))
    result = box.run_command("cp sent made; exec 3<made; rm made; sleep 0.2")
    assert (result.ok, result.blocked) == (True, [])


def test_under_the_floor_any_writer_is_stopped(open_builtin, monkeypatch):
    monkeypatch.setattr(bound, "FLOOR_BYTES", 1 << 60)
    monkeypatch.setattr(bound, "FLOOR_SHARE", 1)
    box = open_builtin({"limits": {"scratch": "unlimited"}})
    reader = box.spawn("sleep 600")
    assert is_stopped(box.run_command(f"{WRITER} /tmp/f"), "state_dir")
    assert (box.run_command("rm /tmp/f").ok, reader.info.status) == (True, "running")


def test_files_on_disk_are_not_memory(open_builtin):
    box = open_builtin({"limits": {"memory": "64MiB"}})
    assert box.run_command("head -c 150000000 /dev/zero > ~/big").ok
    assert box.run_command(["python3", "-c", "b'x' * (40 << 20)"]).ok


@only_watches_scratch
def test_full_memory_is_named(open_box):
    box = open_box(IN_MEMORY)
    assert settings(box.run_command(f"{write(12)}; true")) == [("disk", "limits.scratch")]
    assert settings(box.open_shell().run(write(1, "more"))) == [("disk", "limits.scratch")]
    assert box.run_command("true").blocked == []
    assert box.run_command("rm /tmp/big; false").blocked == []


def test_a_full_dev_shm_names_the_limit_that_bounds_it(open_builtin):
    result = open_builtin({"limits": {"memory": "64MiB"}}).run_command(
        "head -c 40000000 /dev/zero > /dev/shm/f"
    )
    assert settings(result) == [("disk", "limits.memory")]
