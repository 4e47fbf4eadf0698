"""The paths in a workspace that the policy treats specially, as relative names."""

from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from fumehood.capabilities.workspace.protection.paths import Protection
from fumehood.policies.spec import ContainerSpec
from fumehood.runtimes.host.survey import Survey


class SpecialPaths(NamedTuple):
    root: str
    protected: list[str]  # by a link or a setting, rather than by name
    lifted: list[str]  # exempt from protection, as filesystem.write names them
    hidden: list[str]
    mounted: list[str]  # shown from the host by a mount of their own

    def protection(self) -> Protection:
        linked = (f"{self.root}/{name}" for name in self.protected)
        return Protection(linked, (f"{self.root}/{name}" for name in self.lifted))


def below(root: str, paths: Iterable[str]) -> list[str]:
    top = f"{root.rstrip('/')}/"
    return [path.removeprefix(top) for path in paths if path.startswith(top)]


def special_paths(spec: ContainerSpec, protected: Iterable[str] = ()) -> SpecialPaths:
    assert spec.workspace
    root = spec.workspace.path
    return SpecialPaths(
        root,
        below(root, (*spec.sharing.protected, *protected)),
        below(root, spec.sharing.lifted),
        below(root, (*spec.hidden, *spec.scratch)),
        below(root, (bind.target for bind in spec.binds)),
    )


def surveyed_paths(spec: ContainerSpec, state_dir: Path) -> SpecialPaths:
    """With what the host's protected links lead to now. This scans the folder."""
    assert spec.workspace
    root = spec.workspace.path
    if not Path(root).is_dir():  # a snapshot outlives the host's folder
        return special_paths(spec)
    survey = Survey(root, state_dir)
    return special_paths(spec, survey.linked(survey.refresh(), spec.sharing.hooks, [root]).paths)
