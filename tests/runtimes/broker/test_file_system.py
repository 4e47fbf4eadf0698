"""A brokered workspace is a file system like any other."""

import importlib.util
import os
import re
import signal
from collections import Counter

import psutil
import pytest

from fumehood import SandboxClosedError
from fumehood.policies.spec import ContainerSpec
from fumehood.runtimes import launcher
from fumehood.runtimes.linux.tree import Tree

SUITES = "test.test_os test.test_shutil test.test_tarfile"
READS_SET_ID = "test.test_tarfile.TestExtractionFilters.test_modes"


@pytest.fixture
def plain_and_brokered(open_builtin, tmp_path, monkeypatch):
    """Opens two sandboxes: one whose workspace is a writable bind mount, and an ordinary one."""
    plain, brokered, steps = tmp_path / "plain", tmp_path / "brokered", Tree.steps

    def writable(tree, *more):
        for step in steps(tree, *more):
            is_plain = step[:2] == ("bind", str(plain))
            yield (*step[:3], launcher.INERT, *step[4:]) if is_plain else step

    def open_both(policy="baseline"):
        plain.mkdir()
        plain.chmod(0o777)  # this mount is not ID-mapped
        brokered.mkdir()
        with monkeypatch.context() as patch:
            patch.setattr(Tree, "steps", writable)
            patch.setattr(ContainerSpec, "writable", {})
            first = open_builtin(policy, workspace=plain)
            first.start()
        boxes = first, open_builtin(policy, workspace=brokered)
        how_mounted = "grep \" $PWD \" /proc/self/mountinfo | cut -d' ' -f6 | cut -c-2"
        assert [box.run_command(how_mounted).stdout for box in boxes] == ["rw\n", "ro\n"]
        return boxes

    return open_both


def outcomes(box):
    output = box.run_command(f'TMPDIR="$PWD" python3 -m unittest -v {SUITES}').stderr
    test = r"(?ms)^\w+ \((test\.[\w.]+)\).*?\.\.\. (?:.*?\n)??(ok|FAIL|ERROR|skipped)\b"
    return dict(re.findall(test, output))


@pytest.mark.timeout(900)
def test_cpythons_own_file_tests_do_as_well_as_on_a_plain_bind_mount(plain_and_brokered):
    if not importlib.util.find_spec("test.test_os"):
        pytest.skip("this Python came without its tests")
    plain, brokered = map(outcomes, plain_and_brokered())
    print(Counter(plain.values()), Counter(brokered.values()))
    passing = {name for name in plain if plain[name] == "ok"}
    assert len(passing) > 500
    # That one reads set-id bits back from a file, and those must not reach the host.
    assert {name for name in passing if brokered.get(name) != "ok"} <= {READS_SET_ID}


