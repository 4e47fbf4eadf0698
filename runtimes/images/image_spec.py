"""Adapts a spec to an image: its variables, its working folder, and accounts for the user."""

import os
from dataclasses import replace

from fumehood.policies import etc
from fumehood.policies.paths import within
from fumehood.policies.spec import ContainerSpec, HostRoot
from fumehood.runtimes.host.system import system
from fumehood.runtimes.images.errors import ImageError
from fumehood.runtimes.images.image import Image
from fumehood.runtimes.images.in_root import read_file, resolve

DEFAULT_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
MAX_ACCOUNT_FILE_BYTES = 1 << 20


def adapt_to_image(spec: ContainerSpec, image: Image) -> tuple[ContainerSpec, HostRoot]:
    """Return the spec with the image's working folder, and the files and variables to add."""
    env = {"PATH": DEFAULT_PATH, **image.contents.env}
    if not spec.workspace:
        spec = starting_in(spec, resolve(image.root, image.contents.working_dir))
    return spec, HostRoot((), (), {}, _etc_files(spec, image.root), env)


def starting_in(spec: ContainerSpec, working_dir: str) -> ContainerSpec:
    """Return the spec with an image's working folder as its cwd, unless it has a workspace.

    `/` is ignored, because builders write it for an image that names no folder.
    """
    if spec.workspace or not working_dir.strip("/"):
        return spec
    # The empty folder that stands in for a workspace must not cover the image's own.
    scratch = tuple(p for p in spec.scratch if p != spec.cwd or not within(working_dir, p))
    return replace(spec, cwd=working_dir, scratch=scratch)


def _etc_files(spec: ContainerSpec, root: str) -> dict[str, str]:
    network_files = system(open_network=True).network_files if spec.network == "open" else {}
    files = etc.made_up_files(spec.user, network_files)
    for path in ("/etc/nsswitch.conf", "/etc/gitconfig"):
        if os.path.lexists(root + path):
            del files[path]
    for path, own_id in (("/etc/passwd", spec.user.uid), ("/etc/group", spec.user.gid)):
        theirs = read_file(root, path, MAX_ACCOUNT_FILE_BYTES)
        if theirs and len(theirs) > MAX_ACCOUNT_FILE_BYTES:
            raise ImageError(
                f"the image's {path} has over {MAX_ACCOUNT_FILE_BYTES} bytes. Fix: shorten it"
            )
        if theirs:
            files[path] = _with_account(
                os.fsdecode(theirs.replace(b"\0", b"")), files[path], own_id
            )
    return files


def _with_account(theirs: str, made_up: str, own_id: int) -> str:
    """Put the user's line first, where a look-up by id finds it. An image's root line is kept."""
    own = next(line for line in made_up.splitlines() if line.split(":")[2] == str(own_id))
    name, lines = own.partition(":")[0] + ":", theirs.splitlines()
    others = [line for line in lines if not line.startswith(name)]
    keeps_root = own_id == 0 and others != lines
    return "".join(f"{line}\n" for line in (lines if keeps_root else (own, *others)))
