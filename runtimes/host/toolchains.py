"""Choose what to show of the caller's Python and of the toolchains on PATH."""

import functools
import glob
import os
import re
import sys
from collections.abc import Sequence

from fumehood.policies.paths import outermost, within_any
from fumehood.policies.spec import Bind
from fumehood.runtimes.host import managers
from fumehood.runtimes.host.system import FOLDERS
from fumehood.runtimes.hostfs.files import entries, existing, read_text, trace

SYSTEM_PATH = ("/usr/local/sbin", "/usr/local/bin", "/usr/sbin", "/usr/bin", "/sbin", "/bin")

# What programs in PREFIX/bin need. The rest of PREFIX may be somebody's project.
_PARTS = frozenset({"bin", "sbin", "include", "lib", "lib64", "libexec", "share", "pyvenv.cfg"})
_HARMLESS = frozenset({".gitignore", ".lock", "CACHEDIR.TAG", "man"})
# One of these marks a folder that holds an installation and nothing else: conda, a JDK, Go.
_INSTALLED = ("conda-meta", "lib/modules", "pkg/tool")
# Folders that many programs share, in a home and outside.
_SHARED_IN_HOME = (".cache", ".config", ".local", ".local/share", ".local/state")
# Left by pipx, by uv, and by scripts/setup.
_TOOL_VENV_MARKS = ("pipx_metadata.json", "uv-receipt.toml", "installed")
_SHARED = ("/etc", "/mnt", "/media", "/opt", "/run", "/srv", "/tmp", "/var/tmp", "/var/lib")


