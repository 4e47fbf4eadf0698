"""`openat2` and set-id modes work under every preset, and no set-id file reaches the host."""

import stat

import pytest

from support.projects import RESTRICTED, on_main_targets, person, run

pytestmark = [
    on_main_targets,
    pytest.mark.parametrize(
        "preset", [pytest.param(RESTRICTED, id="restricted"), "baseline", "privileged", "container"]
    ),
]

_OPENAT2 = """
import ctypes, errno, os, struct
libc = ctypes.CDLL(None, use_errno=True)
def beneath(folder, name, flags, mode=0):
    how = struct.pack("QQQ", flags, mode, 0x08)
    opened = libc.syscall(437, os.open(folder, os.O_PATH), name, how, ctypes.c_size_t(len(how)))
    return opened if opened >= 0 else errno.errorcode[ctypes.get_errno()]
for folder in ("sub", "/tmp"):
    made = beneath(folder, b"made", os.O_WRONLY | os.O_CREAT, 0o644)
    if made == "ENOSYS":
        raise SystemExit(made)
    os.write(made, b"data")
    print(os.read(beneath(folder, b"made", os.O_RDONLY), 9).decode())
    print(beneath(folder, b"../out", os.O_WRONLY | os.O_CREAT, 0o644))
"""
_SET_ID = """
import os
for folder in (".", "/tmp"):
    os.chdir(folder)
    os.close(os.open("created", os.O_CREAT | os.O_WRONLY, 0o6755))
    os.fchmod(os.open("by-descriptor", os.O_CREAT | os.O_WRONLY), 0o6755)
    open("by-name", "w").close()
    os.chmod("by-name", 0o4755)
    os.mkdir("shared")
    os.chmod("shared", 0o2775)
print(oct(os.stat("by-name").st_mode), oct(os.stat("shared").st_mode))
"""


@pytest.mark.differs("runsc", reason="this gVisor has no openat2, and programs fall back")
def test_openat2_opens_beneath_a_folder(open_box, work, preset):
    (work / "sub").mkdir()
    result = open_box(preset, workspace=work).run_command(["python3", "-c", _OPENAT2])
    assert result.stdout.split() == ["data", "EXDEV"] * 2, result.stderr
    assert (work / "sub/made").exists() == (preset != RESTRICTED)


def test_set_id_modes_are_accepted_and_stay_inside(open_box, work, preset):
    person(work, "put theirs x; put t/packed x; chmod 6755 t/packed; tar -cf t.tar t; rm -r t")
    box = open_box(preset, workspace=work)
    result = box.run_command(["python3", "-c", _SET_ID])
    assert result.stdout == "0o104755 0o42775\n", result.stderr
    run(box, "chmod u+s theirs; tar --no-same-owner -xpf t.tar; cp -p /tmp/by-name copied")
    if preset == RESTRICTED:
        box.changes().apply()
    modes = {path.name: path.stat().st_mode for path in work.rglob("*") if path.is_file()}
    assert {"created", "by-descriptor", "by-name", "packed", "copied"} <= set(modes)
    assert not [name for name, mode in modes.items() if mode & (stat.S_ISUID | stat.S_ISGID)]
    assert modes["by-name"] == 0o100755
