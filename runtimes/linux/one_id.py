"""The fallback for a caller with no subordinate ids, whose sandbox can have only one user."""

from dataclasses import replace

from fumehood.policies import seccomp
from fumehood.policies.spec import ContainerSpec

# apt checks that it has really become the user _apt, so it must be told not to try.
APT_FILES = {"/etc/apt/apt.conf.d/00fumehood": 'APT::Sandbox::User "root";\n'}

_OWNER_CALLS = """
    chown fchown fchownat lchown setfsgid setfsuid setgid setgroups setregid setresgid setresuid
    setreuid setuid"""


def with_one_id(spec: ContainerSpec) -> ContainerSpec:
    """Return the spec as it can be had with one id.

    Packages give files to other users as they install. So where root may install any, the calls
    that change an owner or a user succeed and do nothing.
    """
    if not spec.can_switch_users:
        return spec
    spec = replace(spec, can_switch_users=False, allows_set_id=False, lacks_ids=True)
    if spec.user.uid != 0:
        return replace(spec, capabilities=())
    if not ignores_owners(spec):
        return spec
    return replace(spec, seccomp=seccomp.ignoring(spec.seccomp, _OWNER_CALLS.split()))


def ignores_owners(spec: ContainerSpec) -> bool:
    return spec.lacks_ids and spec.user.uid == 0 and spec.root_writable


def describe(spec: ContainerSpec) -> str:
    """What the report and the start's warning say of the fallback."""
    effect = "user=, sudo and su cannot work"
    if ignores_owners(spec):
        effect = "user= is refused, and chown, sudo and su succeed but change nothing"
    return f"the sandbox has one id, as you have no subordinate ones: {effect}"
