"""What holds in a sandbox with no namespaces, for `controls.judge`."""

from collections.abc import Mapping

from fumehood.policies.spec import ContainerSpec
from fumehood.runtimes.adapter import Cause, WorkspaceAccess
from fumehood.runtimes.controls import WATCHED_SCRATCH, Evidence, HostUser, Reading
from fumehood.runtimes.landlock import kernel
from fumehood.runtimes.landlock.identity import Identity


def evidence_of(
    spec: ContainerSpec,
    who: Identity,
    abi: int,
    access: WorkspaceAccess,
    limits: Mapping[str, Reading | Cause],
) -> Evidence:
    scratch: Reading | Cause = Reading(spec.limits.scratch or 0, WATCHED_SCRATCH)
    if spec.scratch_is_in_memory:
        why = "landlock keeps scratch on disk, where the limit is watched and is no hard bound"
        scratch = Cause(why, 'set filesystem.scratch = "disk"')
    lacks = (
        f"landlock is a weaker tier: Landlock (ABI {abi}), seccomp and a broker keep the host's "
        "files, network and processes closed, but it shares the host name and ids"
    )
    if alone := kernel.left_to_seccomp(abi):
        lacks += f"; this Landlock does not back the broker up for {', '.join(alone)}"
    exposed = "this kernel cannot sign TCP, so the host's programs can connect to those ports"
    return Evidence(
        runtime="landlock",
        namespaces="",
        user=HostUser(who.uid, "on the host, with no capability", who.why_root),
        workspace_access=access,
        limits={**limits, "limits.scratch": scratch},
        network="a broker connects sockets only to the sandbox's own TCP ports; UDP cannot send",
        is_brokered=True,
        has_mounts=False,
        notes={} if kernel.signs_segments() else {"network": exposed},
        faults={"namespaces": Cause(lacks, "allow namespaces, as doctor says for builtin")},
    )
