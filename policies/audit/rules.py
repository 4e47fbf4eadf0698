"""The one table of rules. An id is never renamed, and never given to another rule."""

from collections.abc import Callable
from dataclasses import dataclass

from fumehood.policies.audit import risks, secrets
from fumehood.policies.audit.model import Grant as G
from fumehood.policies.audit.model import Kind, Mistake

SEVERITIES = ("low", "medium", "high", "critical")
STANDARDS = ("pss-baseline", "pss-restricted", "cis-docker", "fumehood")

# Baseline check -> the stricter check that replaces it at Pod Security's restricted level.
_TWINS = {
    "capabilities_baseline": "capabilities_restricted",
    "hostPathVolumes": "restrictedVolumes",
    "procMount": "procMount_restricted",
    "seccompProfile_baseline": "seccompProfile_restricted",
}


@dataclass(frozen=True)
class Rule:
    """One check. A fact breaks it if the fact is of one of `kinds` and `when` accepts its value."""

    id: str
    severity: str
    kinds: tuple[Kind, ...]
    reason: str
    fix: str
    when: Callable[[str], bool] = lambda _: True
    baseline: str = ""  # the check's name in each standard that has it
    restricted: str = ""
    cis: str = ""
    own: bool = False

    @property
    def standards(self) -> dict[str, str]:
        restricted = self.restricted or _TWINS.get(self.baseline, self.baseline)
        names = (self.baseline, restricted, self.cis, self.id if self.own else "")
        return {standard: name for standard, name in zip(STANDARDS, names, strict=True) if name}


def _among(*values: str) -> Callable[[str], bool]:
    return values.__contains__


_MOUNTS = (G.READS, G.WRITES)

# Every standard has this rule, so that an audit that skipped something never looks clean.
UNDECIDED = Rule(
    "undecided", "medium", (G.UNDECIDED,),
    "The file alone does not say what will run, so this part was not audited.",
    "Audit the final form, such as `docker compose config`, or review this part and accept it.",
)  # fmt: skip

