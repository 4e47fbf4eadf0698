"""Reads Kubernetes pods, workloads and lists, with the exemptions of Pod Security."""

from collections.abc import Iterator

from fumehood.policies.audit.model import Grant, Guard, Limit, Place, Subject
from fumehood.policies.audit.readers import common, pod_security
from fumehood.policies.audit.tree import Node

_TEMPLATED = (
    "DaemonSet", "Deployment", "DeploymentConfig", "Job", "ReplicaSet", "ReplicationController",
    "StatefulSet",
)  # fmt: skip
_POD_AT = {
    "Pod": (),
    "PodTemplate": ("template",),
    "CronJob": ("spec", "jobTemplate", "spec", "template"),
    **dict.fromkeys(_TEMPLATED, ("spec", "template")),
}
_RUNS_NOTHING = {
    "APIService", "CSIDriver", "ClusterRole", "ClusterRoleBinding", "ConfigMap",
    "CustomResourceDefinition", "EndpointSlice", "Endpoints", "Event", "Gateway", "GatewayClass",
    "HTTPRoute", "HorizontalPodAutoscaler", "Ingress", "IngressClass", "Lease", "LimitRange",
    "MutatingWebhookConfiguration", "Namespace", "NetworkPolicy", "Node", "PersistentVolume",
    "PersistentVolumeClaim", "PodDisruptionBudget", "PriorityClass", "ResourceQuota", "Role",
    "RoleBinding", "RuntimeClass", "Secret", "Service", "ServiceAccount", "StorageClass",
    "ValidatingAdmissionPolicy", "ValidatingAdmissionPolicyBinding",
    "ValidatingWebhookConfiguration",
}  # fmt: skip
_SAFE_VOLUMES = {
    "configMap", "csi", "downwardAPI", "emptyDir", "ephemeral", "image", "persistentVolumeClaim",
    "projected", "secret",
}  # fmt: skip
_NAMESPACES = {"hostNetwork": "network", "hostPID": "pid", "hostIPC": "ipc"}


def read(file: str, root: Node, implied_kind: str = "") -> Iterator[Subject]:
    root["apiVersion"].text()  # only its type is checked
    kind = root["kind"].text() or implied_kind or root["kind"].required().text()
    if kind.endswith("List") and root["items"].is_set:
        for item in root["items"].items():
            yield from read(file, item, kind.removesuffix("List"))
        return
    metadata = root["metadata"]
    name = metadata["name"].scalar() or metadata["generateName"].scalar()
    name = "/".join(part[:253] for part in (kind, metadata["namespace"].scalar(), name) if part)
    subject = Subject(name, Place(file, root.line))
    if root["items"].is_set:  # kubectl treats any object with `items` as a list
        raise root["items"].fault("belongs only in a List")
    if kind in _POD_AT:
        for key in _POD_AT[kind]:
            root = root[key].required()
        yield from _pod(subject, root)
    elif kind not in _RUNS_NOTHING:
        subject.add(Grant.UNDECIDED, root["kind"].line, "is of a kind that is not known")
        yield subject


def _pod(pod: Subject, template: Node) -> Iterator[Subject]:
    spec = template["spec"].required()
    spec["containers"].required()
    for key, namespace in _NAMESPACES.items():
        if spec[key].flag():
            pod.add(Grant.HOST_NAMESPACE, spec[key].line, namespace)
    if runtime := spec["runtimeClassName"].text():
        pod.add(Guard.RUNTIME, spec["runtimeClassName"].line, runtime)
    shared = pod_security.of_pod(pod, template)
    pod_limits = _limits(spec)
    yield pod
    written: set[str] = set()
    for key in ("initContainers", "containers", "ephemeralContainers"):
        for node in spec[key].items():
            name = node["name"].required().scalar()[:253]
            node["image"].scalar()  # only its type is checked
            container = Subject(pod.name, Place(pod.place.file, node.line), f"container {name}")
            pod_security.of_container(container, node, shared)
            _ports_probes_and_variables(container, node)
            written.update(_mounts(container, node))
            if key != "ephemeralContainers":  # these cannot have limits
                for limit, (line, amount) in _limits(node).items():
                    container.limit(limit, line, amount or pod_limits[limit][1])
            yield container
    _volumes(pod, spec, written)


def _volumes(pod: Subject, spec: Node, written: set[str]) -> None:
    for volume in spec["volumes"].items():
        name = volume["name"].required().scalar()
        if (path := volume["hostPath"]).is_set:
            path = path["path"].required()
            common.mount(pod, path.line, path.text(), writable=name in written)
        # Pod Security admission treats a volume with no source as an emptyDir, the default.
        for key, source in volume.entries().items():
            if key == "name" or not source.is_set:
                continue
            source.entries()
            if key != "hostPath" and key not in _SAFE_VOLUMES:
                pod.add(Grant.VOLUME, source.line, key)


def _mounts(container: Subject, node: Node) -> Iterator[str]:
    """Yields the names of the volumes that the container mounts writable."""
    for mount in node["volumeMounts"].items():
        if mount["mountPropagation"].text() == "Bidirectional":
            container.add(Grant.SHARED_MOUNT, mount.line, mount["mountPath"].text())
        if not mount["readOnly"].flag():
            yield mount["name"].scalar()


def _ports_probes_and_variables(container: Subject, node: Node) -> None:
    for port in node["ports"].items():
        if number := port["hostPort"].integer():
            common.port(container, port["hostPort"], port["hostIP"].text(), str(number))
    probes = [node[f"{when}Probe"] for when in ("liveness", "readiness", "startup")]
    for handler in (*probes, node["lifecycle"]["postStart"], node["lifecycle"]["preStop"]):
        for host in (handler["httpGet"]["host"], handler["tcpSocket"]["host"]):
            if host.text():
                container.add(Grant.PROBE_HOST, host.line, host.text())
    for entry in node["env"].items():
        value = entry["value"]
        common.variable(container, value.line, entry["name"].scalar(), value.scalar())


def _limits(owner: Node) -> dict[Limit, tuple[int, float | None]]:
    limits = owner["resources"]["limits"]
    nodes = {Limit.MEMORY: limits["memory"], Limit.CPUS: limits["cpu"]}
    return {limit: (node.line, _quantity(node)) for limit, node in nodes.items()}


def _quantity(node: Node) -> float | None:
    """Parse a Kubernetes quantity. Unlike in Docker, `M` is a million and `m` a thousandth."""
    text = node.scalar()
    if text.endswith("m"):
        thousandths = common.amount(Node(text[:-1], node.line, path=node.path))
        return thousandths and thousandths / 1000
    if text.endswith(tuple("kMGT")):
        return common.amount(Node(f"{text}B", node.line, path=node.path))
    return common.amount(node)
