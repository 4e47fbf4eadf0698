"""What a sandbox with no namespaces sees: the mount plan, as trees for the broker to look in."""

import os
import posixpath
import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from fumehood.policies import etc
from fumehood.policies.mounts import GUEST_PATH, HostBind, Placement, Scratch, plan_mounts
from fumehood.policies.paths import within
from fumehood.policies.protected import context_of
from fumehood.policies.spec import ContainerSpec, HostRoot
from fumehood.runtimes.adapter import Site
from fumehood.runtimes.guest.binaries import program_path
from fumehood.runtimes.host.copies import stand_in_paths
from fumehood.runtimes.launcher import Step
from fumehood.runtimes.linux.leftovers import DISK_FOLDER
from fumehood.runtimes.linux.tree import DEVICE_LINKS, DEVICES

SHADOWS = "shadows"
_ROOT = f"{DISK_FOLDER}/root"  # has the generated files, and a name for each tree
_EMPTY_FILE, _EMPTY_FOLDER = f"{DISK_FOLDER}/empty-file", f"{DISK_FOLDER}/empty-folder"
# Programs size themselves by these. The rest of /sys describes the host.
_OF_SYS = ("/sys/devices/system/cpu", "/sys/devices/system/node", "/sys/kernel/mm")
_ALSO_MASKED = ("/proc/sysvipc", "/proc/locks")  # namespaces would leave the host out of these
_OVER_TCP = "options use-vc\n"  # the sandbox has no UDP


class Tree(NamedTuple):
    """A folder or file that is shown. Its traits are letters: `w` for writable, `o` for the
    sandbox's own, `d` for devices and `p` for /proc."""

    target: str
    source: str
    traits: str = ""
    mode: int = 0o755  # of a folder that is the sandbox's own


