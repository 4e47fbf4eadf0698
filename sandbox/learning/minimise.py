"""Takes entries out of a passing set until each one left is needed. It runs nothing itself."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Generic, TypeVar

T = TypeVar("T", bound=Hashable)


class Minimiser(Generic[T]):
    """Finds a subset that passes, and that fails without any one of its entries.

    An entry can also make a command fail, as a read-only cache does. So a failure without an entry
    counts only for the very set that is left in the end, and no set is tried twice.

    Attributes:
        kept: The smallest set so far that is known to pass.
    """

    def __init__(self, passing: Sequence[T], failing: Iterable[Iterable[T]] = ()) -> None:
        """`passing` comes with the likeliest waste first. `failing` are sets already tried."""
        self.kept = list(passing)
        self._failing = set(map(frozenset, failing))

    @property
    def untried(self) -> list[T]:
        """The kept entries that are not yet shown to be needed."""
        return [each for each in self.kept if frozenset(self.kept) - {each} not in self._failing]

    def run(self, passes_without: Callable[[list[T]], bool], max_runs: int) -> None:
        """Try removals. `passes_without` gets the entries to leave out of `kept`.

        The number taken out at once doubles after a pass and halves after a failure. So n needed
        entries cost n runs, and a stretch of n needless ones about log2(n).
        """
        step, suspected = 1, set[T]()
        while (untried := self.untried) and max_runs > 0:
            # What failed before is tried again last, when no other removal can outdate the result.
            dropped = ([each for each in untried if each not in suspected] or untried)[:step]
            rest = [each for each in self.kept if each not in dropped]
            if frozenset(rest) not in self._failing:
                max_runs -= 1
                if passes_without(dropped):
                    self.kept, step = rest, 2 * step
                    continue
            self._failing.add(frozenset(rest))
            suspected.update(dropped if len(dropped) == 1 else ())
            step = max(1, len(dropped) // 2)
