"""Explains why a container does not start on this host, and how to fix that."""

import errno
import os
import shlex
import shutil
from pathlib import Path
from typing import NamedTuple

from fumehood.runtimes.adapter import Cause
from fumehood.runtimes.guest.binaries import program_path
from fumehood.runtimes.launcher import VOLUMES_FOLDER, StepError

_DENIED = (errno.EPERM, errno.EACCES, errno.ENOSPC, errno.EINVAL, errno.EROFS, errno.EUSERS)
_NAMESPACE_VERBS = ("own-ids", "userns", "enter", "fork", "unshare", "private", "stage", "pivot")
_INSTALL_WORDS = {
    "apt": "install",
    "dnf": "install",
    "zypper": "install",
    "apk": "add",
    "pacman": "-S",
}
_CONTAINER_FIX = (
    "run fumehood outside it, or start it with the right to make namespaces: `docker run -it "
    "--security-opt seccomp=unconfined --security-opt apparmor=unconfined --security-opt "
    "systempaths=unconfined IMAGE`"
)


_BOOT_WITH_V2 = (
    "boot with cgroup v2, as on Debian after `echo 'GRUB_CMDLINE_LINUX=\"$GRUB_CMDLINE_LINUX "
    "systemd.unified_cgroup_hierarchy=1\"' | sudo tee -a /etc/default/grub && sudo update-grub`"
)


class HostFacts(NamedTuple):
    is_root: bool = False
    in_container: bool = False
    max_user_namespaces: str | None = None
    unprivileged_userns_clone: str | None = None
    apparmor_restricts: str | None = None
    cgroup_version: int = 2
    in_user_namespace: bool = False  # whose parent's limits hold too, and cannot be read

    @classmethod
    def read(cls) -> "HostFacts":
        marks = ("/.dockerenv", "/run/.containerenv", "/run/secrets/kubernetes.io")
        return cls(
            is_root=os.geteuid() == 0,
            in_container=any(map(os.path.exists, marks)) or "container" in os.environ,
            max_user_namespaces=_sysctl("user/max_user_namespaces"),
            unprivileged_userns_clone=_sysctl("kernel/unprivileged_userns_clone"),
            apparmor_restricts=_sysctl("kernel/apparmor_restrict_unprivileged_userns"),
            cgroup_version=2 if os.path.exists("/sys/fs/cgroup/cgroup.controllers") else 1,
            in_user_namespace=_read("/proc/self/uid_map") not in (None, "0 0 4294967295"),
        )


def _sysctl(name: str) -> str | None:
    return _read(f"/proc/sys/{name}")


def _read(path: str) -> str | None:
    try:
        return " ".join(Path(path).read_text().split())
    except OSError:
        return None


def install_command(package: str) -> str:
    """The command that installs a package on this host, in backticks."""
    manager = next(filter(shutil.which, _INSTALL_WORDS), "apt")
    return f"`{'sudo ' * bool(os.geteuid())}{manager} {_INSTALL_WORDS[manager]} {package}`"


def not_installed(program: str) -> Cause:
    return Cause(
        f"{program} is not installed (it is not on PATH)",
        f"install it ({install_command(program)}), or use the builtin runtime",
    )


def no_libseccomp(error: Exception) -> Cause:
    package = "libseccomp2" if shutil.which("apt") else "libseccomp"
    return Cause(str(error), f"install libseccomp ({install_command(package)})")


def no_cgroup(controller: str, facts: HostFacts | None = None) -> Cause:
    facts = facts or HostFacts.read()
    if facts.in_container:
        fix = (
            "give the outer container a writable cgroup of its own, or limit it from outside: "
            "`docker update --memory 4g --memory-swap 4g --pids-limit 4096 CONTAINER`"
        )
    elif facts.cgroup_version == 1:
        fix = f"run as root, or {_BOOT_WITH_V2}"
    else:
        fix = (
            "run in a service with Delegate=yes, or in a systemd user session that delegates it: "
            "`sudo mkdir -p /etc/systemd/system/user@.service.d && printf '[Service]\\n"
            "Delegate=cpu memory pids\\n' | sudo tee "
            "/etc/systemd/system/user@.service.d/delegate.conf && sudo systemctl daemon-reload && "
            "loginctl enable-linger`, and then log in again"
        )
    return Cause(f"no cgroup with the {controller} controller is delegated to this user", fix)


