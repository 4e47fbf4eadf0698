"""Reads Kubernetes pods, workloads and lists, with the exemptions of Pod Security."""

from collections.abc import Iterator
from dataclasses import replace

from fumehood.policies.audit.model import Grant, Guard, Limit, Subject
from fumehood.policies.audit.origin import Origin
from fumehood.policies.audit.readers import common, kubernetes_kinds, pod_security, seccomp
from fumehood.policies.audit.tree import Node, UnreadableError

_SAFE_VOLUMES = {
    "configMap", "csi", "downwardAPI", "emptyDir", "ephemeral", "image", "persistentVolumeClaim",
    "projected", "secret",
}  # fmt: skip
_NAMESPACES = {"hostNetwork": "network", "hostPID": "pid", "hostIPC": "ipc"}
# The keys with which a kustomization changes or fetches what runs.
_KUSTOMIZES = (
    "generators", "helmCharts", "patches", "patchesJson6902", "patchesStrategicMerge",
    "replacements", "transformers",
)  # fmt: skip

Kind = tuple[str, str]  # an API group and a kind in it
Account = tuple[str, str]  # a service account's namespace and name


def read(origin: Origin, documents: Node) -> Iterator[Subject]:
    objects = [found for root in documents.value for found in _objects(root)]
    tokenless = {
        (node["metadata"]["namespace"].scalar(), node["metadata"]["name"].scalar())
        for kind, node in objects
        if kind == ("", "ServiceAccount") and node["automountServiceAccountToken"].flag() is False
    }
    for kind, node in objects:
        metadata = node["metadata"]
        namespace = metadata["namespace"].scalar()
        name = metadata["name"].scalar() or metadata["generateName"].scalar()
        name = "/".join(part[:253] for part in (kind[1], namespace, name) if part)
        subject = origin.subject(name, node)
        if kind == ("argoproj.io", "Rollout") and not node["spec"]["template"]["spec"].is_set:
            node["spec"]["workloadRef"].required()  # it rolls out the pods of another workload
        elif kind in kubernetes_kinds.POD_AT:
            template = node
            for key in kubernetes_kinds.POD_AT[kind]:
                template = template[key].required()
            _account(subject, template["spec"].required(), namespace, tokenless)
            yield from _pod(subject, template, needs_names=kind[0] != "serving.knative.dev")
            yield from _embedded(subject, node, without=template["spec"])
        elif kind not in kubernetes_kinds.RUNS_NOTHING:
            _other(subject, kind, node)
            yield from [subject] if subject.facts else ()
            yield from _embedded(subject, node)


def _objects(root: Node, version: str = "", implied: str = "") -> Iterator[tuple[Kind, Node]]:
    """Each object in a document, with its group and kind."""
    version = root["apiVersion"].text().strip() or version
    kind = (root["kind"].text() or implied or root["kind"].required().text()).strip()
    if not root["items"].is_set:
        yield kubernetes_kinds.identify(version, kind), root
    elif kind.endswith("List"):
        for item in root["items"].items():
            yield from _objects(item, version * (kind != "List"), kind.removesuffix("List"))
    else:  # kubectl treats any object with `items` as a list
        raise root["items"].fault("belongs only in a List")


def _other(subject: Subject, kind: Kind, node: Node) -> None:
    """Read an object that has no pod template in a known place."""
    if kind == ("", "PersistentVolume"):
        # Any pod whose claim binds it gets the path, whichever file that pod is in.
        for key in ("hostPath", "local"):
            if node["spec"][key].is_set:
                path = node["spec"][key]["path"].required()
                common.mount(subject, path.line, path.text(), writable=True)
    elif kind == ("security-profiles-operator.x-k8s.io", "SeccompProfile"):
        seccomp.profile(subject, node["spec"].required())
        if (base := node["spec"]["baseProfileName"]).text():
            subject.add(Grant.UNDECIDED, base.line, f"builds on the profile {base.text()}")
    elif kind[0] == "kustomize.config.k8s.io":
        for key in _KUSTOMIZES:
            if node[key].value:
                subject.add(Grant.UNDECIDED, node[key].line, f"has {key}; audit what it builds")
        for key in ("resources", "bases", "components"):
            for item in node[key].items():
                if ":" in item.text() or item.text().startswith("github.com/"):
                    subject.add(Grant.UNDECIDED, item.line, f"fetches {item.text()}")
    else:
        found = f"is of the kind {'/'.join(filter(None, kind))}, which is not known"
        subject.add(Grant.UNDECIDED, node["kind"].line, found)


def _embedded(owner: Subject, root: Node, without: Node | None = None) -> Iterator[Subject]:
    """Find whatever has the shape of a pod or a container, anywhere in an object."""
    pending = [(root, root)]
    while pending:
        parent, node = pending.pop()
        if isinstance(node.value, list):
            pending += ((node, item) for item in reversed(node.items()))
        elif isinstance(node.value, dict) and (without is None or node.value is not without.value):
            name = f"{owner.name} {node.path.removeprefix(root.path).lstrip('.')[-120:]}".rstrip()
            subject = Subject(name, owner.place._replace(line=node.line))
            if found := _as_pod(subject, parent, node):
                yield from found
            else:
                entries = node.entries().items()
                pending += ((node, child) for key, child in reversed(entries) if key != "status")


def _as_pod(subject: Subject, parent: Node, node: Node) -> list[Subject]:
    def template(spec: Node) -> Node:
        is_template = isinstance(parent.value, dict) and "metadata" in parent.value
        return replace(node, value=(parent.value if is_template else {}) | {"spec": spec})

    try:
        listed = node["containers"].value
        if isinstance(listed, list) and any(isinstance(item.value, dict) for item in listed):
            return list(_pod(subject, template(node), needs_names=False))
        if "image" in node.value and "securityContext" in node.value:
            spec = replace(node, value={"containers": replace(node, value=[node])})
            return list(_pod(subject, template(spec), needs_names=False))[1:]
    except UnreadableError as error:
        subject.add(Grant.UNDECIDED, error.line, "resembles a pod, but cannot be read as one")
        return [subject]
    return []


def _account(pod: Subject, spec: Node, namespace: str, tokenless: set[Account]) -> None:
    name = spec["serviceAccountName"].scalar() or spec["serviceAccount"].scalar() or "default"
    mounts = spec["automountServiceAccountToken"]
    if mounts.flag() or (not mounts.is_set and (namespace, name) not in tokenless):
        pod.add(Grant.ACCOUNT_TOKEN, mounts.line, name)
    for volume in spec["volumes"].items():
        for source in volume["projected"]["sources"].items():
            token = source["serviceAccountToken"]
            if token.is_set and not token["audience"].text():  # another audience is not the API
                pod.add(Grant.ACCOUNT_TOKEN, token.line, name)


def _pod(pod: Subject, template: Node, *, needs_names: bool) -> Iterator[Subject]:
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
            name = (node["name"].required() if needs_names else node["name"]).scalar()[:253]
            place = pod.place._replace(line=node.line)
            container = Subject(pod.name, place, f"container {name}".rstrip())
            common.image(container, node["image"])
            common.command(container, node["command"], node["args"])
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
        if claim := volume["persistentVolumeClaim"]["claimName"].scalar():
            pod.add(Grant.CLAIM, volume.line, claim)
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
        common.command(container, handler["exec"]["command"])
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
