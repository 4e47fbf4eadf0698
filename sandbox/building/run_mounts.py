"""What `RUN --mount` shows to one step. None of it becomes part of the step's layer."""

import contextlib
import hashlib
import os
import posixpath
from collections.abc import Callable, Iterable
from typing import BinaryIO

from fumehood.building import planning
from fumehood.building.dockerfile import Instruction
from fumehood.building.flags import RunMount
from fumehood.building.planning import Plan
from fumehood.building.trees import Layers, Tree, read_tree
from fumehood.policies.declared import MemoryFile, MemoryFolder, OwnMount, SharedVolume
from fumehood.policies.errors import UsageError
from fumehood.policies.mounts import is_reserved
from fumehood.policies.units import parse_docker_size
from fumehood.runtimes.layers import shared_volumes
from fumehood.runtimes.layers.entries import LayerEntry
from fumehood.runtimes.layers.store import Lease
from fumehood.state.build_cache import CACHE_MOUNTS

MAX_SECRET_BYTES = 500 << 10

_SINGLE_FILE = "file"


class RunMounts:
    """Reads the mounts at once, and makes them only if the step has to run."""

    def __init__(
        self,
        step: Instruction,
        mounts: Iterable[RunMount],
        plan: Plan,
        files: Layers,
        working_dir: str,
        tree_of: Callable[[str | None], Tree],
    ) -> None:
        self.env: dict[str, str] = {}
        self.secrets: dict[str, bytes] = {}  # those that the step can read
        self.key: list[object] = []  # what the step's result depends on
        self._step, self._plan, self._files = step, plan, files
        self._ready: list[OwnMount] = []
        self._volumes: list[tuple[RunMount, str, Tree | None, str]] = []
        for mount in mounts:
            options, name = mount.options, None
            if mount.kind == "secret":
                name = options.get("id") or options.get("source")
                name = name or posixpath.basename(options["target"])
            path = posixpath.join(working_dir, options.get("target") or f"/run/secrets/{name}")
            if is_reserved(target := "/" + files.resolve(path)):
                raise UsageError(f"nothing can be mounted at {target}; choose another target")
            self.key.append((mount, target))
            if name is not None:
                self._add_secret(mount, name, target)
            elif mount.kind == "tmpfs":
                size = parse_docker_size(options["size"]) if "size" in options else None
                self._ready.append(MemoryFolder(target, size))
            elif mount.kind == "cache" and "from" not in options:
                self._volumes.append((mount, target, None, ""))
            else:
                self._add_copy(mount, target, tree_of(options.get("from")))

    def _add_secret(self, mount: RunMount, name: str, target: str) -> None:
        value = self._plan.recipe.secrets.get(name)
        self.key.append(value is None)
        if value is None:
            if mount.is_on("required"):
                raise planning.missing_secret(self._step, name)
            return
        self.secrets[name] = value
        text = secret_text(name, value)
        if "env" in mount.options:
            self.env[mount.options["env"] or name] = text
        if "target" in mount.options or "env" not in mount.options:
            self._ready.append(MemoryFile(target, text, *_mode_and_owner(mount, 0o400)))

    def _add_copy(self, mount: RunMount, target: str, tree: Tree) -> None:
        found = planning.found_in(tree, self._step, mount.options.get("source") or ".")
        if len(found) != 1:
            raise UsageError("a mount's source must be one file or folder, with no wildcard")
        self.key.append(tree.digest(found[0][0]))
        self._volumes.append((mount, target, tree, found[0][0]))

    def make(self, stack: contextlib.ExitStack, lease: Lease) -> list[OwnMount]:
        made, store = list(self._ready), self._files.store
        # In one order for all, so that two builds cannot each wait for the other's cache.
        for mount, target, tree, path in sorted(self._volumes, key=self._cache_name):
            top = LayerEntry("", "directory", *_mode_and_owner(mount, 0o755))
            entries: Iterable[tuple[LayerEntry, BinaryIO | None]] = [(top, None)]
            found = tree and tree.lookup(path)
            name = _SINGLE_FILE if found and found.kind != "directory" else ""
            if tree:
                entries = ((e._replace(path=e.path or name), f) for e, f in read_tree(tree, path))
            if mount.kind == "bind":
                volume = shared_volumes.temporary(store, lease, entries)
            else:
                is_sole = mount.options.get("sharing", "shared") != "shared"
                cache = self._cache_name((mount, target))
                volume = shared_volumes.kept(store, cache, entries, is_sole)
            source = posixpath.join(stack.enter_context(volume), name).rstrip("/")
            made.append(
                SharedVolume(target, source, not mount.is_on("readonly", mount.kind == "bind"))
            )
        return made

    def _cache_name(self, volume: tuple[RunMount, str, *tuple[object, ...]]) -> str:
        """A project is its context's folder. No other can read or poison its caches."""
        mount, target = volume[:2]
        facts = (
            self._plan.context.folder,
            mount.options.get("id", target),
            _mode_and_owner(mount, 0),
        )
        return CACHE_MOUNTS + hashlib.sha256(ascii(facts).encode()).hexdigest()


def secret_text(name: str, value: bytes) -> str:
    if len(value) > MAX_SECRET_BYTES or b"\0" in value:
        raise UsageError(
            f"the secret {name!r:.80} must have at most {MAX_SECRET_BYTES} bytes, and no NUL; "
            "give a binary one in base64"
        )
    return os.fsdecode(value)


def _mode_and_owner(mount: RunMount, usual_mode: int) -> tuple[int, int, int]:
    options = mount.options
    try:
        mode = int(options["mode"], 8) if "mode" in options else usual_mode
        return mode & 0o777, abs(int(options.get("uid", 0))), abs(int(options.get("gid", 0)))
    except ValueError:
        raise UsageError("a mount's mode must be octal, and its uid and gid numbers") from None
