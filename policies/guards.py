"""Work out what to cover up, make read-only and pin, given the folders that a sandbox is shown.

Mounts are made outermost first, so the innermost one that holds a path decides what it is.
"""

from collections.abc import Iterable, Iterator, Sequence

from fumehood.policies.facts import HostFacts
from fumehood.policies.paths import between, within, within_any
from fumehood.policies.spec import Bind


class Guards:
    def __init__(self, facts: HostFacts, shown: Sequence[Bind]) -> None:
        self._shown = shown
        self._binds = {bind.target: bind for bind in shown}
        sources = {bind.source for bind in shown}
        homes = (home for home in facts.homes if home not in sources)
        wholly = {bind.target for bind in shown if within_any(bind.source, facts.hidden)}
        self._hidden = wholly | set(self._inside((*facts.hidden, *homes)))
        tops = sorted(path for path in self._hidden if not self._covered(path, self._hidden))
        # A home with something shown inside it cannot be covered up, so scratch replaces it.
        holding = {folder for path in self._binds.keys() - wholly for folder in between("", path)}
        self.emptied = tuple(path for path in tops if path in holding)
        self.hidden = tuple(path for path in tops if path not in holding)
        self._protected = set(self._inside(facts.protected)) - self._hidden

    def within_binds(self, binds: Iterable[Bind]) -> tuple[tuple[str, ...], tuple[str, ...]]:
        """What to make read-only in these, and the parents to pin, so no rename sets it aside."""
        writable = {bind for bind in binds if bind.writable}
        guards = self._protected | self._hidden
        read_only, pinned = set(), set()
        for path in guards | self._binds.keys():
            holder = self._holder(path)
            if holder in writable and not self._covered(path, guards):
                pinned.update(between(holder.target, path))
                if path in self._protected and path not in self._binds:
                    read_only.add(path)
            if path in self._protected and self._binds.get(path) in writable:
                read_only.add(path)
        return tuple(sorted(read_only)), tuple(sorted(pinned))

    def _inside(self, host_paths: Iterable[str]) -> Iterator[str]:
        """Every place where these host paths appear."""
        for path in host_paths:
            for bind in self._shown:
                if within(path, bind.source):
                    yield bind.target + path.removeprefix(bind.source)

    def _holder(self, path: str) -> Bind | None:
        return next((self._binds[f] for f in between("", path)[::-1] if f in self._binds), None)

    def _covered(self, path: str, guards: set[str]) -> bool:
        """Whether one of the guards lies over a path, with no bind in between."""
        holder = self._holder(path)
        above = [holder.target, *between(holder.target, path)] if holder else []
        return not guards.isdisjoint(above)
