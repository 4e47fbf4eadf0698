"""The default settings and policy, ready made.

They need no checking, and loading pydantic to check them is a third of `fumehood run`'s time.
These stand in for SandboxConfig and Policy as far as a holder reads them; a test keeps them equal.
"""

from pathlib import Path
from types import SimpleNamespace as Table
from typing import Any, NamedTuple

from fumehood.policies.schema import LIMIT_FORMATS


class StockPolicy:
    files = ()
    digest = "sha256:c1b299ecf1f28755b8f6127b976c82e9062a35635fc0f7e2ad97625bff3fc73e"
    user = "default"
    filesystem = Table(
        workspace="read-write",
        copy_workspace=False,
        root="read-only",
        toolchains=True,
        read=(),
        write=(),
        hide=(),
    )
    network = Table(mode="allowlist", allow=())
    limits = Table(
        memory=4 << 30,
        cpus=None,
        processes=4096,
        scratch=2 << 30,
        output=64 << 20,
        timeout=600.0,
        max_timeout=None,
    )
    environment = Table(pass_=(), set={})
    commands = Table(allow=(), ask=(), deny=())
    enforcement = Table(
        optional=(
            "filesystem.setuid",
            *("limits.cpus", "limits.memory", "limits.processes", "limits.scratch"),
            *("process_tracking", "user"),
        )
    )

    def __init__(self) -> None:
        self.secrets: dict[str, Any] = {}

    def to_dict(self) -> dict[str, Any]:
        limits = {
            k: LIMIT_FORMATS[k](v) if v else "unlimited" for k, v in vars(self.limits).items()
        }
        return {
            "version": 1,
            "extends": "none",
            "user": self.user,
            "filesystem": vars(self.filesystem),
            "network": vars(self.network),
            "limits": limits,
            "environment": {"pass": self.environment.pass_, "set": self.environment.set},
            "secrets": self.secrets,
            "commands": vars(self.commands),
            "enforcement": vars(self.enforcement),
        }


class StockConfig(NamedTuple):
    state_dir: Path
    workspace: Path | None = None
    runtime: str = "auto"
    policy: StockPolicy = StockPolicy()
    image: None = None
    fresh_per_command: bool = False
    track_changes: bool = False
    expect_policy: None = None
    keep_for: float = 7 * 24 * 3600
    keep_size: int = 2 << 30
