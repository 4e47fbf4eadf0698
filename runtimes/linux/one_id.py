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
    """Return the spec as it can be had with one id."""
    if not spec.can_switch_users:
        return spec
    spec = replace(spec, can_switch_users=False, allows_set_id=False, lacks_ids=True)
    if spec.user.uid != 0:
        return replace(spec, capabilities=())
    if not spec.ignores_owners:
        return spec
    return replace(spec, seccomp=seccomp.ignoring(spec.seccomp, _OWNER_CALLS.split()))
