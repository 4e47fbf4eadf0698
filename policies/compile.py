"""Turn a policy and facts about the host into the neutral container spec."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from fumehood.policies import etc, seccomp
from fumehood.policies.declared import Declared
from fumehood.policies.errors import PolicyError
from fumehood.policies.facts import HostFacts
from fumehood.policies.guards import Guards
from fumehood.policies.mounts import in_memory_bytes
from fumehood.policies.paths import between, within_any
from fumehood.policies.resolved import ResolvedPolicy
from fumehood.policies.spec import (
    OWN_FOLDER,
    Bind,
    ContainerSpec,
    HostRoot,
    Limits,
    User,
    Workspace,
)
from fumehood.policies.units import format_size
from fumehood.policies.users import ROOT_HOME, variables_of

EMPTY_WORKSPACE = "/workspace"
ROOT_STAND_IN = 1000  # the uid and gid inside the sandbox, when the caller is root

# The capabilities that package managers need. SETFCAP is left out, because capabilities set on a
# file would apply on the host too.
_ROOT_CAPABILITIES = tuple(
    f"CAP_{name}"
    for name in ("CHOWN", "DAC_OVERRIDE", "FOWNER", "FSETID", "KILL", "SETGID", "SETUID")
)
# Docker's default set, but for MKNOD, NET_RAW and SETFCAP.
_CONTAINER_CAPABILITIES = (
    *_ROOT_CAPABILITIES,
    *(f"CAP_{name}" for name in ("AUDIT_WRITE", "NET_BIND_SERVICE", "SETPCAP", "SYS_CHROOT")),
)
CAPABILITIES = {"default": (), "root": _ROOT_CAPABILITIES, "image": _CONTAINER_CAPABILITIES}
_ALWAYS_OPTIONAL = ("user.switching",)  # a sandbox that lacks it can do less, not more
_MASKED_KERNEL_PATHS = (
    *(f"/proc/{name}" for name in ("acpi", "asound", "interrupts", "kcore", "keys", "scsi")),
    *(f"/proc/{name}" for name in ("latency_stats", "sched_debug", "timer_list", "timer_stats")),
    "/sys/devices/virtual/powercap",
    "/sys/firmware",
)
# One for each CPU. They are a side channel, and are masked too.
THERMAL_COUNTERS = "/sys/devices/system/cpu/cpu{}/thermal_throttle"
_READ_ONLY_KERNEL_PATHS = ("/proc/bus", "/proc/fs", "/proc/irq", "/proc/sys", "/proc/sysrq-trigger")
_GIT_CONFIG_IN_IMAGE = f"{OWN_FOLDER}/gitconfig"
_IMAGES_OWN_GIT_CONFIG = "[include]\n\tpath = /etc/gitconfig\n"
# No pager or editor may wait for a person.
_ENV = {
    "LANG": "C.UTF-8",
    "PYTHONUNBUFFERED": "1",  # stdout is a pipe, so Python would otherwise buffer it
    "PAGER": "cat",
    "GIT_PAGER": "cat",
    "EDITOR": "true",
    "GIT_EDITOR": "true",
}


def refuse_unsupported(policy: ResolvedPolicy) -> None:
    """Raise PolicyError if the policy asks for controls that cannot hold together."""
    if policy.secrets and policy.network.mode != "allowlist":
        raise PolicyError(
            f'[secrets] are filled in by the proxy, and network.mode "{policy.network.mode}" has '
            'none. Set it to "allowlist", and add the secrets\' hosts to network.allow.'
        )


def compile_policy(
    policy: ResolvedPolicy, facts: HostFacts, image: str | None = None
) -> ContainerSpec:
    """Decide every mount, limit and variable of a container. Pure: it reads nothing."""
    refuse_unsupported(policy)
    mode = policy.filesystem.workspace
    own = Bind(facts.workspace, facts.workspace, mode != "read-only") if facts.workspace else None
    granted = (*facts.binds, own) if own else facts.binds
    user = _user(policy, facts, [bind.target for bind in granted], image)
    in_home = tuple(Bind(b.source, f"{user.home}/{b.target}", b.writable) for b in facts.in_home)
    shown = (*facts.system.binds, *facts.toolchains.binds, *granted, *in_home)

    # These variables are never copied in, even if `environment.pass` matches them.
    secret = {secret.from_env for secret in policy.secrets.values()}
    guards = Guards(facts, shown)
    git_files = {}
    if _GIT_CONFIG_IN_IMAGE in facts.git_files:
        config = _IMAGES_OWN_GIT_CONFIG + facts.git_files[_GIT_CONFIG_IN_IMAGE]
        git_files = {**facts.git_files, _GIT_CONFIG_IN_IMAGE: config}
    copied, limits = policy.filesystem.copy_workspace, policy.limits
    spec = ContainerSpec(
        root=image or _host_root(facts, user),
        root_writable=policy.filesystem.root == "overlay",
        workspace=Workspace(own.source, mode, copied) if own else None,
        binds=(*facts.binds, *in_home),
        scratch=(*_scratch(user, granted, in_home, has_workspace=bool(own)), *guards.emptied),
        hidden=guards.hidden,
        masked_kernel_paths=_MASKED_KERNEL_PATHS,
        read_only_kernel_paths=_READ_ONLY_KERNEL_PATHS,
        user=user,
        capabilities=CAPABILITIES[policy.user],
        can_switch_users=policy.user != "default",
        allows_set_id=policy.user == "image",
        takes_image_user=policy.user == "image",
        seccomp=seccomp.profile(facts.machine, "CAP_SYS_CHROOT" in CAPABILITIES[policy.user]),
        network="open" if policy.network.mode == "open" else "none",
        limits=Limits(limits.memory, limits.cpus, limits.processes, limits.scratch),
        hostname=etc.HOSTNAME,
        cwd=facts.workspace or EMPTY_WORKSPACE,
        env={
            **_ENV,
            **variables_of(user),
            **({"GIT_CONFIG_SYSTEM": _GIT_CONFIG_IN_IMAGE} if git_files else {}),
            **{name: value for name, value in facts.environ.items() if name not in secret},
            **({"TZ": facts.time_zone.name} if facts.time_zone else {}),
            **policy.environment.set,
        },
        optional=frozenset((*policy.enforcement.optional, *_ALWAYS_OPTIONAL)),
        stand_ins=guards.stand_ins,
        git_files=git_files,
        sharing=facts.sharing,
        scratch_is_in_memory=policy.filesystem.scratch == "memory",
        allows_landlock=policy.enforcement.allow_landlock,
    )
    return _warning_of_cut(spec)


def as_declared(spec: ContainerSpec, declared: Declared, given: Mapping[str, str]) -> ContainerSpec:
    """Make an image's container look as Docker's would. `given` are the policy's own variables."""
    unneeded = {EMPTY_WORKSPACE}
    if spec.root_writable and spec.takes_image_user:  # the image has these, or else does without
        unneeded |= {"/tmp", "/var/tmp"}
    dropped = declared.dropped_capabilities
    capabilities = tuple(name for name in spec.capabilities if name not in dropped)
    # Without it the guest could not give up what it needs to allow set-id programs.
    allows_set_id = spec.allows_set_id and "CAP_SETPCAP" in capabilities
    return replace(
        spec,
        declared=declared,
        cwd="/",
        scratch=tuple(folder for folder in spec.scratch if folder not in unneeded),
        hostname=declared.hostname or spec.hostname,
        env={**declared.env, **given},
        capabilities=capabilities,
        allows_set_id=allows_set_id and not declared.forbids_set_id,
    )


