"""A host of which nothing is known, for comparing two files away from where they will be used."""

import posixpath
import re
from collections.abc import Iterator, Sequence

from fumehood.policies.paths import within

_HOME = re.compile(r"/root(?=/|$)|/(home|Users)/[^/]+")


class AnyHost:
    """Its workspace and home have made-up paths, which no policy can spell. It has no links."""

    workspace = "/\0workspace"
    home = "/\0home"
    also_shown = (home,)  # a toolchain may lie anywhere in it

    def __init__(self, entries: Sequence[str]) -> None:
        """`entries` are the paths that either policy names."""
        paths = filter(None, map(self.locate, entries))
        self.homes = (self.home, *(found[0] for found in map(_HOME.match, paths) if found))

    def locate(self, written: str) -> str | None:
        if written.startswith("/"):
            return posixpath.normpath("/" + written.lstrip("/"))
        first, _, rest = written.partition("/")
        top, name = (self.home, rest.lstrip("/")) if first == "~" else (self.workspace, written)
        name = posixpath.normpath(name)
        if name.split("/")[0] == ".." or (first != "~" and first.startswith("~")):
            return f"{top}{name.replace('/', '|')}"  # somewhere else, and in no other path
        return posixpath.normpath(f"{top}/{name}")

    def credentials(self, tree: str, named: Sequence[str]) -> Iterator[str]:
        """Any file of a workspace may be one, and any dot file of a home or a repository."""
        for path in named:
            name = path.removeprefix(tree)
            is_dot_file = name.startswith("/.") if tree in self.homes else within(name, "/.git")
            if is_dot_file or tree == self.workspace:
                yield path
