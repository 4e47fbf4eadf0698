"""List a hostile folder tree within a budget."""

import itertools
import os

from fumehood.policies.errors import StartError

MAX_ENTRIES = 20_000_000  # up to a minute's work


class Scan:
    """Lists folders, and raises after MAX_ENTRIES: stopping early would leave paths unguarded."""

    def __init__(self, purpose: str, fix: str) -> None:
        self._purpose, self._fix = purpose, fix
        self._left = MAX_ENTRIES

    def entries(self, folder: str) -> list[os.DirEntry[str]]:
        try:
            with os.scandir(folder) as listing:
                found = list(itertools.islice(listing, self._left + 1))
        except PermissionError:
            if self._could_open(folder):
                raise StartError(
                    f"cannot list {folder!r} to {self._purpose}. Make it readable (chmod u+rx)."
                ) from None
            return []
        except OSError:
            return []
        self._spend(len(found), folder)
        return found

    def _spend(self, cost: int, path: str) -> None:
        self._left -= cost
        if self._left < 0:
            raise StartError(
                f"gave up at {path!r} after looking at {MAX_ENTRIES:,} files "
                f"to {self._purpose}. {self._fix}"
            )

    @staticmethod
    def _could_open(folder: str) -> bool:
        """Whether a command could enter the folder: by search permission, or by using chmod."""
        try:
            return os.access(folder, os.X_OK) or os.stat(folder).st_uid == os.geteuid()
        except OSError:
            return False
