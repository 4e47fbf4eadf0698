"""The launcher's last steps: take the user's ids and capabilities, and load the seccomp filter."""

import hashlib
import json
import os
from collections import deque
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from fumehood.policies.errors import StartError
from fumehood.policies.spec import ContainerSpec
from fumehood.runtimes import kernel_calls
from fumehood.runtimes.launcher import Step

_CACHE_VERSION = 1
_CAPABILITIES = (
    "CHOWN DAC_OVERRIDE DAC_READ_SEARCH FOWNER FSETID KILL SETGID SETUID SETPCAP LINUX_IMMUTABLE "
    "NET_BIND_SERVICE NET_BROADCAST NET_ADMIN NET_RAW IPC_LOCK IPC_OWNER SYS_MODULE SYS_RAWIO "
    "SYS_CHROOT SYS_PTRACE SYS_PACCT SYS_ADMIN SYS_BOOT SYS_NICE SYS_RESOURCE SYS_TIME "
    "SYS_TTY_CONFIG MKNOD LEASE AUDIT_WRITE AUDIT_CONTROL SETFCAP MAC_OVERRIDE MAC_ADMIN SYSLOG "
    "WAKE_ALARM BLOCK_SUSPEND AUDIT_READ PERFMON BPF CHECKPOINT_RESTORE"
)
_BITS = {f"CAP_{name}": 1 << bit for bit, name in enumerate(_CAPABILITIES.split())}
_OPTIMIZE_ATTRIBUTE, _BINARY_TREE = 8, 2


class LibseccompMissingError(Exception):
    """No filter can be compiled."""


def guest_capabilities(spec: ContainerSpec) -> tuple[str, ...]:
    """The guest puts the added ones out of every command's reach, which takes CAP_SETPCAP.

    Without no_new_privs, a seccomp filter needs CAP_SYS_ADMIN. Diverting the connections of a
    process that has changed its user needs CAP_SYS_PTRACE.
    """
    added = ["CAP_SYS_ADMIN"] * spec.allows_set_id
    added += ["CAP_SYS_PTRACE"] * ("CAP_SETPCAP" in spec.capabilities and spec.network == "none")
    return (*spec.capabilities, *added)


def become_guest_step(spec: ContainerSpec) -> Step:
    return ("become", *spec.guest_ids, _mask(guest_capabilities(spec)), int(spec.allows_set_id))


def become_step(spec: ContainerSpec, *added_capabilities: str) -> Step:
    """Take the guest's ids and the commands' capabilities, with no_new_privs."""
    return ("become", *spec.guest_ids, _mask((*spec.capabilities, *added_capabilities)))


def _mask(capabilities: tuple[str, ...]) -> int:
    names = set(capabilities)
    if unknown := names - _BITS.keys():
        raise StartError(f"unknown capabilities: {', '.join(sorted(unknown))}")
    return sum(_BITS[name] for name in names)


def seccomp_step(profile: Mapping[str, Any], state_dir: Path) -> Step:
    """The step that loads a filter. Filters are cached, as compiling takes longer than a start."""
    cached = state_dir / "cache" / _cache_name(profile)
    try:
        stored = cached.read_bytes()
    except FileNotFoundError:
        stored = b""
    digest, code = stored[:32], stored[32:]
    if digest != hashlib.sha256(code).digest():
        # Imported late: tempfile is slow to load, and only a cache miss needs it.
        import tempfile  # noqa: PLC0415

        code = compile_filter(profile)
        cached.parent.mkdir(mode=0o700, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=cached.parent, delete=False) as partial:
            partial.write(hashlib.sha256(code).digest() + code)
        os.replace(partial.name, cached)
    return ("seccomp", code.hex())


_named: deque[tuple[Mapping[str, Any], str]] = deque(maxlen=4)


def _cache_name(profile: Mapping[str, Any]) -> str:
    """A name from the profile's hash. Recent profiles are remembered, since hashing is slow."""
    for known, name in tuple(_named):
        if profile == known:
            return name
    key = json.dumps([_CACHE_VERSION, os.uname().machine, profile], default=dict)
    name = f"seccomp-{hashlib.sha256(key.encode()).hexdigest()[:32]}"
    _named.append((dict(profile), name))
    return name


def syscall_name(number: int) -> str | None:
    """What libseccomp calls a system call of this machine, if it is there and knows it."""
    try:
        seccomp = _libseccomp()
        return str(seccomp.resolve_syscall(seccomp.Arch.NATIVE, number).decode())
    except (LibseccompMissingError, ValueError):
        return None


def _libseccomp() -> Any:
    try:
        # Imported late: libseccomp is slow to load, and a cached filter does not need it.
        import pyseccomp as seccomp  # type: ignore[import-untyped,unused-ignore]  # noqa: PLC0415
    except (ImportError, OSError, RuntimeError, AttributeError) as error:
        raise LibseccompMissingError(f"libseccomp cannot be loaded: {error}") from error
    return seccomp


def compile_filter(profile: Mapping[str, Any]) -> bytes:
    seccomp = _libseccomp()

    def action(name: str, errno: int) -> int:
        name = name.removeprefix("SCMP_ACT_")
        return int(seccomp.ERRNO(errno) if name == "ERRNO" else getattr(seccomp, name))

    def condition(arg: Mapping[str, Any]) -> Any:
        test = getattr(seccomp, arg["op"].removeprefix("SCMP_CMP_"))
        return seccomp.Arg(arg["index"], test, arg["value"], arg.get("valueTwo", 0))

    default = action(profile["defaultAction"], profile.get("defaultErrnoRet", 1))
    rules = seccomp.SyscallFilter(default)
    rules.set_attr(seccomp.Attr.ACT_BADARCH, seccomp.KILL_PROCESS)
    if seccomp.get_api() >= 4:
        rules.set_attr(_OPTIMIZE_ATTRIBUTE, _BINARY_TREE)
    for name in profile.get("architectures", ()):
        architecture = getattr(seccomp.Arch, name.removeprefix("SCMP_ARCH_"))
        if not rules.exist_arch(architecture):
            rules.add_arch(architecture)
    for rule in profile.get("syscalls", ()):
        verdict = action(rule["action"], rule.get("errnoRet", 1))
        conditions = [condition(arg) for arg in rule.get("args", ())]
        for name in rule["names"]:
            # A call that this libseccomp has not heard of gets the default action.
            if verdict != default and seccomp.resolve_syscall(seccomp.Arch.NATIVE, name) != -1:
                rules.add_rule(verdict, name, *conditions)
    with open(kernel_calls.memfd_create("filter"), "w+b") as out:
        rules.export_bpf(out)
        out.seek(0)
        return out.read()
