"""Names, files on disk as images, and the store under concurrent use."""

import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import pytest

from fumehood.policies.disk import PinnedImage
from fumehood.runtimes.images import library, tar_layers
from fumehood.runtimes.images.errors import ImageError
from fumehood.runtimes.images.reference import stored_name
from fumehood.runtimes.images.store import ImageStore
from support.packing import Blobs, layer, link, saved, stored_layers

HEX = "a" * 64
ONE = [layer(("version", b"one"))]


@pytest.fixture
def state(tmp_path):
    return tmp_path / "state"


def version(image, state):
    held = library.acquire(image, state)
    try:
        with held.files().open(held.files().resolve("version")) as file:
            return file.read().decode()
    finally:
        held.release()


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
    assert len(stored_layers(state)) == 1
    with pytest.raises(ImageError, match="it is for 'linux/s390x'"):
        version(blobs.layout(tmp_path / "other", other), state)


def test_a_referrer_in_a_layout_is_no_second_image(state, tmp_path):
    blobs = Blobs()
    image, signature = blobs.index(blobs.image(ONE)), blobs.add("manifest.v1+json", {"layers": []})
    with pytest.raises(ImageError, match="it holds 2 images"):
        version(blobs.layout(tmp_path / "two", signature, image), state)
    signature["annotations"] = {"io.containerd.manifest.subject": image["digest"]}
    assert version(blobs.layout(tmp_path / "one", signature, image), state) == "one"


def test_each_part_of_a_layout_is_verified(state, tmp_path):
    blobs = Blobs()
    top = blobs.index(blobs.image(ONE))
    for number, (name, data) in enumerate(blobs.items()):
        spoiled = Blobs({**blobs, name: data[:-1] + b"?"})
        with pytest.raises(ImageError, match=f"does not match its digest, {name}"):
            version(spoiled.layout(tmp_path / str(number), top), state)
        assert stored_layers(state) == []


def test_an_archive_is_followed_when_it_changes(state, tmp_path):
    path = tmp_path / "app.tar"
    assert version(saved(path, ONE), state) == "one"
    assert version(saved(path, [*ONE, layer(("version", b"two"))]), state) == "two"
    assert len(stored_layers(state)) == 2
    path.write_bytes(path.read_bytes()[:3000])
    with pytest.raises(ImageError, match="not a whole tar archive"):
        version(str(path), state)


def test_images_share_a_layer_until_the_last_is_removed(state, tmp_path):
    blobs, base = Blobs(), layer(("base", b"base"))
    library.import_path(blobs.layout(tmp_path / "a", blobs.image([base, *ONE])), "a", state)
    before = set(blobs)
    top = blobs.image([*ONE, layer(("more", b"")), *ONE])
    only_new = Blobs({name: data for name, data in blobs.items() if name not in before})
    library.import_path(only_new.layout(tmp_path / "b", top), "b", state)
    assert len(stored_layers(state)) == 3
    library.remove("a", state)
    assert (version("b", state), len(stored_layers(state))) == ("one", 2)
    library.remove("b", state)
    assert stored_layers(state) == []


def test_a_layer_that_writes_through_a_link_is_not_shared_across_bases(state, tmp_path):
    for folder in ("x", "y"):
        base = layer((folder, None), ("lib", link(folder)), ("version", link(f"{folder}/f")))
        assert version(saved(tmp_path / "a.tar", [base, layer(("lib/f", b"f"))]), state) == "f"


def test_the_whole_config_is_kept(state, tmp_path):
    settings = {"User": "app", "Entrypoint": ["run"], "Labels": {"a": "b"}, "Unknown": 1}
    image = library.acquire(saved(tmp_path / "app.tar", ONE, **settings), state)
    image.release()
    assert image.settings == settings


def test_a_pinned_image_outlives_its_name(state, tmp_path):
    library.import_path(saved(tmp_path / "app.tar", ONE), "app", state)
    first = library.acquire("app", state)
    library.remove("app", state)
    again = library.acquire(first.pinned, state, first.layers)
    first.release()
    assert again.files().lookup("version")
    again.release()


def test_an_engines_image_must_be_the_same_one_here(state, tmp_path):
    entry = library.import_path(saved(tmp_path / "app.tar", ONE), "app", state)
    assert version(PinnedImage("app", "sha256:other", entry.config), state) == "one"
    with pytest.raises(ImageError, match=r"another image here\. Fix: .*docker save"):
        version(PinnedImage("app", "sha256:other"), state)


def test_many_at_once_unpack_once(state, tmp_path, monkeypatch):
    path = saved(tmp_path / "app.tar", ONE)
    monkeypatch.setattr(tar_layers, "read_layer", read := mock.Mock(wraps=tar_layers.read_layer))
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(version, [path] * 8, [state] * 8)) == ["one"] * 8
    assert read.call_count == 1


def test_a_killed_import_leaves_no_image_and_is_swept(state, tmp_path):
    path = saved(tmp_path / "app.tar", ONE)
    program = (
        "import os, sys, pathlib; from fumehood.runtimes.images import library, store\n"
        "store.ImageStore.add = lambda *_: os.kill(os.getpid(), 9)\n"
        "library.acquire(sys.argv[1], pathlib.Path(sys.argv[2]))"
    )
    assert subprocess.run([sys.executable, "-c", program, path, state]).returncode == -9
    assert (ImageStore(state).entries(), len(stored_layers(state))) == ([], 1)
    ImageStore(state).collect()
    assert stored_layers(state) == []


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
    assert (len(image("ls").stdout.splitlines()), stored_layers(state)) == (1, [])
    missing = image("rm", "localhost/mine")
    assert (missing.returncode, "no stored image" in missing.stderr) == (125, True)


@pytest.mark.parametrize("compression", ["", "--gzip", "--xz"])
def test_a_tar_of_a_roots_files(tmp_path, state, compression):
    script = f"mkdir -p r/etc; printf one >r/version; tar -C r {compression} -cf root.tar ."
    subprocess.run(["sh", "-ec", f"{script}; tar -cf above.tar r"], cwd=tmp_path, check=True)
    assert version(str(tmp_path / "root.tar"), state) == "one"
    with pytest.raises(ImageError, match="tar -C ROOT"):
        version(str(tmp_path / "above.tar"), state)
