"""The parts of a workspace that the policy treats apart, by their relative names."""

import os
from collections.abc import Iterable
from typing import NamedTuple

from fumehood.policies.model import Policy
from fumehood.policies.spec import ContainerSpec


class Places(NamedTuple):
    root: str
    protected: list[str]  # there at the start, and read-only
    lifted: list[str]  # named in filesystem.write, so not protected
    hidden: list[str]
    mounted: list[str]  # shown from the host by a mount of their own


def places_of(spec: ContainerSpec, policy: Policy) -> Places:
    assert spec.workspace
    root = spec.workspace.path

    def inside(paths: Iterable[str]) -> list[str]:
        return [path[len(root) + 1 :] for path in paths if path.startswith(f"{root}/")]

    written = (os.path.join(root, os.path.expanduser(path)) for path in policy.filesystem.write)
    return Places(
        root,
        inside(spec.workspace.protected),
        inside(map(os.path.realpath, written)),
        inside((*spec.hidden, *spec.scratch)),
        inside(bind.target for bind in spec.binds),
    )
