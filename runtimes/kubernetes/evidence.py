"""Collects a pod's evidence for `controls.judge`.

It reads the pod as admitted, because webhooks may change the one that we sent.
"""

from collections.abc import Iterator

from kubernetes.utils.quantity import parse_quantity

from fumehood.policies.mounts import in_memory_bytes
from fumehood.policies.spec import ContainerSpec
from fumehood.runtimes.adapter import Cause
from fumehood.runtimes.controls import Evidence, HostUser, Reading
from fumehood.runtimes.kubernetes.causes import NO_PROCESS_LIMIT, Pod
from fumehood.runtimes.kubernetes.manifest import INSTALL, RELAY, SANDBOX, mount_plan
from fumehood.runtimes.kubernetes.preamble import Introduction, IpAccess

_EXEMPT = "exempt the namespace from that webhook"
_OTHER_CLASS = "use another runtime class"


def pod_evidence(spec: ContainerSpec, pod: Pod, inside: Introduction) -> Evidence:
    pod_spec = pod["spec"]
    own = next(container for container in pod_spec["containers"] if container["name"] == SANDBOX)
    security_context = pod_spec.get("securityContext", {}) | own.get("securityContext", {})
    changes = {
        "namespaces": [
            k for k in ("hostPID", "hostIPC", "shareProcessNamespace") if pod_spec.get(k)
        ],
        "capabilities": _changed_capabilities(spec, security_context),
        "network": _changed_network(pod_spec),
        "filesystem.root": _changed_root(spec, own, security_context),
    }
    faults = {
        name: Cause(f"the cluster changed the pod ({', '.join(changed)})", _EXEMPT)
        for name, changed in changes.items()
        if changed
    }
    if not inside.filtered:
        faults["seccomp"] = Cause("the pod's runtime applied no profile", _OTHER_CLASS)
    if inside.ip_access == IpAccess.ANYWHERE:
        faults["network"] = Cause("the guest could not set its seccomp filter", _OTHER_CLASS)
    network = "seccomp refuses every IP socket; this pod cannot have even loopback"
    if inside.ip_access == IpAccess.LOOPBACK:
        network = "seccomp allows no IP socket but TCP over IPv4, bound to the loopback device"
    why_root = Cause("the pod runs as root", 'use user = "default"')
    return Evidence(
        runtime="kubernetes",
        namespaces="a pod's mount, pid, ipc and uts namespaces",
        user=HostUser(security_context.get("runAsUser") or 0, "on the node", why_root),
        workspace_access=mount_plan(spec).workspace_access,
        limits=dict(_limits(own.get("resources", {}).get("limits", {}), inside))
        | {"limits.scratch": _scratch(spec, inside)},
        network=network,
        other_seccomp="the container runtime's default profile, in place of fumehood's allowlist",
        root_writes_go_to="the node's disk",
        needs_image=True,
        faults=faults,
    )


def _changed_capabilities(spec: ContainerSpec, security_context: Pod) -> list[str]:
    listed = security_context.get("capabilities", {})
    changes = [name for name in listed.get("add", ()) if f"CAP_{name}" not in spec.capabilities]
    if "ALL" not in listed.get("drop", ()):
        changes.append("capabilities.drop")
    if security_context.get("allowPrivilegeEscalation", True):
        changes.append("allowPrivilegeEscalation")
    return changes


def _changed_network(pod_spec: Pod) -> list[str]:
    """The cluster's changes that could open the network.

    An added container counts, since it shares loopback and abstract Unix sockets.
    """
    sidecars = [c for c in pod_spec.get("initContainers", ()) if c.get("restartPolicy") == "Always"]
    names = [container["name"] for container in (*pod_spec["containers"], *sidecars)]
    changes = [f"container {name}" for name in names if name not in (INSTALL, SANDBOX, RELAY)]
    return [*changes, "hostNetwork"] if pod_spec.get("hostNetwork") else changes


def _changed_root(spec: ContainerSpec, own: Pod, security_context: Pod) -> list[str]:
    added = [m for m in own["volumeMounts"] if m["name"] not in ("guest", "scratch", "shm", "etc")]
    changes = [f"a mount at {mount['mountPath']}" for mount in added]
    if not spec.root_writable and not security_context.get("readOnlyRootFilesystem"):
        changes.append("readOnlyRootFilesystem")
    return changes


def _limits(admitted: Pod, inside: Introduction) -> Iterator[tuple[str, Reading | Cause]]:
    for name, resource in (("limits.memory", "memory"), ("limits.cpus", "cpu")):
        if text := admitted.get(resource):
            amount = float(parse_quantity(text))  # type: ignore[no-untyped-call]
            yield name, Reading(amount, f"the container's {resource} limit of {text}", _EXEMPT)
        else:
            yield name, Cause(f"the cluster took away the pod's {resource} limit", _EXEMPT)
    yield "limits.processes", NO_PROCESS_LIMIT


def _scratch(spec: ContainerSpec, inside: Introduction) -> Reading:
    if not spec.scratch_is_in_memory:
        return Reading(spec.limits.scratch or 0, "on the node's disk, and watched by the guest")
    cut = "" if in_memory_bytes(spec.limits) == spec.limits.scratch else ", cut to half the memory"
    size = inside.scratch_bytes
    return Reading(size, f"one tmpfs of {size} bytes{cut}", _OTHER_CLASS)
