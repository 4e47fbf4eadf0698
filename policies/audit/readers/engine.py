"""The settings of a Docker container, which Compose and `docker inspect` name differently."""

import re
from collections.abc import Mapping

from fumehood.policies.audit.model import Grant, Guard, Limit, Subject
from fumehood.policies.audit.parse import parse_json
from fumehood.policies.audit.readers import common, seccomp
from fumehood.policies.audit.tree import Node, UnreadableError
from fumehood.policies.oci import CPU_PERIOD_MICROSECONDS

# Compose's key -> the same setting's key in HostConfig.
KEYS = {
    "privileged": "Privileged",
    "read_only": "ReadonlyRootfs",
    "cap_add": "CapAdd",
    "cap_drop": "CapDrop",
    "security_opt": "SecurityOpt",
    "network_mode": "NetworkMode",
    "pid": "PidMode",
    "ipc": "IpcMode",
    "uts": "UTSMode",
    "userns_mode": "UsernsMode",
    "cgroup": "CgroupnsMode",
    "cgroup_parent": "CgroupParent",
    "device_cgroup_rules": "DeviceCgroupRules",
    "volumes_from": "VolumesFrom",
    "runtime": "Runtime",
    "cpu_quota": "CpuQuota",
    "cpu_period": "CpuPeriod",
    "cpu_shares": "CpuShares",
}
BIND_TYPES = ("bind", "npipe", "glob")
MOUNT_TYPES = (*BIND_TYPES, "volume", "tmpfs", "image", "cluster", "artifact", "devpts", "ramfs")
MAX_RESTARTS = 5
_NAMESPACES = {
    "network_mode": "network", "pid": "pid", "ipc": "ipc", "uts": "uts", "userns_mode": "user",
    "cgroup": "cgroup",
}  # fmt: skip
_OWN_NAMESPACE = re.compile(r"|none|private|shareable|nomap|(auto|keep-id)(:.*)?")
_NETWORK = re.compile(r"|[a-zA-Z0-9][\w.-]*(:.*)?")

Settings = Mapping[str, Node]


def read(subject: Subject, settings: Settings, user: Node) -> None:
    if settings["privileged"].flag():
        subject.add(Grant.PRIVILEGED, settings["privileged"].line)
    if not settings["read_only"].flag():
        subject.add(Grant.WRITABLE_ROOT, settings["read_only"].line)
    name = user.scalar().partition(":")[0].strip()
    if re.fullmatch(r"root|[+-]?0+", name):
        subject.add(Grant.ROOT, user.line)
    elif not name:
        subject.add(Grant.MAYBE_ROOT, user.line)
    _capabilities(subject, settings)
    _namespaces(subject, settings)
    _security_options(subject, settings["security_opt"])
    for rule in settings["device_cgroup_rules"].items():
        subject.add(Grant.DEVICE, rule.line, rule.text())
    for other in settings["volumes_from"].items():
        subject.add(Grant.UNDECIDED, other.line, f"takes the mounts of {other.text()}")
    if parent := settings["cgroup_parent"].text():
        subject.add(Grant.CGROUP_PARENT, settings["cgroup_parent"].line, parent)
    if (runtime := settings["runtime"].text()) not in ("", "runc", "oci"):
        subject.add(Guard.RUNTIME, settings["runtime"].line, runtime)


def cpus(subject: Subject, settings: Settings, line: int, count: float | None) -> None:
    quota, period, shares = (
        common.amount(settings[f"cpu_{k}"]) for k in ("quota", "period", "shares")
    )
    count = count or (quota and quota / (period or CPU_PERIOD_MICROSECONDS))
    if count or not shares:
        subject.limit(Limit.CPUS, line, count)


def restarts(subject: Subject, node: Node, policy: str, attempts: float | None) -> None:
    if policy not in ("", "no", "none", "false", "on-failure", "always", "unless-stopped", "any"):
        raise node.fault("must be a restart policy, such as on-failure:5")
    bounded = policy in ("on-failure", "any") and 0 < (attempts or 0) <= MAX_RESTARTS
    if policy not in ("", "no", "none", "false") and not bounded:
        subject.add(Grant.RESTARTS, node.line)


def health(subject: Subject, test: Node) -> None:
    words = (
        [word.scalar() for word in test.items()] if isinstance(test.value, list) else [test.text()]
    )
    if words[:1] in ([], [""], ["NONE"]):
        subject.add(Grant.NO_HEALTH_CHECK, test.line)
    common.command(subject, test)


