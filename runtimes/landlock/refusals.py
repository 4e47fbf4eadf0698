"""What a sandbox may ask for that landlock cannot give."""

from collections.abc import Iterator

from fumehood.policies.disk import ROOT_VOLUME
from fumehood.policies.spec import ContainerSpec, HostRoot
from fumehood.runtimes.adapter import Cause, RuntimeUnavailableError

_ELSEWHERE = "or use a runtime that has namespaces"
_LIMITS = ("limits.memory", "limits.cpus", "limits.processes", "limits.scratch")


def refuse_unfit(spec: ContainerSpec) -> None:
    for cause in _refusals(spec):
        raise RuntimeUnavailableError("landlock", cause)


def _refusals(spec: ContainerSpec) -> Iterator[Cause]:
    if not spec.allows_landlock:
        required = ", ".join(f'"{name}"' for name in _LIMITS if name not in spec.optional)
        also = required and f", and on a host that cannot hold limits, optional = [{required}]"
        yield Cause(
            "it is a weaker tier, which the policy does not accept",
            "in a policy file of your own, which can extend this one, set allow_landlock = true "
            f"under [enforcement]{also}",
        )
    if not isinstance(spec.root, HostRoot):
        yield Cause(f"it cannot run an image, such as {spec.root!r}", f"give none, {_ELSEWHERE}")
    if spec.can_switch_users:
        yield Cause("it has no root inside", f'set user = "default", {_ELSEWHERE}')
    if spec.root_writable:
        yield Cause("it has no writable root", f'set filesystem.root = "read-only", {_ELSEWHERE}')
    for path in spec.disk.volumes.keys() - {ROOT_VOLUME, spec.disk.workspace}:
        yield Cause(f"the snapshot has changed {path}", f"make it again without that, {_ELSEWHERE}")
