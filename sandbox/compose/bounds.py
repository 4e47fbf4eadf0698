"""Which of the host's files a Compose file may name: those in its folder, and the policy's."""

import os

from fumehood.building.policy import hidden_in
from fumehood.policies.paths import within, within_any
from fumehood.policies.protected import is_protected
from fumehood.policies.reading import TooLargeError, decode, read_bounded, undecodable
from fumehood.policies.resolved import ResolvedPolicy
from fumehood.runtimes.host.homes import all_homes

MAX_FILE_BYTES = 4 << 20


class Bounds:
    """Each method takes an absolute path, and raises ValueError with the cause and the fix."""

    def __init__(self, folder: str, policy: ResolvedPolicy, state_dir: str) -> None:
        def real(paths: tuple[str, ...]) -> list[str]:
            return [os.path.realpath(os.path.join(folder, os.path.expanduser(p))) for p in paths]

        self.folder, self._state_dir = folder, os.path.realpath(state_dir)
        self._is_wide = any(within(home, folder) for home in ("/", *all_homes()))
        own = [] if self._is_wide else [folder]
        is_writable = policy.filesystem.workspace == "read-write"
        self._writable = real(policy.filesystem.write) + own * is_writable
        self._readable = own + real(policy.filesystem.read) + self._writable
        self.hidden = hidden_in(list(filter(os.path.exists, self._readable)), policy)

    def readable(self, path: str) -> str:
        """Return it with no link left in it."""
        real = os.path.realpath(path)
        if within(real, self._state_dir):
            raise ValueError(f"{real:.200} lies in fumehood's state folder; name another path")
        if within_any(real, self.hidden):
            raise ValueError(f"the policy's filesystem.hide hides {real:.200}; name another path")
        if within_any(real, self._readable):
            return real
        if self._is_wide and within(real, self.folder):
            raise ValueError(
                f"the file's folder, {self.folder}, is or holds a home, so {real:.200} is not its "
                "to use; move the project into a folder of its own"
            )
        raise ValueError(
            f"{real:.200} lies outside the file's folder; list it in the policy's filesystem.read, "
            "or in filesystem.write for a writable mount"
        )

    def writable(self, path: str) -> str:
        if not within_any(real := self.readable(path), self._writable):
            raise ValueError(
                f"the policy does not let it write {real:.200}; mount it with :ro, or list it in "
                "filesystem.write"
            )
        # Mounted by itself, it would not be known for what it is. So a person must name it.
        top = max((each for each in self._writable if within(real, each)), key=len)
        if real != top and is_protected(os.path.relpath(real, top)):
            raise ValueError(
                f"the host runs or trusts what is in {real:.200}; mount it with :ro, or list it in "
                "filesystem.write"
            )
        return real

    def text_of(self, path: str) -> str:
        return text_of(self.readable(path))


def text_of(real_path: str) -> str:
    try:
        return decode(bytes_of(real_path))
    except UnicodeDecodeError as error:
        raise ValueError(undecodable(real_path, error)) from None


def bytes_of(real_path: str) -> bytes:
    try:
        return read_bounded(real_path, MAX_FILE_BYTES, regular_only=True)
    except TooLargeError:
        raise ValueError(f"{real_path} has over {MAX_FILE_BYTES} bytes; shorten it") from None
    except OSError as error:
        raise ValueError(f"cannot read {real_path:.200}: {error.strerror}; check it") from None
