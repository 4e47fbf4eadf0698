"""Work out what to cover up, given the folders that a sandbox is shown.

Mounts are made outermost first, so the innermost one that holds a path decides what it is.
"""

from collections.abc import Iterable, Iterator, Sequence

from fumehood.policies.facts import HostFacts
from fumehood.policies.paths import between, within, within_any
from fumehood.policies.spec import Bind


class Guards:
    """The mounts that keep hidden paths out of sight, by their paths inside the sandbox.

    Attributes:
        hidden: The paths to cover with an empty mount.
        emptied: The homes to replace with scratch, because something inside them is shown.
        stand_ins: The files to show in place of hidden ones.
    """

    def __init__(self, facts: HostFacts, shown: Sequence[Bind]) -> None:
        self._shown = shown
        self._binds = {bind.target: bind for bind in shown}
        sources = {bind.source for bind in shown}
        homes = (home for home in facts.homes if home not in sources)
        hidden_binds = {bind.target for bind in shown if within_any(bind.source, facts.hidden)}
        self._hidden = hidden_binds | set(self._inside((*facts.hidden, *homes)))
        tops = sorted(path for path in self._hidden if not self._covered(path, self._hidden))
        # A home with something shown inside it cannot be covered up, so scratch replaces it.
        bind_parents = {
            folder for path in self._binds.keys() - hidden_binds for folder in between("", path)
        }
        self.emptied = tuple(path for path in tops if path in bind_parents)
        self.hidden = tuple(path for path in tops if path not in bind_parents)
        self.stand_ins = {
            path: stand_in
            for host_path, stand_in in facts.stand_ins.items()
            for path in self._inside([host_path])
            if within_any(path, self.hidden)
        }

    def _inside(self, host_paths: Iterable[str]) -> Iterator[str]:
        """Yield each path inside the sandbox at which one of these host paths appears."""
        for path in host_paths:
            for bind in self._shown:
                if path.startswith(bind.source) and within(path, bind.source):  # the first is quick
                    yield bind.target + path.removeprefix(bind.source)

    def _enclosing_bind(self, path: str) -> Bind | None:
        return next((self._binds[f] for f in between("", path)[::-1] if f in self._binds), None)

    def _covered(self, path: str, guards: set[str]) -> bool:
        """Whether one of `guards` is a parent of `path`, with no bind mounted in between."""
        holder = self._enclosing_bind(path)
        above = [holder.target, *between(holder.target, path)] if holder else []
        return not guards.isdisjoint(above)
