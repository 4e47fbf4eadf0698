"""A folder of an overlay's lower layer is renamed like any other."""

import os

import pytest

from support.projects import RESTRICTED, on_main_targets, person, run
from support.targets import only_watches_scratch

pytestmark = [on_main_targets, pytest.mark.not_on("docker", reason="the engine mounts the root")]
on_linux_kernel = pytest.mark.not_on("runsc", reason="gVisor has no seccomp listener")

_PRELUDE = """
import ctypes, errno, os, stat
libc = ctypes.CDLL(None, use_errno=True)
def rename(old, new, flags=0, folder=-100):
    failed = libc.renameat2(folder, old.encode(), folder, new.encode(), flags)
    return errno.errorcode[ctypes.get_errno()] if failed else "ok"
def facts(top):
    found, first_names = [], {}
    for folder, folders, files in sorted(os.walk(top)):
        for path in sorted(os.path.join(folder, name) for name in [".", *files]):
            s, name = os.lstat(path), os.path.relpath(path, top)
            is_file = stat.S_ISREG(s.st_mode)
            found.append((
                name, s.st_mode, s.st_uid, s.st_gid, s.st_mtime_ns,
                is_file and (open(path).read(), s.st_nlink),
                is_file and first_names.setdefault((s.st_dev, s.st_ino), name),
                [(k, os.getxattr(path, k)) for k in os.listxattr(path, follow_symlinks=False)],
            ))
    return found
"""


@pytest.fixture(params=["guest", "broker"])
def open_overlay(request, open_box, work, tmp_path):
    """A writable host folder brings the broker, which then gets the renames."""
    (tmp_path / "shared").mkdir()
    write = [str(tmp_path / "shared")] if request.param == "broker" else []

    def open_one(**policy):
        return open_box(RESTRICTED | {"filesystem": {"write": write}} | policy, workspace=work)

    return open_one


def python(box, code):
    result = box.run_command(["python3", "-c", _PRELUDE + code])
    assert result.exit_code == 0, result.stderr
    return result.stdout.split()


@pytest.mark.differs("runsc", reason="gVisor has no seccomp listener")
def test_a_renamed_folder_is_what_it_was(open_overlay, work):
    person(
        work,
        "put a/f 1; put a/gone 2; put a/b/c/g 3; put a/locked/in/h 4; mkdir a/empty;"
        "ln -s f a/link; ln a/f a/b/same;"
        "chmod 750 a/b; chmod 555 a/locked/in a/locked; touch -d 2001-01-01 a/b",
    )
    for name in ("a", "a/b", "a/f"):
        os.setxattr(work / name, "user.note", name.encode())
    code = """
os.remove("a/gone"); os.mkdir("a/new"); os.mkfifo("a/new/pipe")
before = facts("a")
os.umask(0o777)
os.rename("a", "z")
assert facts("z") == before, (facts("z"), before)
print(len(before), *os.listdir("."))
"""
    assert python(open_overlay(), code) == ["13", "z"]
    person(work, "test -f a/gone; chmod -R u+w a")


@on_linux_kernel
def test_flags_and_errors_are_the_kernels(open_overlay, work):
    names = "plain full taken left right slash/deep at/x away loop"
    person(work, f"for name in {names}; do put $name/f $name; done; put file x; mkdir empty")
    code = """
print(rename("plain", "taken", 1), rename("plain", "full"), rename("plain", "file"))
print(rename("missing", "x"), rename("away", "/dev/shm/away"), rename("loop", "loop/in"))
print(rename("plain", "empty"), rename("left", "right", 2), rename("file", "taken", 2))
print(rename(os.path.abspath("slash/deep") + "//", "deep/", 1))
print(rename("x", "y", folder=os.open("at", os.O_PATH)))
print(*(open(f"{name}/f").read() for name in "empty left right file deep at/y away".split()))
assert not [name for name in os.listdir(".") if name.startswith(".")]
"""
    assert python(open_overlay(), code) == [
        *("EEXIST", "ENOTEMPTY", "ENOTDIR", "ENOENT", "EXDEV", "EINVAL", *["ok"] * 5),
        *("plain", "right", "left", "taken", "slash/deep", "at/x", "away"),
    ]


@on_linux_kernel
def test_many_at_once_and_git_mv(open_overlay, work):
    person(work, "for n in $(seq 12); do put d$n/e/f $n; done; put src/a 1; git init -q; git add .")
    box = open_overlay()
    code = """
from concurrent.futures import ThreadPoolExecutor
print(*set(ThreadPoolExecutor(12).map(lambda n: rename(f"d{n}", f"m{n}"), range(1, 13))))
print(sum(int(open(f"m{n}/e/f").read()) for n in range(1, 13)))
"""
    assert python(box, code) == ["ok", "78"]
    run(box, "git mv src lib && test -f lib/a && test ! -e src")


@on_linux_kernel
@only_watches_scratch
def test_a_full_disk_loses_nothing(open_overlay, work):
    person(work, "put a/b/small 1; for n in 1 2 3; do yes | head -c 3000000 >a/big$n; done")
    code = """
before = facts("a")
print(rename("a", "z"), facts("a") == before, *os.listdir("."))
"""
    assert python(open_overlay(limits={"scratch": "8MiB"}), code) == ["ENOSPC", "True", "a"]


@on_linux_kernel
@pytest.mark.differs("landlock", reason="paths: a folder above a shown one gives EBUSY too")
def test_a_mount_point_stays_where_it_is(open_box, work, tmp_path):
    person(work, "put a/f 1; mkdir a/mounted ../shared")
    folders = {"read": [str(work / "a/mounted")], "write": [str(tmp_path / "shared")]}
    box = open_box(RESTRICTED | {"filesystem": folders}, workspace=work)
    code = """
print(rename("a", "z"), rename("a/mounted", "z"), os.access("a/mounted", os.W_OK))
print(*sorted(os.listdir("a")))
"""
    assert python(box, code) == ["EXDEV", "EBUSY", "False", "f", "mounted"]


@on_linux_kernel
@pytest.mark.skipif(os.geteuid() != 0, reason="several users need subordinate ids otherwise")
@pytest.mark.parametrize("is_brokered", [False, True], ids=["guest", "broker"])
def test_after_a_fork_each_user_has_only_their_own_rights(open_box, tmp_path, is_brokered):
    box = open_box(
        {"extends": "privileged", "filesystem": {"write": [str(tmp_path)] * is_brokered}}
    )
    run(
        box,
        "cd /tmp; for top in mine mixed roots; do put $top/in/f 1; done;"
        "chown -R 1234:1234 mine mixed; chown 0:0 mixed/in; chmod 4755 mine/in/f",
    )
    code = """
os.chdir("/tmp")
for top in os.sys.argv[1:]:
    before, said = facts(top), rename(top, top + "2")
    print(said, facts(top + "2" * (said == "ok")) == before)
"""
    with box.fork() as fork:
        command = ["python3", "-c", _PRELUDE + code, "mine", "mixed", "roots"]
        result = fork.run_command(command, user="1234:1234")
        assert result.stdout.split() == ["ok", "True", "EXDEV", "True", "EPERM", "True"], result
        assert fork.run_command([*command[:3], "mixed"]).stdout.split() == ["ok", "True"]