# fmt: off
RULES = (
    Rule("privileged", "critical", (G.PRIVILEGED,),
         "A privileged container has every capability and device, and so controls the host.",
         "Turn privileged off, and add only the capability or device that is needed.",
         baseline="privileged", cis="5.5"),
    Rule("sandbox-off", "critical", (G.SANDBOX_OFF, G.FILES_OPEN),
         "The agent's commands can read and change all that the user can.",
         'In Claude Code, set sandbox.enabled to true. In Codex, use "workspace-write".',
         own=True),
    Rule("unsandboxed-command", "high", (G.UNSANDBOXED,),
         "Whatever this command can be made to run has all of the user's rights.",
         "Run it in the sandbox, and allow the paths and hosts that it needs.", own=True),
    Rule("escape-after-asking", "medium", (G.ASKED_ESCAPE,),
         "One careless approval runs a command on the host.",
         'Set sandbox.allowUnsandboxedCommands to false, or approval_policy to "never".', own=True),
    Rule("approvals-off", "high", (G.NO_APPROVAL,),
         "The agent's file tools run outside the sandbox, so only approvals hold them back.",
         "Use another permissions.defaultMode, and give each Edit rule a path.", own=True),
    Rule("host-readable", "high", (G.READS_HOST,),
         "Commands can read the user's home, with the keys and tokens in it.",
         "Deny reading the home, and allow the folders that are needed.", own=True),
    Rule("any-socket", "high", (G.ANY_SOCKET,),
         "The host's sockets include those of container engines and key agents.",
         "Allow single sockets, or none.", own=True),
    Rule("sandbox-weakened", "high", (G.WEAKENED,),
         "This setting opens a way out of the sandbox.", "Remove it.", own=True),
    Rule("sandbox-exception", "medium", (G.EXCEPTION,),
         "This setting lets commands reach a service that the sandbox does not control.",
         "Remove it, or review that service.", own=True),
    Rule("windows-host-process", "critical", (G.HOST_PROCESS,),
         "A host process runs directly on the Windows node.",
         "Remove windowsOptions.hostProcess.", baseline="windowsHostProcess"),
    Rule("engine-socket", "critical", _MOUNTS,
         "Whoever reaches an engine's socket controls the host, even through a read-only mount.",
         "Mount neither the socket nor a folder that holds it.",
         risks.holds_engine_socket, cis="5.32", own=True),
    Rule("home-mounted", "high", _MOUNTS,
         "A home holds keys, tokens and files that its owner's shell runs.",
         "Mount only the folder that is needed.", risks.holds_home, own=True),
    Rule("credentials-mounted", "high", _MOUNTS,
         "This path usually holds keys or tokens.",
         "Remove the mount, and give a narrow, short-lived credential instead.",
         risks.may_hold_credentials, own=True),
    Rule("system-folder-mounted", "high", _MOUNTS,
         "The host's system folders reveal its secrets and, if writable, control it.",
         "Mount only the file that is needed, read-only.", risks.is_system_folder, cis="5.6"),
    Rule("system-path-writable", "high", (G.WRITES,),
         "The host runs or trusts what its system folders hold.",
         "Make the mount read-only.", risks.is_inside_system_folder, own=True),
    Rule("startup-file-writable", "high", (G.WRITES,),
         "The user's shell, editor or git runs what this path holds, outside the sandbox.",
         "Make it read-only, or mount a copy.", risks.is_run_by_host, own=True),
    Rule("host-path", "medium", _MOUNTS,
         "A host path reaches outside the container's own files.",
         "Use a volume, or copy the files in.", baseline="hostPathVolumes"),
    Rule("volume-type", "low", (G.VOLUME,),
         "This type of volume reaches storage that the cluster does not mediate.",
         "Use a persistentVolumeClaim.", restricted="restrictedVolumes"),
    Rule("shared-propagation", "high", (G.SHARED_MOUNT,),
         "Mounts made inside appear on the host.",
         "Use private or slave propagation.", cis="5.20"),
    Rule("host-device", "high", (G.DEVICE,),
         "A device gives direct access to hardware and its driver.",
         "Remove the device, or grant that one alone, read-only.", cis="5.18"),
    Rule("host-network", "high", (G.HOST_NAMESPACE,),
         "It reaches all that the host can, services on loopback included.",
         'Give it its own network. In a policy, set network.mode to "allowlist" or "none".',
         _among("network"), baseline="hostNamespaces", cis="5.10"),
    Rule("host-pid", "high", (G.HOST_NAMESPACE,),
         "It sees the host's processes, and may signal or trace them.",
         "Give it its own PID namespace.", _among("pid"), baseline="hostNamespaces", cis="5.16"),
    Rule("host-ipc", "high", (G.HOST_NAMESPACE,),
         "It reaches the host's shared memory and message queues.",
         "Give it its own IPC namespace.", _among("ipc"), baseline="hostNamespaces", cis="5.17"),
    Rule("host-uts", "medium", (G.HOST_NAMESPACE,),
         "It may rename the host.", "Give it its own UTS namespace.", _among("uts"), cis="5.21"),
    Rule("host-users", "medium", (G.HOST_NAMESPACE,),
         "It opts out of user remapping, so root inside is root on the host.",
         "Remove the user namespace mode.", _among("user"), cis="5.31"),
    Rule("host-mounts", "critical", (G.HOST_NAMESPACE,),
         "Without a mount namespace, nothing reliably keeps it from the host's files.",
         "Give it its own mount namespace.", _among("mount"), own=True),
    Rule("joined-namespace", "low", (G.JOINED_NAMESPACE,),
         "It is only as isolated as the namespace's owner, which is not audited with it.",
         "Give it its own namespace, or audit the owner too.", own=True),
    Rule("dangerous-capability", "high", (G.CAPABILITY,),
         "This capability is outside the set that is safe for a container.",
         "Remove the capability.", lambda name: name not in risks.DEFAULT_CAPABILITIES,
         baseline="capabilities_baseline", cis="5.4"),
    Rule("extra-capability", "low", (G.CAPABILITY,),
         "Few programs need any capability but NET_BIND_SERVICE.",
         'Remove the capability. In a policy, set user = "default".',
         _among(*risks.DEFAULT_CAPABILITIES - {"NET_BIND_SERVICE"}),
         restricted="capabilities_restricted"),
    Rule("capabilities-not-dropped", "medium", (G.DEFAULT_CAPABILITIES,),
         "It keeps the engine's default capabilities.",
         "Drop ALL, and add back what is needed.", restricted="capabilities_restricted", cis="5.4"),
    Rule("privilege-escalation", "medium", (G.ESCALATION,),
         "A setuid program can raise its rights.",
         "Set allowPrivilegeEscalation to false, or turn on no-new-privileges. In a policy, set "
         'user to "root" or "default".',
         restricted="allowPrivilegeEscalation", cis="5.26"),
    Rule("root-user", "medium", (G.ROOT,),
         "Root has more to escape with, and more rights if it does.",
         "Run as a user other than root.", restricted="runAsUser"),
    Rule("root-not-ruled-out", "medium", (G.MAYBE_ROOT,),
         "The image picks the user, and most pick root.",
         "Set runAsNonRoot to true, or in Compose a user other than root.",
         restricted="runAsNonRoot"),
    Rule("seccomp-off", "high", (G.SECCOMP_OFF,),
         "Every system call reaches the host's kernel.",
         "Use the runtime's default seccomp profile, or a stricter one.",
         baseline="seccompProfile_baseline", cis="5.22"),
    Rule("seccomp-unset", "medium", (G.SECCOMP_UNSET,),
         "Unless the node says otherwise, a pod has no system call filter.",
         "Set seccompProfile.type to RuntimeDefault.", restricted="seccompProfile_restricted"),
    Rule("seccomp-denylist", "medium", (G.SECCOMP_DENYLIST,),
         "A list of refused calls misses those that kernels add.",
         "Make the default action SCMP_ACT_ERRNO, and list what is allowed.", own=True),
    Rule("risky-system-call", "medium", (G.SYSTEM_CALL,),
         "Docker's default profile refuses this call, which opens much more of the kernel.",
         "Remove it, or allow it only with a capability.", risks.is_risky_call, own=True),
    Rule("apparmor-off", "medium", (G.APPARMOR_OFF,),
         "AppArmor does not confine it.",
         "Use the runtime's default profile, or one loaded on the host.",
         baseline="appArmorProfile", cis="5.2"),
    Rule("selinux-options", "medium", (G.SELINUX,),
         "This label lifts SELinux's confinement of containers.",
         "Set no user or role, and a container type such as container_t.",
         risks.is_unsafe_selinux, baseline="seLinuxOptions", cis="5.3"),
    Rule("proc-unmasked", "high", (G.UNMASKED_PROC,),
         "The masked parts of /proc reveal and control the host's kernel.",
         "Keep the default masked paths.", baseline="procMount"),
    Rule("proc-unmasked-in-user-namespace", "low", (G.UNMASKED_OWN_PROC,),
         "A user namespace guards most of /proc, but not all that it reveals.",
         "Keep the default masked paths.", restricted="procMount_restricted"),
    Rule("unsafe-sysctl", "medium", (G.SYSCTL,),
         "This kernel setting may affect the host or other containers.",
         "Remove it.", risks.is_unsafe_sysctl, baseline="sysctls"),
    Rule("host-port", "low", (G.PORT,),
         "A port on the host exposes it, and bypasses a cluster's network rules.",
         "Publish only what is needed. In Kubernetes, use a Service.",
         baseline="hostPorts", cis="5.9"),
    Rule("privileged-port", "low", (G.PORT,),
         "Clients trust ports below 1024 to be the host's own services.",
         "Publish a port from 1024 up.", risks.is_low_port, cis="5.8"),
    Rule("port-on-every-interface", "medium", (G.PORT,),
         "Every network that the host is on reaches this port.",
         "Bind it to one address, such as 127.0.0.1.", risks.is_every_interface, cis="5.14"),
    Rule("probe-host", "medium", (G.PROBE_HOST,),
         "The node makes this request from its own network, for the pod's author.",
         "Remove host from the probe or hook.", baseline="hostProbesAndHostLifecycle"),
    Rule("default-bridge", "low", (G.DEFAULT_BRIDGE,),
         "All containers on the default bridge reach each other.",
         "Use a network of its own.", cis="5.30"),
    Rule("wildcard-host", "medium", (G.HOST, G.SECRET),
         "Whoever can get a matching name or address can receive data.",
         "List each host by name.", risks.is_many_hosts, own=True),
    Rule("private-address", "medium", (G.HOST,),
         "Services on the host and its own networks often trust whoever reaches them.",
         "Remove it, or name one address and one port that is safe to expose.",
         risks.is_private_address, own=True),
    Rule("secret-in-environment", "high", (G.SECRET_VALUE,),
         "Every process inside, and every reader of this file, sees the value.",
         "Replace the secret, and keep it in a secret store or under a policy's [secrets].",
         own=True),
    Rule("secret-in-command", "high", (G.SECRET_ARGUMENT,),
         "Every user of the host who lists processes, and every reader of this file, sees it.",
         "Replace the secret, and have the program read it from a file.", own=True),
    Rule("service-account-token", "low", (G.ACCOUNT_TOKEN,),
         "An intruder can call the cluster's API with that account's rights.",
         "Set automountServiceAccountToken to false, unless it calls that API.", own=True),
    Rule("unpinned-image", "low", (G.UNPINNED_IMAGE,),
         "Whoever can move the tag decides what runs.",
         "Add the image's digest, as in name:tag@sha256:DIGEST.", own=True),
    Rule("secret-passed", "high", (G.PASSES,),
         "The caller's secret is copied in, where any command can read it.",
         "Pass only the names that are needed. In a policy, use [secrets].",
         secrets.may_name_secret, own=True),
    Rule("secret-unsendable", "low", (Mistake.UNSENDABLE_SECRET,),
         "A secret's hosts allow nothing by themselves, so its value is never sent.",
         "Add its hosts to network.allow, with the same ports, or remove it.", own=True),
    Rule("writable-root", "low", (G.WRITABLE_ROOT,),
         "An intruder can replace the container's own programs.",
         "Make the root read-only, with scratch space where it writes.", cis="5.13"),
    Rule("workspace-writable", "low", (G.WRITES_WORKSPACE,),
         "Commands can change Makefiles and scripts that the host later runs.",
         'For hostile code, set filesystem.workspace to "overlay".', own=True),
    Rule("no-memory-limit", "medium", (G.UNLIMITED,),
         "It can use up the host's memory.", "Set a memory limit.", _among("memory"), cis="5.11"),
    Rule("no-cpu-limit", "low", (G.UNLIMITED,),
         "It can starve others of CPU time.", "Set a CPU limit or shares.",
         _among("cpus"), cis="5.12"),
    Rule("no-process-limit", "medium", (G.UNLIMITED,),
         "A fork bomb can stop the host.", "Set a limit on processes.",
         _among("processes"), cis="5.29"),
    Rule("no-run-limit", "low", (G.UNLIMITED,),
         "A command can fill storage, or never end.", "Set this limit under [limits].",
         _among("scratch", "output", "timeout"), own=True),
    Rule("optional-control", "low", (G.OPTIONAL,),
         "Where this control cannot be enforced, the sandbox starts with only a warning.",
         'Extend "restricted", and leave it out of enforcement.optional.',
         lambda name: not risks.is_isolation(name), own=True),
    Rule("weaker-runtime", "low", (G.WEAKER_RUNTIME,),
         "Where a host refuses namespaces, commands run behind weaker walls.",
         "Set enforcement.allow_landlock to false.", own=True),
    Rule("optional-isolation", "high", (G.OPTIONAL,),
         "Where this control cannot be enforced, commands run without a wall of the sandbox.",
         "Leave it out of enforcement.optional. In Claude Code, set sandbox.failIfUnavailable.",
         risks.is_isolation, own=True),
    Rule("unbounded-restart", "low", (G.RESTARTS,),
         "Endless restarts hide a fault, and let an attack be tried again.",
         "Use on-failure:5.", cis="5.15"),
    Rule("no-health-check", "low", (G.NO_HEALTH_CHECK,),
         "Nothing notices when it stops working.", "Add a health check.", cis="5.27"),
    Rule("cgroup-parent", "low", (G.CGROUP_PARENT,),
         "Another cgroup may escape the limits set for containers.",
         "Use the engine's default cgroup.", cis="5.25"),
    Rule("host-hook", "medium", (G.HOOK,),
         "A hook or a tool server runs outside the sandbox, with the rights of what starts it.",
         "Remove it, or review its program.", own=True),
    Rule("runtime-flag", "high", (G.RUNTIME_FLAG,),
         "This annotation overrides gVisor's flags, which can open the host's sockets or network.",
         "Remove the annotation.", own=True),
    UNDECIDED,
)
# fmt: on

LOOSENED_ACCESS = Rule(
    "loosened-access", "medium", (),
    "The old version did not allow this.", "Undo the change, or have it approved.",
)  # fmt: skip
LOOSENED_GUARD = Rule(
    "loosened-guard", "medium", (),
    "The old version had this protection.", "Put it back, or have the change approved.",
)  # fmt: skip
LOOSENED_LIMIT = Rule(
    "loosened-limit", "low", (),
    "The old version had a lower limit.", "Lower it again, or have the change approved.",
)  # fmt: skip

BY_ID = {rule.id: rule for rule in (*RULES, LOOSENED_ACCESS, LOOSENED_GUARD, LOOSENED_LIMIT)}