class ToolchainSelection:
    """Gathers folders to show read-only. `untrusted` are those that a sandbox may have written."""

    def __init__(self, home: str, homes: Sequence[str], untrusted: Sequence[str]) -> None:
        self._home, self._untrusted = home, untrusted
        shared = (f"{h}/{name}" for h in {home, *homes} for name in _SHARED_IN_HOME)
        # Each path is written as NUL + path + "/", so one substring search finds whether a folder
        # is or contains any of them.
        self._too_broad = "\0" + "/\0".join(("/home", *homes, *shared, *_SHARED)) + "/"
        self._sources: dict[str, str] = {}  # target -> source
        self._seen: set[str] = set()
        self._path: list[str] = []
        self._env: dict[str, str] = {}

    def add_path(self) -> None:
        """Keep the caller's PATH, as far as it can be shown."""
        for entry in os.environ.get("PATH", "").split(":"):
            if entry.startswith("/") and self._add_programs(folder := _normal(entry)):
                self._path.append(folder)
        for folder in dict.fromkeys(self._path):
            if folder == "/usr/local/bin" or not within_any(folder, (*FOLDERS, *self._untrusted)):
                self._follow_links(folder)
        for folder in managers.companions(self._path, self._home, self._env):
            self._show(folder)

    def add_python(self) -> None:
        """Show the running Python and the active environment, and put them first on PATH."""
        for prefix in (sys.base_prefix, sys.prefix):
            self._add_prefix(_normal(prefix))
        # If this environment was made just for a tool, the caller's own Python comes first.
        is_chosen = f"{sys.prefix}/bin" in os.environ.get("PATH", "").split(":")
        marks = (f"{sys.prefix}/{name}" for name in _TOOL_VENV_MARKS)
        is_tool_venv = not is_chosen and bool(existing(*marks))
        first = _normal(f"{sys.base_prefix if is_tool_venv else sys.prefix}/bin")
        for name in ("CONDA_PREFIX", "VIRTUAL_ENV"):
            prefix = os.environ.get(name, "")
            if prefix.startswith("/") and self._add_programs(_normal(f"{prefix}/bin")):
                self._env[name] = _normal(prefix)
                if name == "VIRTUAL_ENV" or sys.prefix == sys.base_prefix:
                    first, is_tool_venv = _normal(f"{prefix}/bin"), False
        if first not in (*self._path, *SYSTEM_PATH):
            self._path.insert(len(self._path) if is_tool_venv else 0, first)

    @property
    def binds(self) -> tuple[Bind, ...]:
        return tuple(Bind(self._sources[target], target) for target in outermost(self._sources))

    @property
    def env(self) -> dict[str, str]:
        return {"PATH": ":".join(dict.fromkeys((*self._path, *SYSTEM_PATH))), **self._env}

    @property
    def roots(self) -> set[str]:
        """The host's folders and files in which toolchains lie."""
        return {*self._sources.values(), "/usr"}

    def _add_programs(self, folder: str) -> bool:
        """Show a folder of programs with what they need, and say whether it is visible."""
        if within_any(folder, FOLDERS):
            return os.path.isdir(folder)
        prefix, name = os.path.split(folder)
        if within_any(folder, self._untrusted):
            self._add_base_python(prefix)
            return True
        if not os.path.isdir(folder) or not self._show(folder):
            return False
        if root := managers.root_of(folder, self._env):
            self._show(root)
        elif name in ("bin", "sbin", "condabin"):
            self._add_prefix(prefix)
            if (real := self._sources.get(folder, folder)) != folder and real.endswith("/bin"):
                self._add_prefix(os.path.dirname(real))
        return True

    def _add_prefix(self, prefix: str) -> None:
        if prefix in self._seen or within_any(prefix, FOLDERS):
            return
        self._seen.add(prefix)
        self._add_base_python(prefix)
        if self._is_too_broad(prefix) or within_any(prefix, self._untrusted):
            return
        names = {entry.name for entry in entries(prefix)}
        if names <= _PARTS | _HARMLESS or any(os.path.exists(f"{prefix}/{m}") for m in _INSTALLED):
            self._show(prefix)
        else:
            for name in sorted(names & _PARTS):
                self._show(f"{prefix}/{name}")

    def _add_base_python(self, venv: str) -> None:
        """Show the Python that a venv is based on.

        A hostile pyvenv.cfg may name any folder, so check that it holds a Python.
        """
        if match := re.search(r"(?m)^home *= *(/.*)/bin/? *$", read_text(f"{venv}/pyvenv.cfg")):
            base = _normal(match[1])
            if base not in self._seen and glob.glob(f"{glob.escape(base)}/lib*/py*3*/os.py"):
                self._add_prefix(base)

    def _follow_links(self, folder: str) -> None:
        """Show the targets of a PATH folder's links: pipx and uv put only a link on PATH."""
        try:
            chains = _link_chains(folder, os.stat(folder).st_mtime_ns)
        except OSError:
            return
        for chain in chains:
            if not any(within_any(step, self._untrusted) for step in chain):
                for step in chain:
                    self._add_program(step)

    def _add_program(self, path: str) -> None:
        if within_any(path, (*FOLDERS, *self._sources)) or not os.path.isfile(path):
            return
        before, modules, _ = path.partition("/node_modules/")
        if modules:
            self._show(f"{before}/node_modules")
        elif os.path.dirname(path).endswith("/bin"):
            self._add_programs(os.path.dirname(path))
        elif os.access(path, os.X_OK):
            self._show(path)

    def _show(self, path: str) -> bool:
        if path in self._sources:
            return True
        real, links = trace(path)
        if real is None or self._is_too_broad(real) or self._is_too_broad(path):
            return False
        if any(within_any(link, self._untrusted) for link in links):
            return False
        if any(within_any(end, ("/proc", "/sys", "/dev")) for end in (path, real)):
            return False
        for target in (path, real):
            if not within_any(target, (*FOLDERS, *self._untrusted)):
                self._sources[target] = real
        return True

    def _is_too_broad(self, folder: str) -> bool:
        """Whether a folder is or contains a home or a shared folder, and so must not be shown."""
        return f"\0{folder.rstrip('/')}/" in self._too_broad


def _normal(path: str) -> str:
    return os.path.normpath("/" + path.lstrip("/"))


@functools.lru_cache(maxsize=256)
def _link_chains(folder: str, _modified: int) -> tuple[tuple[str, ...], ...]:
    """For each link that leads out of a folder, the further links that it passes and its target."""
    traced = (trace(entry.path) for entry in entries(folder) if entry.is_symlink())
    return tuple(
        (*links[1:], real)
        for real, links in traced
        if real and not all(within_any(step, (folder, *FOLDERS)) for step in (*links, real))
    )
