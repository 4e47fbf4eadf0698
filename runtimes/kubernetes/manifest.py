"""From the neutral spec to a pod. No I/O.

The spec's variables stay out of the pod, which others can read: they travel with each command.
"""

import math
import posixpath

from fumehood.policies import etc
from fumehood.policies.errors import EnforcementError, StartError
from fumehood.policies.mounts import (
    GUEST_PATH,
    SHARED_MEMORY,
    MountPlan,
    Placement,
    Scratch,
    in_memory_bytes,
    plan_mounts,
)
from fumehood.policies.oci import kernel_settings
from fumehood.policies.spec import ContainerSpec
from fumehood.runtimes.adapter import DEFAULT_IMAGE
from fumehood.runtimes.guest.binaries import build_id
from fumehood.runtimes.kubernetes.causes import Pod
from fumehood.runtimes.kubernetes.settings import KubernetesSettings

INSTALL, SANDBOX, RELAY = "install", "sandbox", "relay"
CARRIED_GUEST = "/guest"
RECORD = "cluster.json"  # in the site's folder: which cluster the pod is in
# The kubelet ends a pod at its volume's limit, and its files with it. So that is only a backstop.
EVICTION_FACTOR = 2

_SANDBOX_LABEL = "fumehood/sandbox"
_GUEST_FOLDER = posixpath.dirname(GUEST_PATH)
_HELPER_MEMORY, _HELPER_MILLICPUS = 64 << 20, 500
# With no request, Kubernetes would reserve the whole limit for a sandbox that mostly sleeps.
_MEMORY_REQUEST, _MILLICPU_REQUEST = 64 << 20, 50
# Commands have no UDP, so "use-vc" has resolvers ask the guest over TCP.
_OWN_NAME_SERVER = {
    "dnsPolicy": "None",
    "dnsConfig": {"nameservers": [etc.NAME_SERVER], "options": [{"name": "use-vc"}]},
}


def selector(sandbox_id: str) -> str:
    return f"{_SANDBOX_LABEL}={sandbox_id}"


def mount_plan(spec: ContainerSpec) -> MountPlan:
    """A pod sees nothing of this machine, so each of its mounts is a folder of an emptyDir."""
    _refuse_host_paths(spec)
    return plan_mounts(
        spec, Placement(copies={spec.workspace.path: None} if spec.workspace else {})
    )


def build(spec: ContainerSpec, sandbox_id: str, settings: KubernetesSettings) -> Pod:
    if spec.takes_image_user:
        raise EnforcementError(
            'kubernetes cannot run user = "image", as in the preset container: a pod\'s network is '
            "cut off by a filter that needs no_new_privs, so set-id programs cannot work. "
            'Fix: set user = "root", which allows user= too'
        )
    folders = scratch_folders(spec)
    in_memory = spec.scratch_is_in_memory
    wait_seconds = str(settings.start_seconds)
    millicpus = math.ceil(spec.limits.cpus * 1000) if spec.limits.cpus else None
    helper = {
        "image": settings.carrier_image or f"fumehood-guest:{build_id()}",
        "resources": _resources(_HELPER_MEMORY, millicpus and _HELPER_MILLICPUS),
        "securityContext": _security_context((), root_writable=False),
        "terminationMessagePolicy": "FallbackToLogsOnError",
    }
    # The init container makes these folders, so that the user owns them, as git requires.
    shared = [
        m.target for m in mount_plan(spec).mounts if isinstance(m, Scratch) and m.mode & 0o002
    ]
    made = (
        "+" * (spec.can_switch_users and folder in shared) + f"/scratch/{number}"
        for number, folder in enumerate(folders)
    )
    install = helper | {
        "name": INSTALL,
        "command": [CARRIED_GUEST, "install", GUEST_PATH, *made],
        "volumeMounts": [
            {"name": "guest", "mountPath": _GUEST_FOLDER},
            {"name": "scratch", "mountPath": "/scratch"},
        ],
    }
    in_etc = _etc_files(spec)
    sandbox = {
        "name": SANDBOX,
        "image": _image(spec),
        "command": [GUEST_PATH, "serve", wait_seconds, spec.network],
        "resources": _resources(spec.limits.memory, millicpus),
        "securityContext": _security_context(spec.capabilities, spec.root_writable),
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "volumeMounts": [
            {"name": "guest", "mountPath": _GUEST_FOLDER, "readOnly": True},
            *(
                {"name": "scratch", "mountPath": folder, "subPath": str(number)}
                for number, folder in enumerate(folders)
            ),
            *([] if in_memory else [{"name": "shm", "mountPath": SHARED_MEMORY}]),
            *({"name": "etc", "mountPath": f"/etc/{name}", "subPath": name} for name in in_etc),
        ],
    }
    files = [
        {"path": name, "fieldRef": {"fieldPath": f"metadata.annotations['fumehood/{name}']"}}
        for name in in_etc
    ]
    chosen = {
        "runtimeClassName": settings.runtime_class_name,
        "nodeSelector": settings.node_selector,
        "imagePullSecrets": [{"name": name} for name in settings.pull_secrets],
    }
    sysctls = [{"name": name, "value": value} for name, value in kernel_settings(spec).items()]
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {
            "name": f"fumehood-{sandbox_id}",
            "labels": {"app.kubernetes.io/managed-by": "fumehood", _SANDBOX_LABEL: sandbox_id},
            "annotations": {f"fumehood/{name}": text for name, text in in_etc.items()},
        },
        "spec": {
            "restartPolicy": "Never",
            "activeDeadlineSeconds": settings.deadline_seconds,
            "terminationGracePeriodSeconds": 1,
            "automountServiceAccountToken": False,
            "enableServiceLinks": False,
            "hostname": spec.hostname,
            "securityContext": {
                "runAsUser": spec.user.uid,
                "runAsGroup": spec.user.gid,
                "runAsNonRoot": spec.user.uid != 0,
                "seccompProfile": {"type": "RuntimeDefault"},
                **({"sysctls": sysctls} if sysctls else {}),
            },
            **(_OWN_NAME_SERVER if spec.network == "none" else {}),
            "initContainers": [install],
            "containers": [
                sandbox,
                helper | {"name": RELAY, "command": [CARRIED_GUEST, "hold", wait_seconds]},
            ],
            "volumes": [
                {"name": "guest", "emptyDir": {}},
                *_scratch_volumes(spec),
                *([{"name": "etc", "downwardAPI": {"items": files}}] if files else []),
            ],
            **{key: value for key, value in chosen.items() if value},
        },
    }


