"""Which hosts and host paths learning never grants by itself, and why. It only reads the host."""

import os
import re
import stat
from collections.abc import Iterator, Sequence

from fumehood.policies import protected
from fumehood.policies.audit import risks, secrets
from fumehood.policies.hosts import Destination, is_public
from fumehood.policies.paths import within, within_any
from fumehood.runtimes.host import credentials, homes, sensitive
from fumehood.runtimes.host.system import FOLDERS
from fumehood.runtimes.host.toolchains import ToolchainSelection
from fumehood.runtimes.hostfs.files import existing, links_and_target, read_text

MAX_FOLDER_ENTRIES = 100_000  # a larger folder is not searched for credentials, and so withheld
MAX_SEARCHED_BYTES = 64 * 1024  # in a folder, larger files are data and not settings

# Beside the names that runtimes/host knows: places that hold logins among other things.
_PRIVATE = re.compile(
    r"(^|/)(\.\w*_?history|\.config/(BraveSoftware|containers)"
    r"|\.?(secrets?|tokens?|passwords?)(\.(json|ya?ml|toml|txt|env))?|[^/]*\.ovpn)(/|$)"
    r"|^/etc/(sudoers|security/opasswd)|^(/var)?/run/",
    re.I,
)
# A name and its value, as in INI, TOML, YAML, JSON, XML or a shell script.
_ASSIGNMENT = re.compile(
    r"""(?<![\w-])(?=([\w-]{1,100}+)["']?[ \t]{0,40}[=:>][ \t]{0,40}["']?([^\s"',<]{8,200}))"""
)
_CODE = re.compile(r"\.(py[ci]?|[cm]?[jt]sx?|rs|go|[ch](pp)?|java|rb|php|md|rst|html)$")
_SHARED = re.compile(r"/[^/]*|/(usr|var)/[^/]+|/usr/local/[^/]+")
_SHARED_IN_HOME = re.compile(
    r"\.(cache|config|local(/(share|state))?)|Desktop|Documents|Downloads|Library"
)


def why_host_is_withheld(destination: Destination) -> str | None:
    """A name is judged later, by its addresses: the proxy dials no private one that is unlisted."""
    address = destination.address
    return "it is a private address" if address and not is_public(address) else None


class PathJudge:
    """Judges host paths, by the name that the command used and by all that it leads to."""

    def __init__(self, home: str, all_homes: Sequence[str]) -> None:
        self._homes = (home, *all_homes)
        self._others = [each for each in all_homes if not within(os.path.realpath(home), each)]
        self._credentials = [f"{h}/{name}" for h in self._homes for name in homes.CREDENTIALS]
        self._credentials += existing(*self._credentials)  # dotfiles are often links
        toolchains = ToolchainSelection(home, all_homes, ())
        toolchains.add_path()
        toolchains.add_python()
        self._programs = [*toolchains.roots, *toolchains.env["PATH"].split(":"), *FOLDERS]
        self._umask = os.umask(0o077)
        os.umask(self._umask)

    def why_withheld(self, path: str, writable: bool) -> str | None:
        """What speaks against showing an existing path, or None if nothing does."""
        names = [path, *links_and_target(path)]
        real = names[-1]
        if any(within(home, name) for home in self._homes for name in (path, real)):
            return "it is a whole home, or holds one"
        if any(map(self._is_named_as_credential, names)):
            return "it is a credential, or holds one"
        if any(within_any(name, self._others) for name in names):
            return "it lies in another user's home"
        if writable and any(map(self._is_run_by_host, (path, real))):
            return "the host runs or trusts what is there"
        if os.path.isdir(real):
            if self._is_shared(path) or self._is_shared(real):
                return "it is a folder that many programs share"
            return self._why_folder_is_withheld(real)
        if not os.path.isfile(real):
            return "it is a socket, a pipe or a device"
        return self._why_file_is_withheld(real, is_searched=True)

    def _is_named_as_credential(self, path: str) -> bool:
        return (
            within_any(path, self._credentials)
            or credentials.is_credential(path)
            or sensitive.is_credential(path)
            or risks.holds_credentials(path)
            or bool(_PRIVATE.search(path))
        )

    def _in_home(self, path: str) -> Iterator[str]:
        return (os.path.relpath(path, home) for home in self._homes if within(path, home))

    def _is_shared(self, folder: str) -> bool:
        in_home = any(map(_SHARED_IN_HOME.fullmatch, self._in_home(folder)))
        return in_home or bool(_SHARED.fullmatch(folder))

    def _is_run_by_host(self, path: str) -> bool:
        # Nearly all of a home's dotfiles are settings, which can name a program to run.
        is_setting = any(
            name.startswith(".") and not name.startswith(".cache/") for name in self._in_home(path)
        )
        return (
            is_setting
            or protected.is_protected(path)
            or within_any(path, ("/etc", "/boot", "/var/spool", *self._programs))
            or any(within(programs, path) for programs in self._programs)
        )

    def _why_folder_is_withheld(self, folder: str) -> str | None:
        """Links in it are not followed, since the sandbox cannot follow them out of it either."""
        pending, count = [folder], 0
        while pending:
            try:
                with os.scandir(pending.pop()) as entries:
                    for entry in entries:
                        if (count := count + 1) > MAX_FOLDER_ENTRIES:
                            return f"it has over {MAX_FOLDER_ENTRIES:,} entries, too many to check"
                        if self._is_withheld_entry(entry):
                            return (
                                f"it holds {os.path.relpath(entry.path, folder)}, which is private"
                            )
                        pending += [entry.path] * entry.is_dir(follow_symlinks=False)
            except OSError as error:
                return f"a part of it cannot be checked for credentials: {error.strerror}"
        return None

    def _is_withheld_entry(self, entry: os.DirEntry[str]) -> bool:
        if entry.is_symlink():
            return False
        if self._is_named_as_credential(entry.path):
            return True
        if not entry.is_file():
            return not entry.is_dir()
        is_searched = entry.stat().st_size <= MAX_SEARCHED_BYTES and not _CODE.search(entry.name)
        return bool(self._why_file_is_withheld(entry.path, is_searched))

    def _why_file_is_withheld(self, path: str, is_searched: bool) -> str | None:
        status = os.stat(path)
        # Under a strict umask every file is so, and the mode says nothing.
        if status.st_size and not (status.st_mode | self._umask) & stat.S_IROTH:
            return "its mode keeps it from other users, as a credential's does"
        if is_searched and holds_secret(read_text(path)):
            return "it seems to hold a credential"
        return None


def holds_secret(text: str) -> bool:
    """Whether text has a key, a token of a known form, or a line that sets a password or such."""
    return secrets.is_secret("", text) or any(
        secrets.is_secret(name, value) for name, value in _ASSIGNMENT.findall(text)
    )
