"""Decides which controls hold in a started sandbox, by the same rules for every runtime.

A runtime only collects `Evidence`: what it set up, what it read back, and what it found wrong.
"""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from fumehood.policies.mounts import WorkspaceAccess
from fumehood.policies.oci import CPU_PERIOD_MICROSECONDS, cpu_quota
from fumehood.policies.report import CONTROLS, Control, EnforcementReport
from fumehood.policies.spec import ContainerSpec
from fumehood.policies.users import ONE_ID_FIX
from fumehood.runtimes.adapter import DEFAULT_IMAGE, SYNC_SECONDS, Cause

OWN_NETWORK = "a network namespace with only loopback"
WATCHED_SCRATCH = (
    "on disk, and watched, which is no hard bound: writers are stopped soon after they pass it"
)

_PERMISSIVE_ACTIONS = ("SCMP_ACT_ALLOW", "SCMP_ACT_LOG")
_LARGEST_PAGE = 64 << 10  # a tmpfs rounds its size up to whole pages
_MILLICPU = 0.001  # Kubernetes rounds up to this
_ACCESS = {
    "bind": "a bind mount",
    "overlayfs": "overlayfs",
    "copy": "a copy in scratch",
    "disk copy": "a copy on disk",
}
_BROKERED = "a broker makes the writes, and edits cross at once"
_MIRRORED = (
    f"edits cross before and after each command, and every {SYNC_SECONDS} s while one runs "
    "(less often in a large folder)"
)


class HostUser(NamedTuple):
    """The user that commands run as, seen from outside the sandbox."""

    uid: int
    where: str  # such as "on the host"
    why_root: Cause  # used if the uid is 0
    is_remapped: bool = False  # the uid is one of a user namespace, so 0 is not the host's root


class Reading(NamedTuple):
    """A limit as it was read back, in the unit of `Limits`."""

    amount: float
    how: str
    fix: str = "check the runtime's own settings"  # shown if `amount` is above the policy's limit


class Evidence(NamedTuple):
    runtime: str
    namespaces: str  # which ones, in words
    user: HostUser
    workspace_access: WorkspaceAccess
    limits: Mapping[str, Reading | Cause]  # by control; a cause says why there is no limit
    network: str = OWN_NETWORK  # how the network is cut off, in words
    other_seccomp: str | None = None  # the filter that is used in place of the spec's
    is_brokered: bool = False
    has_mounts: bool = True  # or else a broker stands in for them
    root_writes_go_to: str | None = None  # None for scratch, where its limit counts them
    needs_image: bool = False
    faults: Mapping[str, Cause] = {}  # by control: why it does not hold
    notes: Mapping[str, str] = {}  # by control: text to add to its detail if it holds


def judge(spec: ContainerSpec, evidence: Evidence) -> EnforcementReport:
    """The report lists each control that the spec asks for, in the order of CONTROLS."""
    verdicts = dict(
        (*_isolation(spec, evidence), *_files(spec, evidence), *_limits(spec, evidence))
    )
    controls = []
    for name in filter(verdicts.__contains__, CONTROLS):
        verdict = evidence.faults.get(name, verdicts[name])
        if isinstance(verdict, Cause):
            controls.append(not_enforced(name, verdict))
        else:
            note = evidence.notes.get(name)
            controls.append(Control(name, True, f"{verdict}; {note}" if note else verdict))
    return EnforcementReport(evidence.runtime, tuple(controls))


def not_enforced(name: str, cause: Cause) -> Control:
    return Control(name, False, str(cause), cause.detail, cause.fix)


# A control's name, and either how it is enforced or why it is not.
Verdicts = Iterator[tuple[str, str | Cause]]