CALLS = r"""
import ctypes, errno, os, socket, stat
libc = ctypes.CDLL(None, use_errno=True)
def openat2(folder, path, flags, resolve):
    how = (ctypes.c_uint64 * 3)(flags, 0o644 if flags & os.O_CREAT else 0, resolve)
    fd = libc.syscall(437, folder, path.encode(), how, ctypes.c_size_t(24))
    if fd < 0: raise OSError(ctypes.get_errno(), path)
def bound(path):
    server = socket.socket(socket.AF_UNIX); server.bind(path); server.listen()
    socket.socket(socket.AF_UNIX).connect(server.getsockname())
def nameless():
    fd = os.open("d", os.O_TMPFILE | os.O_RDWR, 0o666); os.write(fd, b"x")
    os.link(f"/proc/self/fd/{fd}", "named", src_dir_fd=folder, follow_symlinks=True)
def exchange():
    if libc.renameat2(-100, b"f", -100, b"d", 2): raise OSError(ctypes.get_errno(), "")
os.umask(0o027); os.mkdir("d"); open("f", "w").close(); os.symlink("d", "l"); os.symlink("no", "n")
os.symlink("loop", "loop"); os.mkdir("shut", 0o500)
folder, writing = os.open("d", os.O_RDONLY), os.O_WRONLY | os.O_CREAT
for call in '''
    openat2(folder, "new", writing, 8); openat2(folder, "../f", writing, 8)
    openat2(folder, "/../top", writing, 16); openat2(-100, "l/x", writing, 4)
    openat2(folder, "x", writing, 1 << 40); bound("s"); bound(os.path.abspath("d/s")); bound("s")
    nameless(); os.mkfifo("p"); os.mkdir("e/"); os.rmdir("e/"); os.rmdir("l/"); os.rmdir("d/.")
    os.unlink("f/"); os.unlink("d"); os.mkdir("no/x"); os.mkdir("f/x"); os.mkdir("n"); os.mkdir("")
    os.open("n", writing); os.open("loop", writing); os.open("d", writing); os.open("q/", writing)
    os.open("n", writing | os.O_EXCL); os.open("n", writing | os.O_NOFOLLOW); os.mkdir("x" * 256)
    os.open("shut/x", writing); os.rename("f", "d"); os.rename("d", "f"); os.rename("d", "d/x")
    os.rename("f", "g/"); os.link("d", "h"); os.link("f", "h"); os.symlink("", "k")
    os.fchmod(folder, 0o2750); os.utime(folder, (1, 2)); os.truncate("f", 5); os.truncate("d", 5)
    os.setxattr("f", "user.a", b"b"); os.removexattr("f", "user.a"); os.removexattr("f", "user.a")
    os.chown("f", 0, 0); os.chmod("f/", 0o600); os.utime("l", (1, 2), follow_symlinks=False)
    print(os.access("f", os.W_OK), os.access("shut", os.W_OK)); exchange()
'''.replace("\n", ";").split(";"):
    try: exec(call.strip()); print(call, "works")
    except OSError as error: print(call, errno.errorcode[error.errno])
for top, folders, files in sorted(os.walk(".")):
    for name in sorted(folders + files):
        print(top, name, stat.filemode(os.lstat(f"{top}/{name}").st_mode))
"""


@pytest.mark.parametrize("user", ["default", "root"])
def test_odd_calls_get_the_kernels_own_answers(plain_and_brokered, user):
    plain, brokered = (
        box.run_command(["python3", "-c", CALLS], check=True).stdout.splitlines()
        for box in plain_and_brokered({"user": user})
    )
    assert brokered == plain
    assert sum("works" in line for line in plain) > 15


def test_another_user_inside_has_only_its_own_rights(open_builtin, tmp_path):
    if os.geteuid():
        pytest.skip("needs a range of ids")
    box = open_builtin({"user": "root"}, workspace=tmp_path)
    as_other = "import os, sys; os.setgid(7); os.setuid(7); open(sys.argv[1], 'r+')"
    box.run_command("chmod 755 .; touch own open; chmod 666 open", check=True)
    assert "PermissionError" in box.run_command(["python3", "-c", as_other, "own"]).stderr
    assert box.run_command(["python3", "-c", as_other, "open"]).exit_code == 0
    assert box.run_command("echo x > own").exit_code == 0


def brokers():
    return [child for child in psutil.Process().children() if child.name().startswith("launcher")]


def test_the_broker_has_no_right_to_mount_and_writes_fail_without_it(open_builtin, tmp_path):
    others = set(brokers())
    box = open_builtin(workspace=tmp_path)
    box.run_command("touch before", check=True)
    (broker,) = set(brokers()) - others
    with open(f"/proc/{broker.pid}/status") as status:
        fields = dict(line.split(":\t") for line in status.read().splitlines() if ":\t" in line)
    assert (int(fields["CapPrm"], 16), fields["Seccomp"]) == (1 << 19, "2")  # CAP_SYS_PTRACE
    writer = box.spawn("while test -e before; do :; done; echo x > after")
    broker.send_signal(signal.SIGKILL)
    (tmp_path / "before").unlink()
    assert writer.wait().exit_code != 0
    assert os.listdir(tmp_path) == []
    with pytest.raises(SandboxClosedError, match="broker"):
        box.run_command("true")
