"""The paths in a workspace that the policy treats specially, as relative names."""

import os
import re
from collections.abc import Iterable
from typing import NamedTuple

from fumehood.policies.spec import ContainerSpec


class SpecialPaths(NamedTuple):
    root: str
    protected: list[str]  # by a link or a setting, rather than by name
    lifted: list[str]  # exempt from protection, as filesystem.write names them
    hidden: list[str]
    mounted: list[str]  # shown from the host by a mount of their own


def host_mounts(root: str) -> list[str]:
    """Other file systems mounted below `root`. An overlay shows nothing of them."""
    with open("/proc/self/mountinfo", "rb") as table:
        escaped = [line.split(b" ")[4] for line in table]
    points = (re.sub(rb"\\([0-7]{3})", lambda m: bytes([int(m[1], 8)]), e) for e in escaped)
    return _below(root, map(os.fsdecode, points))


def _below(root: str, paths: Iterable[str]) -> list[str]:
    return [path[len(root) + 1 :] for path in paths if path.startswith(f"{root}/")]


def special_paths(spec: ContainerSpec, protected: Iterable[str] = ()) -> SpecialPaths:
    assert spec.workspace
    root = spec.workspace.path
    return SpecialPaths(
        root,
        _below(root, (*spec.sharing.protected, *protected)),
        _below(root, spec.sharing.lifted),
        _below(root, (*spec.hidden, *spec.scratch)),
        _below(root, (bind.target for bind in spec.binds)),
    )
