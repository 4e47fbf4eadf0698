"""Adapts a spec to an image: its variables, its working folder, and accounts for the user."""

import os
from collections.abc import Mapping
from dataclasses import replace

from fumehood.policies import etc
from fumehood.policies.declared import Declared
from fumehood.policies.disk import ROOT_VOLUME, Volume
from fumehood.policies.paths import within
from fumehood.policies.spec import ContainerSpec, HostRoot, User
from fumehood.policies.users import with_image_user
from fumehood.runtimes.host.system import system
from fumehood.runtimes.images.errors import ImageError
from fumehood.runtimes.images.files import Files, open_regular
from fumehood.runtimes.images.image import Image, variables
from fumehood.runtimes.layers.reader import StackReader

DEFAULT_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
MAX_ACCOUNT_FILE_BYTES = 1 << 20
_ACCOUNT_FILES = ("/etc/passwd", "/etc/group")


def adapt_to_image(
    spec: ContainerSpec, image: Image, files: Files
) -> tuple[ContainerSpec, HostRoot]:
    """Return the spec with the image's user and working folder, and the files and variables to add.

    `files` shows the image with the changes of `spec.disk` over it.
    """
    declared = spec.declared or Declared()
    if spec.takes_image_user:
        accounts = ("\n".join(account_lines(files, path)) for path in _ACCOUNT_FILES)
        spec = with_image_user(spec, declared.user or image.settings.get("User") or "", *accounts)
    env = {**below_image(spec), **variables(image.settings.get("Env"))}
    working_dir = declared.working_dir or image.settings.get("WorkingDir")
    if not spec.workspace and working_dir:
        try:
            spec = starting_in(spec, "/" + files.resolve(working_dir.lstrip("/")))
        except OSError as error:
            raise ImageError(
                f"the image's WorkingDir, {working_dir!r:.200}, leads nowhere ({error.strerror}). "
                "Fix: mend the image, or give a workspace"
            ) from None
    network_files = system(open_network=True).network_files if spec.network == "open" else {}
    generated = etc.made_up_files(spec.user, network_files, spec.declared)
    for path in ("/etc/nsswitch.conf", "/etc/gitconfig"):
        if spec.declared or files.lookup(path[1:]):
            del generated[path]
    changes = StackReader(image.store, spec.disk.volumes.get(ROOT_VOLUME, Volume()).changes)
    generated = keeping_changes(generated, spec.user, files, changes)
    for path in _ACCOUNT_FILES if spec.takes_image_user else ():
        if spec.declared or files.lookup(path[1:]):  # the image's own user needs no new account
            generated.pop(path, None)
    return spec, HostRoot((), (), {}, generated, env)


def below_image(spec: ContainerSpec) -> dict[str, str]:
    """The variables that an image's own replace."""
    dockers = {"HOME": spec.user.home, "HOSTNAME": spec.hostname} if spec.declared else {}
    return {"PATH": DEFAULT_PATH, **dockers}


def starting_in(spec: ContainerSpec, working_dir: str) -> ContainerSpec:
    """Return the spec with an image's working folder as its cwd, unless it has a workspace.

    `/` is ignored, because builders write it for an image that names no folder.
    """
    if spec.workspace or not working_dir.strip("/"):
        return spec
    # The empty folder that stands in for a workspace must not cover the image's own.
    scratch = tuple(p for p in spec.scratch if p != spec.cwd or not within(working_dir, p))
    return replace(spec, cwd=working_dir, scratch=scratch)


def keeping_changes(
    generated: Mapping[str, str], user: User, files: Files, changes: StackReader
) -> dict[str, str]:
    """The `generated` files that are to lie over `files`, with the accounts that those have.

    A file that is among a snapshot's `changes` is not covered.
    """
    kept = {path: text for path, text in generated.items() if not changes.lookup(path[1:])}
    for path, own_id in zip(_ACCOUNT_FILES, (user.uid, user.gid), strict=True):
        lines, made_up = account_lines(files, path), generated[path].splitlines()
        own = next(line for line in made_up if line.split(":")[2] == str(own_id))
        name = own.partition(":")[0]
        is_listed = any(line.split(":")[:3:2] == [name, str(own_id)] for line in lines)
        if is_listed and (own_id == 0 or path not in kept):
            if files.lookup(path[1:]):  # else /etc is a link, which a folder will cover
                kept.pop(path, None)
                continue
        elif lines:  # first, where a look-up by id finds it
            lines = [own, *(line for line in lines if not line.startswith(f"{name}:"))]
        kept[path] = "".join(f"{line}\n" for line in lines or made_up)
    return kept


def account_lines(files: Files, path: str) -> list[str]:
    if not (file := open_regular(files, path[1:])):
        return []
    with file:
        content = file.read(MAX_ACCOUNT_FILE_BYTES + 1)
    if len(content) > MAX_ACCOUNT_FILE_BYTES:
        raise ImageError(
            f"the image's {path} has over {MAX_ACCOUNT_FILE_BYTES} bytes. Fix: shorten it"
        )
    return [os.fsdecode(line) for line in content.replace(b"\0", b"").splitlines()]