def _warning_of_cut(spec: ContainerSpec) -> ContainerSpec:
    size = in_memory_bytes(spec.limits)
    if size is None or size == spec.limits.scratch or not spec.scratch_is_in_memory:
        return spec
    warning = (
        f"limits.scratch is cut to {format_size(size)}, half of limits.memory, because its files "
        'are in memory. Raise limits.memory, or set filesystem.scratch = "disk".'
    )
    return spec.with_warnings(warning)


def _user(
    policy: ResolvedPolicy, facts: HostFacts, taken: Sequence[str], image: str | None
) -> User:
    home = "/home/sandbox"
    if home == facts.home or within_any(home, taken):
        home = "/sandbox-home"
    if policy.user != "default":
        # Prefer /root: images keep tools and settings there (~/.cargo), and expect it writable.
        # The image's user may have another home, where the `~/...` paths would not be.
        is_other_home = facts.home == ROOT_HOME or policy.user == "image"
        is_taken = within_any(ROOT_HOME, taken) or (is_other_home and facts.in_home)
        if image and policy.filesystem.root == "overlay" and not is_taken:
            home = ROOT_HOME
        return User(0, 0, "root", home)
    return User(facts.uid or ROOT_STAND_IN, facts.gid or ROOT_STAND_IN, "sandbox", home)


def _host_root(facts: HostFacts, user: User) -> HostRoot:
    in_etc = {path: text for path, text in facts.git_files.items() if path.startswith("/etc/")}
    return HostRoot(
        system=facts.system.binds,
        toolchains=facts.toolchains.binds,
        links=facts.system.links,
        files=etc.made_up_files(user, facts.system.network_files) | in_etc,
        env=facts.toolchains.env,
    )


def _scratch(
    user: User, granted: Sequence[Bind], in_home: Sequence[Bind], *, has_workspace: bool
) -> tuple[str, ...]:
    folders = ["/tmp", "/var/tmp", "/dev/shm"]
    if user.home != ROOT_HOME:
        folders.append(user.home)
        # Showing ~/.cache/models must leave ~/.cache writable.
        folders += (folder for bind in in_home for folder in between(user.home, bind.target))
    if not has_workspace:
        folders.append(EMPTY_WORKSPACE)
    taken = [bind.target for bind in (*granted, *in_home)]
    return tuple(folder for folder in dict.fromkeys(folders) if not within_any(folder, taken))