def of_step(error: StepError, facts: HostFacts) -> Cause:
    if error.errno == errno.ELOOP:
        return Cause(
            f"a symbolic link lies on a path to be mounted ({error})",
            "name the path that the link leads to, or remove the link",
        )
    if error.errno == errno.ENOENT and error.verb in ("bind", "mount"):
        return Cause(
            f"a path to be mounted does not exist ({error})",
            "create it, or take it out of the policy; fumehood makes nothing in the host's folders",
        )
    if error.subject.endswith(("newuidmap", "newgidmap")):
        return Cause(
            f"the range of ids for root inside was refused ({error})",
            'check /etc/subuid and /etc/subgid, or set user = "default"',
        )
    if error.errno in _DENIED and (error.verb in _NAMESPACE_VERBS or _is_kernel_mount(error)):
        return _namespaces_refused(error, facts)
    if error.errno == errno.ENOSYS:
        fix = _CONTAINER_FIX if facts.in_container else "use Linux 5.12 or later"
        return Cause(f"a system call is missing ({error})", fix)
    if error.verb == "mount" and error.subject == f"{VOLUMES_FOLDER}/0":
        return Cause(
            f"overlayfs cannot be mounted on the image or snapshot ({error})",
            "unmount what is mounted in its folder, or `fumehood image import` it; keep the state "
            "folder on a local file system",
        )
    if error.verb == "mount" and error.errno in (errno.EINVAL, errno.ENODEV, errno.EPERM):
        return Cause(
            f"overlayfs cannot be mounted here ({error})", 'set filesystem.root = "read-only"'
        )
    return Cause(f"a step failed ({error})", "check that path and its rights")


def is_outright_refusal(error: StepError, facts: HostFacts) -> bool:
    """Whether a step failed because this host has no namespaces for the caller, now or later."""
    is_namespace_step = error.verb in _NAMESPACE_VERBS or _is_kernel_mount(error)
    if error.errno == errno.ENOSYS:
        return facts.in_container
    if error.subject.endswith(("newuidmap", "newgidmap")) or error.verb == "stage":
        return False
    if error.verb == "fork" and error.subject != "namespaces":  # its cgroup
        return False
    if error.errno == errno.ENOSPC:
        return is_namespace_step and facts.max_user_namespaces == "0"
    return is_namespace_step and error.errno in (errno.EPERM, errno.EACCES, errno.EINVAL)


def _is_kernel_mount(error: StepError) -> bool:
    return error.verb == "mount" and error.subject.endswith(("/proc", "/sys"))


def _namespaces_refused(error: StepError, facts: HostFacts) -> Cause:
    said = f"{error.subject}: {os.strerror(error.errno)}"
    if facts.max_user_namespaces == "0":
        return Cause(
            f"user namespaces are turned off ({said})",
            "`sudo sysctl -w user.max_user_namespaces=15000`",
        )
    if facts.unprivileged_userns_clone == "0" and not facts.is_root:
        return Cause(
            f"user namespaces are turned off for ordinary users ({said})",
            "`sudo sysctl -w kernel.unprivileged_userns_clone=1`",
        )
    if error.errno == errno.ENOSPC and facts.in_user_namespace:
        return Cause(
            f"the sandbox that this runs in has turned user namespaces off, or has all that it "
            f"may have ({said})",
            "run fumehood outside it, or allow them there (for bubblewrap, drop --disable-userns)",
        )
    if error.errno in (errno.ENOSPC, errno.EUSERS):
        return Cause(
            f"this user has as many namespaces as the kernel allows ({said})",
            "close some sandboxes, or raise the limits in /proc/sys/user",
        )
    if facts.in_container:
        return Cause(f"this is inside a container that forbids namespaces ({said})", _CONTAINER_FIX)
    if facts.apparmor_restricts == "1" and not facts.is_root:
        return Cause(
            f"Ubuntu's AppArmor rule denies user namespaces to unconfined programs ({said})",
            f"allow them to fumehood's launcher: `echo {shlex.quote(_apparmor_profile())} | "
            "sudo tee /etc/apparmor.d/fumehood && sudo apparmor_parser -r "
            "/etc/apparmor.d/fumehood`",
        )
    return Cause(
        f"the kernel refused a namespace ({said})",
        "run outside any chroot, seccomp filter or security profile that forbids namespaces",
    )


def _apparmor_profile() -> str:
    launcher = os.path.realpath(program_path("launcher"))
    return f'abi <abi/4.0>, profile fumehood "{launcher}" flags=(unconfined) {{ userns, }}'


def of_output(output: str) -> Cause:
    """Advice for a person, from what a runtime or the guest wrote before it ended."""
    if "hybrid mode" in output:
        return Cause(
            f"crun refuses hybrid cgroups ({output})",
            f"use runc or builtin, or {_BOOT_WITH_V2}",
        )
    if "libseccomp" in output:
        return no_libseccomp(OSError(output))
    return Cause(
        output or "it was killed, or hung", "use another runtime; fumehood doctor lists them"
    )
