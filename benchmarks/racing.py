"""Times contenders in turn, so that whatever else the machine does falls on all alike."""

import random
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass

_TURNS = 10


@dataclass
class Race:
    title: str
    samples: dict[str, list[float]]  # milliseconds; the first contender is the yardstick

    def median(self, name: str) -> float:
        return statistics.median(self.samples[name])

    def table(self) -> str:
        yardstick = self.median(next(iter(self.samples)))
        rows = [f"| {self.title} | runs | median ms | p99 ms | ratio |", "|---|--:|--:|--:|--:|"]
        for name, times in self.samples.items():
            median, p99 = self.median(name), sorted(times)[int(len(times) * 0.99)]
            rows.append(
                f"| {name} | {len(times)} | {median:.2f} | {p99:.2f} | {median / yardstick:.2f} |"
            )
        return "\n".join(rows)


def race(
    title: str,
    contenders: dict[str, tuple[Callable[[], object], int]],
    before_each: Callable[[], object] = lambda: None,
) -> Race:
    """Each contender comes with its number of runs. One that cannot run is named and left out."""
    samples: dict[str, list[float]] = {}
    for name, (work, _) in contenders.items():
        try:
            before_each()
            work()
            samples[name] = []
        except Exception as error:
            print(f"{name} cannot run here: {error!r:.300}")
    order, chance = list(samples), random.Random(0)
    for turn in range(_TURNS):
        chance.shuffle(order)
        for name in order:
            work, runs = contenders[name]
            while len(samples[name]) < runs * (turn + 1) // _TURNS:
                before_each()
                began = time.perf_counter()
                work()
                samples[name].append((time.perf_counter() - began) * 1000)
    finished = Race(title, samples)
    print(finished.table(), end="\n\n", flush=True)
    return finished


def draw(races: list[Race], path: str) -> None:
    import matplotlib.pyplot as plot

    heights = [len(each.samples) for each in races]
    figure, axes = plot.subplots(
        len(races), figsize=(8, 0.3 * sum(heights) + 2), sharex=True, height_ratios=heights
    )
    for each, panel in zip(races, axes, strict=True):
        names = sorted(each.samples, key=each.median, reverse=True)
        colours = ["#0b6e99" if "fumehood" in name else "#aab4bb" for name in names]
        bars = panel.barh(
            [name.replace("`", "") for name in names],
            list(map(each.median, names)),
            color=colours,
            log=True,
        )
        panel.bar_label(bars, fmt=lambda ms: f"{ms:.1f}" if ms < 100 else f"{ms:.0f}", padding=3)
        panel.set_title(each.title, loc="left", fontweight="bold")
        panel.spines[["top", "right"]].set_visible(False)
    axes[-1].set_xlabel("median, in milliseconds (log scale)")
    figure.tight_layout()
    figure.savefig(path, dpi=90)