def bind(subject: Subject, line: int, source: str, *, writable: bool, shared: bool) -> None:
    common.mount(subject, line, source, writable=writable)
    if shared:
        subject.add(Grant.SHARED_MOUNT, line, source)


def split_bind(text: str) -> tuple[str, bool, bool]:
    """Split SOURCE:TARGET:OPTIONS into `(source, is_writable, is_shared)`.

    The source is empty if only a target is given.
    """
    drive = text[:2] if re.match(r"[A-Za-z]:(\\|/.*:/)", text) else ""
    source, *rest = text[len(drive) :].split(":")
    options = set(rest[-1].split(",") if rest[1:] else ())
    is_shared = bool(options & {"shared", "rshared"})
    return drive + source if rest else "", "ro" not in options, is_shared


def is_path(source: str) -> bool:
    """Whether a mount's source is a host path, rather than a volume's name."""
    return bool(re.match(r"[./~\\]|[A-Za-z]:|.*/", source))


def _capabilities(subject: Subject, settings: Settings) -> None:
    for node in settings["cap_add"].items():
        subject.add(Grant.CAPABILITY, node.line, common.capability(node))
    drop = settings["cap_drop"]
    dropped = [common.capability(node) for node in drop.items()]
    if not all(re.fullmatch(r"[A-Z_, ]+", name) for name in dropped):
        raise drop.fault("must name capabilities, such as ALL or NET_RAW")
    for name in dropped:
        subject.add(Guard.DROPS, drop.line, name)
    if "ALL" not in dropped:
        subject.add(Grant.DEFAULT_CAPABILITIES, drop.line)


def _namespaces(subject: Subject, settings: Settings) -> None:
    for key, namespace in _NAMESPACES.items():
        mode, line = settings[key].text().strip(), settings[key].line
        if mode.lower() == "host" or mode.startswith("ns:/proc/1/"):
            subject.add(Grant.HOST_NAMESPACE, line, namespace)
        elif mode.startswith(("container:", "service:", "ns:")):
            subject.add(Grant.JOINED_NAMESPACE, line, f"{namespace} of {mode}")
        elif not (_NETWORK if namespace == "network" else _OWN_NAMESPACE).fullmatch(mode):
            raise settings[key].fault('must be a mode such as "host" or "container:NAME"')
    mode, line = settings["network_mode"].text(), settings["network_mode"].line
    if mode in ("bridge", "default"):
        subject.add(Grant.DEFAULT_BRIDGE, line)
    if mode != "none":
        subject.add(Grant.NETWORK, line)


def _security_options(subject: Subject, options: Node) -> None:
    escalates = True
    for option in options.items():
        name, value = (*re.split("[=:]", option.text().strip(), maxsplit=1), "")[:2]
        value = value.strip()
        if name == "no-new-privileges":
            escalates = value.lower() not in ("", "true", "t", "1")
        elif name == "seccomp" and value == "unconfined":
            subject.add(Grant.SECCOMP_OFF, option.line)
        elif name == "seccomp" and value.lstrip().startswith("{"):
            _inline_profile(subject, option, value)
        elif name == "apparmor" and value == "unconfined":
            subject.add(Grant.APPARMOR_OFF, option.line, value)
        elif name in ("seccomp", "apparmor"):
            subject.add(Grant.PROFILE, option.line, value)
        elif name == "label":
            subject.add(Grant.SELINUX, option.line, value)
        elif name == "unmask" or (name, value) == ("systempaths", "unconfined"):
            subject.add(Grant.UNMASKED_PROC, option.line)
        elif name != "mask":
            subject.add(Grant.UNDECIDED, option.line, f"has the unknown security option {name}")
    if escalates:
        subject.add(Grant.ESCALATION, options.line)


def _inline_profile(subject: Subject, option: Node, text: str) -> None:
    """`docker inspect` prints a container's whole profile."""
    inner = Subject(subject.name, subject.place)
    try:
        for root in parse_json(text).documents:
            seccomp.profile(inner, root)
    except UnreadableError as error:
        raise option.fault(f"holds a profile that is not understood: {error.problem}") from None
    for fact in inner.facts:
        subject.add(fact.kind, option.line, fact.value)