def scratch_folders(spec: ContainerSpec) -> list[str]:
    """The mounts that share the volume "scratch"."""
    folders = [mount.target for mount in mount_plan(spec).mounts]
    return [path for path in folders if path != SHARED_MEMORY or spec.scratch_is_in_memory]


def _scratch_volumes(spec: ContainerSpec) -> list[Pod]:
    def size(limit: int | None) -> Pod:
        return {"sizeLimit": str(limit)} if limit else {}

    memory = {"medium": "Memory", **size(in_memory_bytes(spec.limits))}
    if spec.scratch_is_in_memory:
        return [{"name": "scratch", "emptyDir": memory}]
    on_disk = size((spec.limits.scratch or 0) * EVICTION_FACTOR)
    return [{"name": "scratch", "emptyDir": on_disk}, {"name": "shm", "emptyDir": memory}]


def image_name(spec: ContainerSpec) -> str:
    return spec.root if isinstance(spec.root, str) else DEFAULT_IMAGE


def _image(spec: ContainerSpec) -> str:
    """A snapshot's image is asked for by digest, unless only a node's or engine's store has it."""
    if not (pinned := spec.disk.image):
        return image_name(spec)
    if pinned.folder:
        raise StartError(
            f"the snapshot was made on the root folder {pinned.folder!r}, which a pod cannot have. "
            "Fix: start it on a local runtime"
        )
    return str(pinned.config.get("reference") or pinned.by_digest or pinned.name)


def _etc_files(spec: ContainerSpec) -> dict[str, str]:
    made_up = etc.made_up_files(spec.user, {})
    # Root has a name already, and may need the image's other accounts.
    files = {name: made_up[f"/etc/{name}"] for name in ("passwd", "group") if spec.user.uid}
    if spec.network != "open":  # IPv6 is refused, and many programs try only glibc's first choice
        files["gai.conf"] = "precedence ::ffff:0:0/96 100\n"
    return files


def _refuse_host_paths(spec: ContainerSpec) -> None:
    if spec.binds:
        raise EnforcementError(
            f"kubernetes cannot show {spec.binds[0].source!r} of this machine in a pod "
            "(filesystem.read, filesystem.write, or a worktree's git folder). "
            "Fix: put it in the workspace or the image"
        )
    if spec.workspace and spec.workspace.mode == "read-only":
        raise EnforcementError(
            "kubernetes cannot enforce a read-only filesystem.workspace, as a pod gets a copy. "
            'Fix: use "overlay", which also leaves the host\'s folder as it is'
        )


def _security_context(capabilities: tuple[str, ...], root_writable: bool) -> Pod:
    added = {"add": [name.removeprefix("CAP_") for name in capabilities]} if capabilities else {}
    return {
        "allowPrivilegeEscalation": False,
        "readOnlyRootFilesystem": not root_writable,
        "capabilities": {"drop": ["ALL"], **added},
    }


def _resources(memory: int | None, millicpus: int | None) -> Pod:
    limits = {"memory": memory and str(memory), "cpu": millicpus and f"{millicpus}m"}
    return {
        "limits": {name: amount for name, amount in limits.items() if amount},
        "requests": {
            "memory": str(min(memory or _MEMORY_REQUEST, _MEMORY_REQUEST)),
            "cpu": f"{min(millicpus or _MILLICPU_REQUEST, _MILLICPU_REQUEST)}m",
        },
    }
