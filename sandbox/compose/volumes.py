"""Makes what a project's services mount. It blocks."""

import contextlib
import hashlib
import os
from collections.abc import Iterator, Mapping, Sequence

from fumehood.building.trees import Layers, read_tree
from fumehood.compose.model import Project, Service, VolumeUse
from fumehood.policies.declared import HostPath, MemoryFile, OwnMount, SharedVolume
from fumehood.policies.disk import Stack
from fumehood.policies.errors import ComposeError
from fumehood.policies.escaping import one_line
from fumehood.policies.mounts import is_reserved
from fumehood.policies.paths import within
from fumehood.policies.protected import is_protected
from fumehood.runtimes.layers import shared_volumes
from fumehood.runtimes.layers.entries import LayerEntry
from fumehood.runtimes.layers.store import LayerStore


class Volumes:
    """They are in use, and the temporary ones exist, until `stack` is closed."""

    def __init__(
        self,
        project: Project,
        images: Mapping[str, Stack],
        store: LayerStore,
        stack: contextlib.ExitStack,
    ) -> None:
        """`images` has the layers of each service."""
        self._project, self._images, self._store, self._stack = project, images, store, stack
        self._lease = stack.enter_context(store.lease())
        self._named: dict[str, str] = {}

    def mounts_of(self, service: Service) -> list[HostPath | OwnMount]:
        made: list[HostPath | OwnMount] = []
        for mount in self._resolved(service):
            outer = [each for each in made if within(mount.target, each.target)]
            if outer and isinstance(outer[-1], HostPath) and outer[-1].writable:
                _make_mount_point(outer[-1], mount)
            made.append(mount)
        return made

    def _resolved(self, service: Service) -> Iterator[HostPath | OwnMount]:
        with Layers(self._store, self._images[service.name]) as files:
            for mount in sorted(service.mounts.values(), key=lambda each: each.target):
                # As Docker does, follow the image's links: /var/run is usually one.
                if is_reserved(target := "/" + files.resolve(mount.target)):
                    problem = f"the service {service.name} can mount nothing at {target:.200}"
                    raise ComposeError(one_line(f"{problem}; choose another target"))
                if isinstance(mount, VolumeUse):
                    yield SharedVolume(target, self._folder(service, mount), mount.writable)
                    continue
                if isinstance(mount, HostPath) and not os.path.lexists(mount.source):
                    _make(mount.source)
                yield mount._replace(target=target)

    def _folder(self, service: Service, use: VolumeUse) -> str:
        if use.name in self._named:
            return self._named[use.name]
        project, uses = self._project, [(service.name, use)]
        if use.name:
            mounts = ((n, m) for n, each in project.services.items() for m in each.mounts.values())
            uses = [(n, m) for n, m in mounts if isinstance(m, VolumeUse) and m.name == use.name]
        if use.name and project.keeps_volumes:
            name = _prefix(project.name, project.folder) + _digest(use.name)
            volume = shared_volumes.kept(self._store, name, self._seed(uses))
        else:
            volume = shared_volumes.temporary(self._store, self._lease, self._seed(uses))
        folder = self._stack.enter_context(volume)
        return self._named.setdefault(use.name, folder) if use.name else folder

    def _seed(self, uses: Sequence[tuple[str, VolumeUse]]) -> shared_volumes.Entries:
        """A new volume gets the files of the first image that has any at its target."""
        empty = LayerEntry("", "directory", 0o755, 0, 0)
        for service, use in uses:
            with Layers(self._store, self._images[service]) as files:
                found = files.lookup(path := files.resolve(use.target))
                if not (use.is_seeded and found and found.kind == "directory"):
                    continue
                if any(entry.path != path for entry in files.walk(path)):
                    yield from read_tree(files, path)
                    return
                empty = found._replace(path="")
        yield empty, None


def _make_mount_point(outer: HostPath, inner: HostPath | OwnMount) -> None:
    """As Docker does, for such as a volume at /app/node_modules in a bind at /app."""
    path = outer.source + inner.target.removeprefix(outer.target)
    is_file = isinstance(inner, MemoryFile) or (
        isinstance(inner, HostPath) and not os.path.isdir(inner.source)
    )
    if not os.path.lexists(path):
        _make(path, is_file)


def _make(path: str, is_file: bool = False) -> None:
    if os.path.realpath(path) != path or is_protected(path):
        problem = f"{path:.200} is not there, and is protected or lies behind a link"
        raise ComposeError(one_line(f"{problem}; make it yourself, or mount another path"))
    os.makedirs(os.path.dirname(path) if is_file else path, exist_ok=True)
    if is_file:
        open(path, "x").close()


def remove_kept(store: LayerStore, name: str, folder: str) -> int:
    return shared_volumes.remove(store, _prefix(name, folder))


def _prefix(name: str, folder: str) -> str:
    """With its folder, so that a file cannot reach another project's data by taking its name."""
    return f"compose-{_digest(name, folder)}-"


def _digest(*texts: str) -> str:
    return hashlib.sha256(ascii(texts).encode()).hexdigest()[:32]
