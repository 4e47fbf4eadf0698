"""Names, files on disk as images, and the store under concurrent use."""

import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from fumehood.runtimes.images import layers, library
from fumehood.runtimes.images.errors import ImageError
from fumehood.runtimes.images.reference import stored_name
from support.packing import Blobs, layer, saved

HEX = "a" * 64
ONE = [layer(("version", b"one"))]


@pytest.fixture
def state(tmp_path):
    return tmp_path / "state"


def version(image, state):
    held = library.acquire(image, state)
    try:
        return Path(held.root, "version").read_text()
    finally:
        held.release()


def kept(state):
    return [p for part in ("roots", "partial") for p in state.glob(f"images/v1/{part}/*")]


@pytest.mark.parametrize(
    ("text", "name"),
    [
        ("alpine", "docker.io/library/alpine:latest"),
        ("index.docker.io/me/app:1.0", "docker.io/me/app:1.0"),
        ("localhost:5000/a/b", "localhost:5000/a/b:latest"),
        (f"[::1]:5000/a:tag@sha256:{HEX}", f"[::1]:5000/a@sha256:{HEX}"),
    ],
)
def test_references(text, name):
    assert stored_name(text) == name


@pytest.mark.parametrize("text", ["Up", "a b", "a:", "a@sha256:1", "a/../b", "u@h.io/a", "/a\0"])
def test_bad_references(text):
    with pytest.raises(ImageError, match="is not an image's name"):
        stored_name(text)


def test_a_folder_never_stands_in_for_a_name(state, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "localhost/app").mkdir(parents=True)
    (tmp_path / "localhost/app/version").write_text("folder")
    assert version("./localhost/app", state) == "folder"
    with pytest.raises(ImageError, match=r"write \./localhost/app or"):
        version("localhost/app", state)


def test_a_root_folder_may_not_hold_the_state_folder(state, tmp_path):
    with pytest.raises(ImageError, match="state folder"):
        library.acquire(str(tmp_path), state)


def test_a_layout_gives_this_machines_image(state, tmp_path):
    blobs = Blobs()
    other = blobs.image([layer(("version", b"other"))], "s390x")
    both = blobs.layout(tmp_path / "both", blobs.index(other, blobs.image(ONE)))
    assert version(both, state) == "one"
    subprocess.run(["tar", "-C", both, "-czf", f"{both}.tgz", "."], check=True)
    assert version(f"{both}.tgz", state) == "one"
    assert len(kept(state)) == 1
    with pytest.raises(ImageError, match="it is for 'linux/s390x'"):
        version(blobs.layout(tmp_path / "other", other), state)


def test_each_part_of_a_layout_is_verified(state, tmp_path):
    blobs = Blobs()
    top = blobs.index(blobs.image(ONE))
    for number, (name, data) in enumerate(blobs.items()):
        spoiled = Blobs({**blobs, name: data[:-1] + b"?"})
        with pytest.raises(ImageError, match=f"does not match its digest, {name}"):
            version(spoiled.layout(tmp_path / str(number), top), state)
        assert kept(state) == []


def test_an_archive_is_followed_when_it_changes(state, tmp_path):
    path = tmp_path / "app.tar"
    assert version(saved(path, ONE), state) == "one"
    assert version(saved(path, [*ONE, layer(("version", b"two"))]), state) == "two"
    assert len(kept(state)) == 1
    path.write_bytes(path.read_bytes()[:3000])
    with pytest.raises(ImageError, match="not a whole tar archive"):
        version(str(path), state)


def test_a_damaged_store_is_named(state, tmp_path):
    path = saved(tmp_path / "app.tar", ONE)
    assert version(path, state) == "one"
    (kept(state)[0] / "image.json").unlink()
    with pytest.raises(ImageError, match="is damaged"):
        version(path, state)


def test_many_at_once_unpack_once(state, tmp_path, monkeypatch):
    path, applied, apply = saved(tmp_path / "app.tar", ONE), [], layers.Unpacker.apply
    monkeypatch.setattr(layers.Unpacker, "apply", lambda *given: applied.append(apply(*given)))
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(version, [path] * 8, [state] * 8)) == ["one"] * 8
    assert len(applied) == 1


def test_a_killed_import_leaves_no_image_and_is_swept(state, tmp_path):
    path = saved(tmp_path / "app.tar", ONE)
    program = (
        "import os, sys, pathlib; from fumehood.runtimes.images import library, store\n"
        "store.ImageStore.add = lambda *_: os.kill(os.getpid(), 9)\n"
        "library.acquire(sys.argv[1], pathlib.Path(sys.argv[2]))"
    )
    assert subprocess.run([sys.executable, "-c", program, path, state]).returncode == -9
    assert [p.parent.name for p in kept(state)] == ["partial"]
    assert version(path, state) == "one"
    assert [p.parent.name for p in kept(state)] == ["roots"]


def test_the_command_line(state, tmp_path, monkeypatch):
    def image(*words):
        argv = [sys.executable, "-m", "fumehood", "image", *words]
        return subprocess.run(argv, capture_output=True, text=True)

    monkeypatch.setenv("FUMEHOOD_STATE_DIR", str(state))
    (tmp_path / "root").mkdir()
    (tmp_path / "root/version").write_text("folder")
    assert image("import", tmp_path / "root", "localhost/mine").returncode == 0
    assert version("localhost/mine", state) == "folder"
    name, digest = image("import", saved(tmp_path / "app.tar", ONE)).stdout.split()
    assert name == "docker.io/library/saved:1"
    assert [i["name"] for i in json.loads(image("ls", "--json").stdout)][1:] == [
        "localhost/mine:latest"
    ]
    assert image("rm", digest[:19], "localhost/mine").returncode == 0
    assert (image("ls").stdout.split(), kept(state)) == (["NAME", "DIGEST", "SIZE", "STORED"], [])
    missing = image("rm", "localhost/mine")
    assert (missing.returncode, "no stored image" in missing.stderr) == (125, True)