def _isolation(spec: ContainerSpec, evidence: Evidence) -> Verdicts:
    yield "namespaces", evidence.namespaces
    user = evidence.user
    who = f"uid {user.uid} {user.where}"
    if user.uid != 0 or user.is_remapped:
        yield "user", who
    else:
        yield "user", Cause(f"commands are {who}: {user.why_root.detail}", user.why_root.fix)
    if spec.can_switch_users:
        yield "user.switching", "by user=" + ", sudo and su" * spec.allows_set_id
    elif spec.lacks_ids:
        effect = "user= is refused, and sudo and su fail"
        if spec.ignores_owners:
            effect = "user= is refused, and chown, sudo and su succeed but change nothing"
        yield "user.switching", Cause(f"you have no subordinate ids, so {effect}", ONE_ID_FIX)
    gain = "a set-id program gains no others" if spec.allows_set_id else "no_new_privs"
    yield "capabilities", f"{', '.join(spec.capabilities) or 'none'}; {gain}"
    if not evidence.other_seccomp and spec.seccomp["defaultAction"] in _PERMISSIVE_ACTIONS:
        yield "seccomp", Cause("the profile allows unlisted calls", "use the default")
    else:
        yield "seccomp", evidence.other_seccomp or "a seccomp allowlist"
    if spec.network == "none":
        yield "network", evidence.network


def _files(spec: ContainerSpec, evidence: Evidence) -> Verdicts:
    root = "read-only mounts" if evidence.has_mounts else "the broker writes none of it"
    if spec.root_writable:
        root = (
            f"writes go to {evidence.root_writes_go_to or 'scratch'}, and never to the host's files"
        )
    if evidence.needs_image and not isinstance(spec.root, str):
        root += f"; no image was given, so it is {DEFAULT_IMAGE}"
    yield "filesystem.root", root

    access, mode = evidence.workspace_access, spec.workspace.mode if spec.workspace else None
    crossing = _BROKERED if evidence.is_brokered else _MIRRORED
    if mode:
        way = _ACCESS[access] if evidence.has_mounts or access != "bind" else "the broker"
        how = f"{mode}, by {way}"
        yield "filesystem.workspace", f"{how}: {crossing}" if mode == "read-write" else how
    if spec.writable:
        how = "a command's version is held until it is applied"
        if mode != "read-write":
            how += f"; in filesystem.write, {crossing}"
        yield "filesystem.protected", how
    elif mode == "overlay":
        yield "filesystem.protected", "writes stay inside, and apply() refuses them"
    if spec.hidden:
        how = f"the paths that exist at the start ({len(spec.hidden)}) are covered by "
        how += "mounts" if evidence.has_mounts else "the broker"
        if access in ("copy", "disk copy"):
            how += ", or left out of a copy"
        yield "filesystem.hide", how
    if spec.writable:
        yield "filesystem.setuid", "these bits are left off every file that reaches the host"
    else:
        yield "filesystem.setuid", "no folder of the host is writable"


def _limits(spec: ContainerSpec, evidence: Evidence) -> Verdicts:
    limits = spec.limits
    ceilings = {
        "limits.memory": limits.memory,
        "limits.cpus": limits.cpus and cpu_quota(limits.cpus) / CPU_PERIOD_MICROSECONDS + _MILLICPU,
        "limits.processes": limits.processes,
        "limits.scratch": None if limits.scratch is None else limits.scratch + _LARGEST_PAGE,
    }
    for name, ceiling in ceilings.items():
        if ceiling is None:
            continue
        found = evidence.limits[name]
        escapes_memory = (
            spec.root_writable and evidence.root_writes_go_to and spec.scratch_is_in_memory
        )
        if name == "limits.scratch" and escapes_memory:
            why = f"writes to the root go to {evidence.root_writes_go_to}, and are not counted"
            yield name, Cause(why, 'set filesystem.root = "read-only", or use builtin')
        elif isinstance(found, Cause):
            yield name, found
        elif 0 < found.amount <= ceiling:
            yield name, found.how
        else:
            yield name, Cause(f"the limit is not the policy's ({found.how})", found.fix)
