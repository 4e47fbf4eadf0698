"""The securityContext of a pod and of its containers."""

from dataclasses import dataclass

from fumehood.policies.audit.model import Grant, Guard, Subject
from fumehood.policies.audit.tree import Node

_APPARMOR_ANNOTATION = "container.apparmor.security.beta.kubernetes.io/"
_CONFINED = ("RuntimeDefault", "Localhost")
_SHARED_KEYS = {
    "appArmorProfile", "runAsGroup", "runAsNonRoot", "runAsUser", "seLinuxOptions",
    "seccompProfile", "windowsOptions",
}  # fmt: skip
_POD_KEYS = _SHARED_KEYS | {
    "fsGroup", "fsGroupChangePolicy", "seLinuxChangePolicy", "supplementalGroups",
    "supplementalGroupsPolicy", "sysctls",
}  # fmt: skip
_CONTAINER_KEYS = _SHARED_KEYS | {
    "allowPrivilegeEscalation", "capabilities", "privileged", "procMount", "readOnlyRootFilesystem",
}  # fmt: skip


@dataclass(frozen=True)
class Shared:
    """The pod-level settings that affect how its containers are judged."""

    windows: bool
    own_users: bool
    sets_non_root: bool
    sets_seccomp: bool


def of_pod(pod: Subject, template: Node) -> Shared:
    spec = template["spec"]
    context = spec["securityContext"]
    shared = Shared(
        windows=spec["os"]["name"].text() == "windows",
        own_users=spec["hostUsers"].flag() is False,
        sets_non_root=context["runAsNonRoot"].is_set,
        sets_seccomp=context["seccompProfile"].is_set,
    )
    if shared.own_users:
        pod.add(Guard.USER_NAMESPACE, spec["hostUsers"].line)
    _common_context(pod, context, shared, _POD_KEYS)
    for sysctl in context["sysctls"].items():
        pod.add(Grant.SYSCTL, sysctl.line, sysctl["name"].required().text())
    for key, node in template["metadata"]["annotations"].entries().items():
        if key.startswith(_APPARMOR_ANNOTATION):
            profile = node.text()
            if profile not in ("", "runtime/default") and not profile.startswith("localhost/"):
                pod.add(Grant.APPARMOR_OFF, node.line, profile)
        elif key.startswith("dev.gvisor.flag."):
            pod.add(Grant.RUNTIME_FLAG, node.line, f"{key}={node.scalar()}")
    return shared


def of_container(container: Subject, node: Node, shared: Shared) -> None:
    context = node["securityContext"]
    _common_context(container, context, shared, _CONTAINER_KEYS)
    if context["privileged"].flag():
        container.add(Grant.PRIVILEGED, context["privileged"].line)
    if (proc := context["procMount"]).is_set and proc.text() != "Default":
        kind = Grant.UNMASKED_OWN_PROC if shared.own_users else Grant.UNMASKED_PROC
        container.add(kind, proc.line)
    if not (context["runAsNonRoot"].is_set or shared.sets_non_root or shared.own_users):
        container.add(Grant.MAYBE_ROOT, context.line)
    # Names are not normalised: Pod Security admission does not count CAP_CHOWN as CHOWN.
    for added in context["capabilities"]["add"].items():
        container.add(Grant.CAPABILITY, added.line, added.text())
    drop = context["capabilities"]["drop"]
    dropped = [name.text() for name in drop.items()]
    for name in dropped:
        container.add(Guard.DROPS, drop.line, name)
    escalation, read_only = context["allowPrivilegeEscalation"], context["readOnlyRootFilesystem"]
    for kind, at, is_open in (
        (Grant.DEFAULT_CAPABILITIES, drop, "ALL" not in dropped),
        (Grant.ESCALATION, escalation, escalation.flag() is not False),
        (Grant.WRITABLE_ROOT, read_only, not read_only.flag()),
        (
            Grant.SECCOMP_UNSET,
            context,
            not (context["seccompProfile"].is_set or shared.sets_seccomp),
        ),
    ):
        if is_open and not shared.windows:
            container.add(kind, at.line)


def _common_context(subject: Subject, context: Node, shared: Shared, known: set[str]) -> None:
    for key, node in context.entries().items():
        if key not in known:
            subject.add(Grant.UNDECIDED, node.line, f"has {key}, unknown in this securityContext")
    if context["runAsNonRoot"].flag() is False and not shared.own_users:
        subject.add(Grant.MAYBE_ROOT, context["runAsNonRoot"].line)
    if context["runAsUser"].integer() == 0 and not shared.own_users:
        subject.add(Grant.ROOT, context["runAsUser"].line)
    if (host_process := context["windowsOptions"]["hostProcess"]).flag():
        subject.add(Grant.HOST_PROCESS, host_process.line)
    for key, off in (
        ("seccompProfile", Grant.SECCOMP_OFF),
        ("appArmorProfile", Grant.APPARMOR_OFF),
    ):
        kind, local = context[key]["type"], context[key]["localhostProfile"]
        if context[key].is_set and kind.text() not in _CONFINED:
            subject.add(off, kind.line, kind.text() if off is Grant.APPARMOR_OFF else "")
        elif local.text():
            subject.add(Grant.PROFILE, local.line, local.text())
    for key in ("user", "role", "type"):
        if (option := context["seLinuxOptions"][key]).text():
            subject.add(Grant.SELINUX, option.line, f"{key}:{option.text()}")
