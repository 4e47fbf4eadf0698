import asyncio
import hashlib
import io
import os
import pickle
import random

import pytest

from fumehood import AsyncSandboxContext, FumehoodError, SandboxConfig, UsageError


def sh(box, command):
    return box.run_command(command, check=True).stdout


def test_a_written_file_is_the_users_own(open_box, tmp_path):
    box = open_box(workspace=tmp_path)
    box.files.write("new/f", "a\n")
    assert sh(box, "echo b >>new/f && find new/f -perm 644") == "new/f\n"
    assert box.files.read_text("new/f") == "a\nb\n"
    assert (tmp_path / "new/f").stat().st_uid == tmp_path.stat().st_uid


def test_overwriting_keeps_mode_and_owner(shared_box):
    sh(shared_box, "echo a long old text >s; chmod 755 s")
    shared_box.files.write("s", io.StringIO("echo é"))
    assert sh(shared_box, "find s -perm 755 -user $(id -u) -group $(id -g); ./s") == "s\né\n"


def test_a_large_file_arrives_intact(box):
    data = random.Random(1).randbytes(100 << 20)
    box.files.write("big", data)
    digest = hashlib.sha256(data).hexdigest()
    assert sh(box, "sha256sum big").split()[0] == digest
    assert hashlib.sha256(box.files.read_bytes("big")).hexdigest() == digest
    assert box.files.read_bytes("big", offset=5, limit=7) == data[5:12]
    assert box.files.read_bytes("big", offset=len(data) + 1) == b""


def test_listing_and_removing(box):
    sh(box, r"mkdir -p d/e keep; printf abc >d/$'\xff\n'; ln -s ../keep d/l; touch keep/k")
    listed = [(e.name, e.kind, e.target) for e in box.files.list("d")]
    assert listed == [
        ("e", "directory", None),
        ("l", "symlink", "../keep"),
        ("\udcff\n", "file", None),
    ]
    found = box.files.stat("d/\udcff\n")
    assert (found.size, found.mode) == (3, 0o644)
    assert box.files.stat("d/l").kind == "directory"
    assert box.files.stat("d/l", follow_symlinks=False).kind == "symlink"
    box.files.remove("d", recursive=True)
    box.files.mkdir("m/n")
    assert [e.name for e in box.files.list(recursive=True)] == ["keep", "keep/k", "m", "m/n"]


