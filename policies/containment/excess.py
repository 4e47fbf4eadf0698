"""What a comparison finds, and what it needs to know of the host."""

from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple, Protocol

from fumehood.policies.places import Keys


class Excess(NamedTuple):
    """One thing that the inner policy allows and the outer one does not."""

    key: Keys
    found: str  # completes "the policy ..."
    entry: str = ""  # of the key's list
    # An "access" is an entry or a value of the inner policy, and a "guard" is an entry of the
    # outer one that is missing.
    kind: Literal["access", "guard", "limit"] = "access"
    # The keys of the outer policy that say no, most telling first, where they are not `key`.
    bounds: tuple[Keys, ...] = ()


class Host(Protocol):
    """Where one policy's paths lead. All that it gives is absolute and normalised."""

    @property
    def workspace(self) -> str | None: ...

    @property
    def home(self) -> str: ...

    @property
    def homes(self) -> Sequence[str]:
        """Every home. One is hidden unless the policy names it."""

    @property
    def also_shown(self) -> Sequence[str]:
        """The folders that the sandbox may see though its policy names none: the toolchains."""

    def locate(self, written: str) -> str | None:
        """Where an entry of `filesystem.read` or `.write` leads, or None if it shows nothing."""

    def credentials(self, tree: str, named: Sequence[str]) -> Iterable[str]:
        """What is hidden unasked in a shown tree. Another policy names `named` inside it."""