class View:
    def __init__(self, spec: ContainerSpec, site: Site, cgroups: Mapping[str, str]) -> None:
        """`cgroups` are the sandbox's own: each one's path inside, and its folder on the host."""
        assert isinstance(spec.root, HostRoot)
        self.folder = os.path.realpath(site.folder)
        self._spec, self._root = spec, spec.root
        is_overlay = spec.workspace and spec.workspace.mode == "overlay"
        placement = Placement(
            system_mounts=(HostBind(GUEST_PATH, str(program_path("guest"))),),
            root_folders=(*self._root.system, *self._root.toolchains),
            copies={spec.workspace.path: None} if spec.workspace and is_overlay else {},
            stand_ins=stand_in_paths(spec, site),
        )
        self._plan = plan_mounts(spec, placement)
        self.workspace_access = self._plan.workspace_access
        trees = (*_kernel_trees(cgroups), *self._planned_trees())
        self.trees = {"": Tree("", f"{self.folder}/{_ROOT}")} | {t.target: t for t in trees}

    def _planned_trees(self) -> Iterator[Tree]:
        writable = {target for targets in self._spec.writable.values() for target in targets}
        for mount in self._plan.mounts:
            if isinstance(mount, Scratch):
                source = f"{self.folder}/{DISK_FOLDER}/{mount.name}"
                yield Tree(mount.target, source, "wo", mount.mode)
            else:
                assert isinstance(mount, HostBind)  # the runtime has refused the other kinds
                yield Tree(mount.target, mount.source, "w" * (mount.target in writable))

    def tree_holding(self, path: str) -> Tree:
        while path not in self.trees:
            path = path.rpartition("/")[0]
        return self.trees[path]

    def on_host(self, path: str) -> str:
        """What a path inside stands for, under any cover."""
        tree = self.tree_holding(path)
        return tree.source + path.removeprefix(tree.target)

    def steps(self) -> Iterator[Step]:
        """Make the sandbox's own folders, and have the launcher open each tree."""
        user, skipped = self._spec.user, len(self.folder) + 1
        yield ("chdir", self.folder)
        yield ("owner", user.uid, user.gid)
        yield ("mkdir", SHADOWS, 0o711)
        yield ("mkdir", _EMPTY_FOLDER, 0o555)
        yield ("file", _EMPTY_FILE, "")
        yield from (("file", name, text) for name, text in self._mount_tables().items())
        trees = sorted(self.trees.values())
        yield from (("mkdir", t.source[skipped:], t.mode) for t in trees if "o" in t.traits)
        for tree in trees[1:]:
            if name := self._own_name(tree.target):
                is_folder = "o" in tree.traits or os.path.isdir(tree.source)
                yield ("mkdir", name, 0o755) if is_folder else ("file", name, "")
        links = {f"/dev/{name}": text for name, text in DEVICE_LINKS.items()} | {**self._root.links}
        for verb, made in (("link", links), ("file", self._files())):
            for path, text in made.items():
                if path not in self.trees and (name := self._own_name(path)):
                    yield (verb, name, text)
        described = ((t.target, t.source, context_of(t.source), t.traits) for t in trees)
        guest = self.trees[GUEST_PATH].source
        yield ("show", self.folder, guest, *(word for tree in described for word in tree))

    def _own_name(self, path: str) -> str | None:
        """Where to make a name, in the sandbox's folder. None if it lies in a tree of the host."""
        parent, leaf = posixpath.split(path)
        tree = self.tree_holding(parent.rstrip("/"))
        if tree.target and "o" not in tree.traits:
            return None
        return f"{self.on_host(parent.rstrip('/'))}/{leaf}"[len(self.folder) + 1 :]

    def _files(self) -> dict[str, str]:
        files = {**self._root.files}
        accounts = etc.made_up_files(self._spec.user, {})
        files |= {name: accounts[name] for name in ("/etc/passwd", "/etc/group")}
        name = os.uname().nodename
        if re.fullmatch(r"[\w.-]+", name, re.ASCII):
            files["/etc/hostname"] = f"{name}\n"
            files["/etc/hosts"] += f"{etc.HOST_ADDRESS} {name}\n"
        if self._spec.network == "none":
            files["/etc/resolv.conf"] += _OVER_TCP
        return files

    def _mount_tables(self) -> dict[str, str]:
        rows = [
            (re.sub(r"[ \t\n\\]", lambda m: f"\\{ord(m[0]):03o}", t.target) or "/", t.traits)
            for t in self.trees.values()
        ]
        rows = [(target, "rw" if "w" in traits else "ro") for target, traits in rows]
        return {
            "mounts": "".join(f"none {target} none {access} 0 0\n" for target, access in rows),
            "mountinfo": "".join(
                f"{number} 1 0:0 / {target} {access} - none none {access}\n"
                for number, (target, access) in enumerate(rows, 1)
            ),
        }

    def masks(self) -> Iterator[Step]:
        """Steps that cover the hidden paths. A copy was made without them."""
        kernel = ((path, None) for path in (*self._plan.masked_kernel_paths, *_ALSO_MASKED))
        for target, stand_in in (*self._plan.masks, *kernel):
            tree = self.tree_holding(target)
            if tree.target and "o" not in tree.traits:
                empty = _EMPTY_FOLDER if os.path.isdir(self.on_host(target)) else _EMPTY_FILE
                yield (
                    "cover" if "p" in tree.traits else "hide",
                    stand_in or f"{self.folder}/{empty}",
                    target,
                )

    def own_folders(self, but: str) -> tuple[str, ...]:
        own = (tree.target for tree in self.trees.values() if "o" in tree.traits)
        return tuple(target for target in own if not within(target, but))


def _kernel_trees(cgroups: Mapping[str, str]) -> Iterator[Tree]:
    yield Tree("/proc", "/proc", "p")
    for path in (f"/dev/{name}" for name in (*DEVICES, "ptmx", "pts")):
        if os.path.exists(path):
            yield Tree(path, os.path.realpath(path), "d")
    yield from (Tree(path, path) for path in _OF_SYS if os.path.isdir(path))
    yield from (Tree(target, source) for target, source in cgroups.items())