@pytest.mark.parametrize(
    ("method", "arguments", "error", "says"),
    [
        ("read_bytes", ["missing"], FileNotFoundError, "missing"),
        ("read_bytes", ["full"], IsADirectoryError, "full"),
        ("read_bytes", ["shut"], PermissionError, "shut"),
        ("read_bytes", ["fifo"], OSError, "regular"),
        ("read_bytes", ["/dev/zero"], OSError, "regular"),
        ("read_text", ["binary"], UnicodeDecodeError, "read_bytes"),
        ("write", ["fifo", "x"], OSError, "regular"),
        ("write", ["/usr/x", bytes(5 << 20)], OSError, "/usr/x"),
        ("write", ["binary/x", "x"], NotADirectoryError, "binary"),
        ("write", ["x", 5], UsageError, "int"),
        ("list", ["binary"], NotADirectoryError, "binary"),
        ("mkdir", ["binary"], FileExistsError, "binary"),
        ("remove", ["full"], OSError, "recursive"),
        ("remove", ["."], UsageError, "refusing"),
        ("stat", ["a\0b"], UsageError, "NUL"),
        ("upload", ["/no/such/file"], FileNotFoundError, "on the host"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_errors_are_the_usual_ones(shared_box, method, arguments, error, says):
    sh(shared_box, r"test -e fifo || { mkfifo fifo; mkdir -p full/x; printf '\xff' >binary; }")
    sh(shared_box, "touch shut; chmod 0 shut")
    with pytest.raises(error, match=says) as caught:
        getattr(shared_box.files, method)(*arguments)
    assert isinstance(caught.value, FumehoodError)
    assert type(pickle.loads(pickle.dumps(caught.value))) is type(caught.value)


def test_a_tree_goes_in_and_comes_back(box, tmp_path):
    (source := tmp_path / "tree").joinpath("empty").mkdir(parents=True)
    for number in range(300):
        (source / f"f{number}").write_text("x" * number)
    (source / "f7").chmod(0o755)
    (source / "link").symlink_to("f7")
    assert len(box.files.upload(source).files) == 301
    box.files.upload(source / "f3", "tree/empty")
    assert box.files.download("tree", back := tmp_path / "back").skipped == {}
    assert all((back / f"f{number}").read_text() == "x" * number for number in range(300))
    assert os.access(back / "link", os.X_OK)
    assert (back / "empty/f3").read_text() == "xxx"
    box.files.download("tree/f2", tmp_path / "one")
    assert (tmp_path / "one").read_text() == "xx"


def test_download_by_glob(box, tmp_path):
    sh(box, "mkdir -p dist/sub a/b .hid; touch a/b/r.xml r.xml .hid/r.xml")
    sh(box, "cd dist; touch x.whl y.txt sub/z")
    moved = box.files.download(".", tmp_path, glob=["dist/*.whl", "**/*.xml", "dist/sub", "no/*"])
    assert moved.files == ["a/b/r.xml", "dist/sub/z", "dist/x.whl", "r.xml"]
    assert all((tmp_path / name).is_file() for name in moved.files)


@pytest.mark.parametrize("glob", ["dist", ["*", "dist/*"]])
def test_a_glob_may_name_a_link_to_a_folder(box, tmp_path, glob):
    sh(box, "mkdir .build; echo x >.build/f; ln -s .build dist")
    assert box.files.download(".", tmp_path, glob=glob).files == ["dist/f"]
    assert (tmp_path / "dist/f").read_text() == "x\n"


def test_a_glob_names_the_folders_that_it_could_not_search(box, tmp_path):
    sh(box, "mkdir -p t/shut t/.shut; touch t/a.xml t/shut/b.xml; chmod 0 t/shut t/.shut")
    for glob, skipped in [("**/*.xml", ["shut"]), ("s*", ["shut"]), ("*.xml", []), ("x*/*", [])]:
        moved = box.files.download("t", tmp_path, glob=glob)
        assert moved.skipped == dict.fromkeys(skipped, "Permission denied"), glob


@pytest.mark.parametrize("encoding", [None, "no-such", "undefined"])
def test_a_bad_encoding_is_refused(shared_box, encoding):
    with pytest.raises(UsageError, match="cannot decode"):
        shared_box.files.read_text("/etc/passwd", encoding=encoding)


def test_a_hostile_tree_stays_in_its_target(box, tmp_path):
    sh(box, "mkdir -p t/d; cd t; ln -s /etc abs; ln -s ../.. d/up; ln -s . me; ln -s me/.. trick")
    sh(box, "cd t; mkfifo fifo; echo x >suid; chmod 6777 suid; echo x >d/f; ln -s ../suid d/ok")
    moved = box.files.download("t", tmp_path / "out")
    assert sorted(moved.skipped) == ["abs", "d/up", "fifo", "trick"]
    assert (tmp_path / "out/d/ok").stat().st_mode & 0o7777 == 0o755

    (tmp_path / "again").mkdir()
    (tmp_path / "outside").mkdir()
    (tmp_path / "again/d").symlink_to("../outside")
    with pytest.raises(NotADirectoryError):
        box.files.download("t", tmp_path / "again")
    assert not os.listdir(tmp_path / "outside")


def test_download_stops_at_its_limits(box, tmp_path):
    sh(box, "mkdir t u; truncate -s $((1 << 40)) t/sparse; touch u/1 u/2 u/3")
    with pytest.raises(OSError, match="max_bytes"):
        box.files.download("t", tmp_path / "t")
    assert not os.listdir(tmp_path / "t")
    with pytest.raises(OSError, match="max_files"):
        box.files.download("u", tmp_path / "u", max_files=2)
    assert len(box.files.download("u", tmp_path / "u", max_files=3).files) == 3


def test_the_async_face(target_settings, tmp_path):
    async def main():
        async with AsyncSandboxContext(SandboxConfig(**target_settings)) as box:
            await asyncio.gather(*(box.files.write(f"d/{n}", f"{n}" * 2**20) for n in range(9)))
            return await box.files.download("d", tmp_path)

    assert asyncio.run(main()).size == 9 << 20
    assert (tmp_path / "4").read_text() == "4" * 2**20
