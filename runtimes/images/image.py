"""An image that is ready to be a root."""

import contextlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Contents:
    env: Mapping[str, str] = field(default_factory=dict)
    working_dir: str = ""
    size: int = 0


@dataclass
class Image:
    """An unpacked image, which the store keeps until `release` is called."""

    root: str
    contents: Contents = field(default_factory=Contents)
    digest: str | None = None  # None for a root folder that is used in place
    holds: contextlib.ExitStack = field(default_factory=contextlib.ExitStack)

    def release(self) -> None:
        self.holds.close()


def variables(entries: Iterable[str] | None) -> dict[str, str]:
    """Parse the NAME=VALUE entries of an image's `Env`."""
    pairs = (entry.partition("=") for entry in entries or ())
    return {name: value for name, equals, value in pairs if name and equals}
