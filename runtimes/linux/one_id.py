"""The fallback for a caller with no subordinate ids, whose sandbox can have only one user."""

from dataclasses import replace

from fumehood.policies import seccomp
from fumehood.policies.spec import ContainerSpec
from fumehood.runtimes.linux.generated import Files

_APT_FOLDER = "etc/apt/apt.conf.d"
_OWNER_CALLS = "chown fchown fchownat lchown"
_USER_CALLS = "setfsgid setfsuid setgid setgroups setregid setresgid setresuid setreuid setuid"


def with_one_id(spec: ContainerSpec, notes_owners: bool) -> ContainerSpec:
    """Return the spec as it can be had with one id. With `notes_owners` the guest takes chown."""
    if not spec.can_switch_users:
        return spec
    spec = replace(spec, can_switch_users=False, allows_set_id=False, lacks_ids=True)
    if spec.user.uid != 0:
        return replace(spec, capabilities=())
    if not spec.ignores_owners:
        return spec
    ignored = _USER_CALLS.split() + ([] if notes_owners else _OWNER_CALLS.split())
    return replace(spec, seccomp=seccomp.ignoring(spec.seccomp, ignored))


def installer_settings(spec: ContainerSpec, files: Files) -> dict[str, str]:
    """Files for /etc. apt checks that it has really become the user _apt, so it must not try."""
    if not (spec.ignores_owners and files.lookup(_APT_FOLDER)):
        return {}
    return {f"/{_APT_FOLDER}/00fumehood": 'APT::Sandbox::User "root";\n'}
