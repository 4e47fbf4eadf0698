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
        return len(self._parts) in self._places_after(name)

    def may_match_in(self, folder: str) -> bool:
        return bool(self._places_after(folder))

    def _places_after(self, name: str) -> set[int]:
        """For each way of reading `name`, how many of the pattern's parts it uses up."""
        places = self._past_stars({0})
        for part in name.split("/"):
            if len(self._parts) in places and self._parts[-1] != "**":
                break
            places = self._past_stars(
                {at + (self._parts[at] != "**") for at in places if self._takes(at, part)}
            )
        return places

    def _takes(self, at: int, part: str) -> bool:
        if at == len(self._parts) or (part[0] == "." and self._parts[at][0] != "."):
            return False
        return part == self._parts[at] or fnmatchcase(part, self._parts[at])

    def _past_stars(self, places: set[int]) -> set[int]:
        for at, part in enumerate(self._parts):
            if at in places and part == "**":
                places.add(at + 1)
        return places

    @property
    def base(self) -> str:
        """The folder, or file, outside which nothing can match."""
        wild = [any(sign in part for sign in "*?[") for part in self._parts]
        return "/".join(self._parts[: wild.index(True)] if any(wild) else self._parts)
