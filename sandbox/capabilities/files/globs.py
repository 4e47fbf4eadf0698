"""Shell-style patterns over relative names: `*` stays within a folder, and `**` spans them."""

from fnmatch import fnmatchcase

from fumehood.policies.errors import UsageError


class Glob:
    def __init__(self, pattern: str) -> None:
        self._parts = [part for part in pattern.split("/") if part not in ("", ".")]
        if pattern.startswith("/") or ".." in self._parts or not self._parts:
            raise UsageError(
                f"the pattern {pattern!r} must name something below the folder that is "
                "downloaded: write it like 'dist/*.whl', with no leading '/' and no '..'"
            )

    def matches(self, name: str) -> bool:
        """Whether `name` matches, or lies in a folder that does."""
        return len(self._parts) in self._positions_after(name)

    def may_match_in(self, folder: str) -> bool:
        return bool(self._positions_after(folder))

    def _positions_after(self, name: str) -> set[int]:
        """Return every index in the pattern's parts that matching `name` can reach."""
        positions = self._past_stars({0})
        for part in name.split("/"):
            if len(self._parts) in positions and self._parts[-1] != "**":
                break
            positions = self._past_stars(
                {at + (self._parts[at] != "**") for at in positions if self._part_matches(at, part)}
            )
        return positions

    def _part_matches(self, at: int, part: str) -> bool:
        if at == len(self._parts) or (part[0] == "." and self._parts[at][0] != "."):
            return False
        return part == self._parts[at] or fnmatchcase(part, self._parts[at])

    def _past_stars(self, positions: set[int]) -> set[int]:
        for at, part in enumerate(self._parts):
            if at in positions and part == "**":
                positions.add(at + 1)
        return positions

    @property
    def base(self) -> str:
        """The pattern's leading parts that have no wildcard.

        Every match is at or below this path.
        """
        wild = [any(sign in part for sign in "*?[") for part in self._parts]
        return "/".join(self._parts[: wild.index(True)] if any(wild) else self._parts)
