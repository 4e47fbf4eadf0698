"""Contexts to build, and what is in the images that come of them."""

import io
import json
import tarfile

import pytest

from fumehood import SandboxConfig, SandboxContext, build_image
from fumehood.runtimes.images import library
from support.images import root_folder

BASE = "localhost/base:1"


@pytest.fixture(scope="session")
def base_image(_private_settings):
    """BusyBox, stored under a name that a Dockerfile can use."""
    library.import_path(str(root_folder("busybox")), BASE, SandboxConfig().state_dir)
    return BASE


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return folder


@pytest.fixture
def build(base_image, tmp_path):
    """Builds these steps on the base. The first makes the cache keys this test's own."""

    def build_one(steps, files={}, folder="context", **how):  # noqa: B006
        dockerfile = f"FROM {BASE}\nENV TEST={tmp_path.name}\n{steps}"
        return build_image(write(tmp_path / folder, {"Dockerfile": dockerfile, **files}), **how)

    return build_one


def output_of(image, script, **settings):
    with SandboxContext(SandboxConfig(policy="container", image=image, **settings)) as box:
        return box.run_command(script, check=True).stdout


def contents(archive):
    """The config of a saved image, and by path each file's kind, mode, owners and content."""
    files = {}
    with tarfile.open(archive) as outer:
        (manifest,) = json.load(outer.extractfile("manifest.json"))
        config = json.load(outer.extractfile(manifest["Config"]))
        for name in manifest["Layers"]:
            with tarfile.open(fileobj=io.BytesIO(outer.extractfile(name).read())) as layer:
                _lay_over(files, layer)
    return config, files


def _lay_over(files, layer):
    added = {}
    for member in layer:
        path = "/" + member.name.removeprefix("./").strip("/")
        folder, _, name = path.rpartition("/")
        if name == ".wh..wh..opq":
            _remove_below(files, folder)
        elif name.startswith(".wh."):
            files.pop(f"{folder}/{name[4:]}", None)
            _remove_below(files, f"{folder}/{name[4:]}")
        elif path not in ("/", "/."):
            is_file = member.isfile() or member.islnk()
            content = layer.extractfile(member).read() if is_file else member.linkname
            kind = "file" if is_file else "folder" if member.isdir() else "link"
            mode = None if member.issym() else oct(member.mode & 0o7777)
            added[path] = (kind, mode, member.uid, member.gid, content)
            if not member.isdir():
                _remove_below(files, path)
    files.update(added)


def _remove_below(files, folder):
    for path in [each for each in files if each.startswith(f"{folder}/")]:
        del files[path]
