"""What a pod enforces: read from the pod as admitted, since webhooks may change ours."""

from collections.abc import Iterator

from kubernetes.utils.quantity import parse_quantity

from fumehood.policies.report import Control
from fumehood.policies.spec import ContainerSpec
from fumehood.runtimes.adapter import DEFAULT_IMAGE
from fumehood.runtimes.host.controls import file_controls
from fumehood.runtimes.kubernetes.causes import Pod
from fumehood.runtimes.kubernetes.introduction import Introduction, Reach
from fumehood.runtimes.kubernetes.manifest import INSTALL, RELAY, SANDBOX

_CHANGED = "the cluster changed the pod ({}). Fix: exempt the namespace from that webhook"
_LARGEST_PAGE = 64 << 10  # a tmpfs rounds its size up
NO_PROCESS_LIMIT = Control(
    "limits.processes",
    False,
    "Kubernetes has no process limit for one pod. Fix: set podPidsLimit on the nodes",
)


def pod_controls(spec: ContainerSpec, pod: Pod, inside: Introduction) -> Iterator[Control]:
    whole = pod["spec"]
    own = next(container for container in whole["containers"] if container["name"] == SANDBOX)
    rights = whole.get("securityContext", {}) | own.get("securityContext", {})

    shared = [k for k in ("hostPID", "hostIPC", "shareProcessNamespace") if whole.get(k)]
    yield _unless(shared, "namespaces", "a pod's mount, pid, ipc and uts namespaces")
    if uid := rights.get("runAsUser"):
        yield Control("user", True, f"uid {uid} on the node")
    else:
        yield Control("user", False, 'commands are uid 0 on the node. Fix: use user = "default"')
    yield _capabilities(spec, rights)
    yield _seccomp(inside)
    if spec.network == "none":
        yield _network(whole, inside)
    yield _root(spec, own, rights)
    yield from file_controls(spec, "copy" if spec.workspace else "none", is_brokered=False)
    yield from _limits(spec, own.get("resources", {}).get("limits", {}), inside)


def _unless(changes: list[str], name: str, detail: str) -> Control:
    return Control(name, not changes, _CHANGED.format(", ".join(changes)) if changes else detail)


def _capabilities(spec: ContainerSpec, rights: Pod) -> Control:
    listed = rights.get("capabilities", {})
    changes = [name for name in listed.get("add", ()) if f"CAP_{name}" not in spec.capabilities]
    if "ALL" not in listed.get("drop", ()):
        changes.append("capabilities.drop")
    if rights.get("allowPrivilegeEscalation", True):
        changes.append("allowPrivilegeEscalation")
    held = ", ".join(spec.capabilities) or "none"
    return _unless(changes, "capabilities", f"{held}; no_new_privs")


def _seccomp(inside: Introduction) -> Control:
    if inside.filtered:
        detail = "the container runtime's default profile, in place of fumehood's allowlist"
        return Control("seccomp", True, detail)
    return Control("seccomp", False, "the pod's runtime applied no profile. Fix: use another class")


def _network(whole: Pod, inside: Introduction) -> Control:
    if inside.reach == Reach.ANYWHERE:
        detail = "the guest could not set its seccomp filter. Fix: use another runtime class"
        return Control("network", False, detail)
    # A neighbour shares loopback and abstract Unix sockets, and may lead out from there.
    lasting = [c for c in whole.get("initContainers", ()) if c.get("restartPolicy") == "Always"]
    names = [container["name"] for container in (*whole["containers"], *lasting)]
    changes = [f"container {name}" for name in names if name not in (INSTALL, SANDBOX, RELAY)]
    changes += ["hostNetwork"] if whole.get("hostNetwork") else []
    detail = "seccomp refuses every IP socket; this pod cannot have even loopback"
    if inside.reach == Reach.LOOPBACK:
        detail = "seccomp allows no IP socket but TCP over IPv4, bound to the loopback device"
    return _unless(changes, "network", detail)


def _root(spec: ContainerSpec, own: Pod, rights: Pod) -> Control:
    added = [m for m in own["volumeMounts"] if m["name"] not in ("guest", "scratch", "etc")]
    changes = [f"a mount at {mount['mountPath']}" for mount in added]
    if not spec.root_writable and not rights.get("readOnlyRootFilesystem"):
        changes.append("readOnlyRootFilesystem")
    detail = "writes are thrown away with the pod" if spec.root_writable else "read-only"
    if not isinstance(spec.root, str):
        detail += f"; no image was given, so it is {DEFAULT_IMAGE}"
    return _unless(changes, "filesystem.root", detail)


def _limits(spec: ContainerSpec, admitted: Pod, inside: Introduction) -> Iterator[Control]:
    limits = spec.limits
    wanted = (("limits.memory", "memory", limits.memory), ("limits.cpus", "cpu", limits.cpus))
    for name, resource, most in wanted:
        if most is not None:
            amount = admitted.get(resource)
            holds = amount and float(parse_quantity(amount)) <= most + 0.001  # type: ignore[no-untyped-call]
            changes = [] if holds else [f"{resource} limit {amount}"]
            yield _unless(changes, name, f"the container's {resource} limit of {amount}")
    if limits.processes is not None:
        yield NO_PROCESS_LIMIT
    if limits.scratch is None:
        return
    if spec.root_writable:
        detail = 'writes to the root are not counted. Fix: use filesystem.root = "read-only"'
        yield Control("limits.scratch", False, detail)
    elif 0 < inside.scratch_bytes < limits.scratch + _LARGEST_PAGE:
        yield Control("limits.scratch", True, f"one tmpfs of {inside.scratch_bytes} bytes")
    else:
        detail = "the pod's runtime did not size its tmpfs. Fix: use another runtime class"
        yield Control("limits.scratch", False, detail)
