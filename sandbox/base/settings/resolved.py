"""Settings as plain, frozen data: checked, and with their policy loaded."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from fumehood.policies.declared import Declared
from fumehood.policies.disk import DiskState
from fumehood.policies.resolved import ResolvedPolicy
from fumehood.policies.units import UNLIMITED

if TYPE_CHECKING:
    from fumehood.runtimes.adapter import Runtime

KEEP_FOR = 7 * 24 * 3600.0
KEEP_SIZE = 2 << 30
KEEP_STOPPED_FOR = 30 * 24 * 3600.0


class SavedDisk(NamedTuple):
    """The files that a sandbox starts from: a snapshot's, looked up, or a stopped sandbox's own."""

    disk: DiskState
    id: str | None = None  # of the snapshot
    # `hiding_of` the policy that it was saved under. Under another, the start takes out what that
    # one hides. With None it takes out nothing.
    hiding: str | None = None


class Settings(NamedTuple):
    """A `SandboxConfig` as the holder and the keeper get it. That class describes each field."""

    policy: ResolvedPolicy
    state_dir: Path
    runtime: "str | Runtime" = "auto"
    image: str | None = None
    workspace: Path | None = None
    fresh_per_command: bool = False
    track_changes: bool = False
    expect_policy: str | None = None
    keep_for: float | None = KEEP_FOR
    keep_size: int | None = KEEP_SIZE
    snapshot: str | SavedDisk | None = None
    keep_stopped_for: float | None = KEEP_STOPPED_FOR
    syslog: str | None = None
    # No config has this. Each path of `filesystem.read` that is a key here is shown writable, by
    # way of the throwaway copy that it maps to.
    throwaway_copies: Mapping[str, str] | None = None
    # No part of a config: the `ChangedHosts.saved` of the sandbox that this one goes on from.
    host_changes: Sequence[tuple[str, bool]] = ()
    declared: Declared | None = None  # no part of a config either

    @property
    def snapshot_key(self) -> str | None:
        """The snapshot's name or id, also where it has been looked up."""
        return self.snapshot.id if isinstance(self.snapshot, SavedDisk) else self.snapshot

    @property
    def runtime_name(self) -> str:
        """The runtime's name, also where it was given as an object."""
        return self.runtime if isinstance(self.runtime, str) else self.runtime.name

    def config_fields(self) -> dict[str, Any]:
        """The fields that a `SandboxConfig` has too."""
        return {name: getattr(self, name) for name in CONFIG_FIELDS}

    def to_arguments(self) -> dict[str, Any]:
        """The arguments of an equal `SandboxConfig`, as JSON values."""
        return self.config_fields() | {
            "policy": self.policy.to_dict(),
            "state_dir": str(self.state_dir),
            "runtime": self.runtime_name,
            "workspace": self.workspace and str(self.workspace),
            "snapshot": self.snapshot_key,
            "keep_for": self.keep_for or UNLIMITED,
            "keep_size": self.keep_size or UNLIMITED,
            "keep_stopped_for": self.keep_stopped_for or UNLIMITED,
        }


_NOT_IN_A_CONFIG = ("throwaway_copies", "host_changes", "declared")
CONFIG_FIELDS = tuple(name for name in Settings._fields if name not in _NOT_IN_A_CONFIG)
