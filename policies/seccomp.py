"""The system call allowlist, in the form of OCI's `linux.seccomp`.

No call matches two rules with different actions: runtimes do not agree on which would win.
A call that matches none fails with ENOSYS, so that a libc falls back to an older one.
"""

import functools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from fumehood.policies import syscalls
from fumehood.policies.errors import StartError

Rule = dict[str, Any]
Test = dict[str, Any]

_ARCHITECTURES = {"x86_64": "SCMP_ARCH_X86_64", "aarch64": "SCMP_ARCH_AARCH64"}
# Linux's numbers, the same on both architectures, whatever system compiles the policy.
_EPERM, _ENOSYS, _EAFNOSUPPORT = 1, 38, 97
_NEW_NAMESPACE = 0x7E020000
_TIOCSTI, _TIOCLINUX = 0x5412, 0x541C
_FAMILIES = (1, 2, 10, 16)  # Unix, IPv4, IPv6, netlink
_LOW_32 = 0xFFFFFFFF  # the kernel ignores an int argument's high bits, so the filter must too
_PERSONALITIES = (0, 0x8, 0x20000, 0x20008, 0x40000, _LOW_32)  # 0x40000: debuggers' "no ASLR"


@functools.cache
def profile(machine: str, allows_chroot: bool = False) -> Mapping[str, Any]:
    """The filter for one architecture. The result is cached, so it must not be changed."""
    if machine not in _ARCHITECTURES:
        raise StartError(f"fumehood has no system call list for {machine}; use x86_64 or aarch64")
    rules = [
        _allow(syscalls.ALLOWED),
        _deny(syscalls.FORBIDDEN),
        _allow(["chroot"]) if allows_chroot else _deny(["chroot"]),
        # clone3 keeps its flags behind a pointer, out of a filter's sight, so it is left out.
        _allow(["clone"], _masked(0, _NEW_NAMESPACE, 0)),
        *(_deny(["clone"], test) for test in _any_bit(0, _NEW_NAMESPACE)),
        *_all_but("ioctl", 1, (_TIOCSTI, _TIOCLINUX)),
        # Deny it on PID 1: lowering the guest's limits would stop it.
        *_all_but("prlimit64", 0, (1,)),
        *(_allow(["personality"], _masked(0, _LOW_32, value)) for value in _PERSONALITIES),
        *_socket_rules(),
    ]
    return {
        "defaultAction": "SCMP_ACT_ERRNO",
        "defaultErrnoRet": _ENOSYS,
        "architectures": [_ARCHITECTURES[machine]],
        "syscalls": rules,
    }


def ignoring(base: Mapping[str, Any], names: Sequence[str]) -> Mapping[str, Any]:
    """A profile in which these calls do nothing, and answer that they succeeded."""
    return _overriding(base, _deny(names, errno=0))


def for_diverting_guest(base: Mapping[str, Any]) -> Mapping[str, Any]:
    """A profile in which the guest can copy a caller's socket. It refuses commands that call."""
    return _overriding(base, _allow(["pidfd_getfd"]))


def _overriding(base: Mapping[str, Any], new: Rule) -> Mapping[str, Any]:
    def without_new(rule: Rule) -> Rule:
        if replaced.isdisjoint(rule["names"]):
            return rule
        return rule | {"names": [name for name in rule["names"] if name not in replaced]}

    replaced = set(new["names"])
    return {**base, "syscalls": [*map(without_new, base.get("syscalls", ())), new]}


def _socket_rules() -> Iterator[Rule]:
    names = ["socket", "socketpair"]
    for family in _FAMILIES:
        yield _allow(names, {"index": 0, "value": family, "op": "SCMP_CMP_EQ"})
    beyond = {"index": 0, "value": max(_FAMILIES), "op": "SCMP_CMP_GT"}
    yield _deny(names, beyond, errno=_EAFNOSUPPORT)


def _all_but(name: str, index: int, values: Sequence[int]) -> Iterator[Rule]:
    """Allow a call unless its argument number `index` is one of `values`.

    OCI has no masked "not equal", so this allows each bit prefix that none of the values has.
    """
    for bit in reversed(range(32)):
        mask = _LOW_32 >> bit << bit
        taken = {value & mask for value in values}
        for free in sorted({prefix ^ (1 << bit) for prefix in taken} - taken):
            yield _allow([name], _masked(index, mask, free))
    yield from (_deny([name], _masked(index, _LOW_32, value)) for value in values)


def _any_bit(index: int, mask: int) -> list[Test]:
    return [_masked(index, 1 << bit, 1 << bit) for bit in range(32) if mask >> bit & 1]


def _masked(index: int, mask: int, value: int) -> Test:
    return {"index": index, "value": mask, "valueTwo": value, "op": "SCMP_CMP_MASKED_EQ"}


def _allow(names: Sequence[str], *tests: Test) -> Rule:
    rule: Rule = {"names": list(names), "action": "SCMP_ACT_ALLOW"}
    return rule | {"args": list(tests)} if tests else rule


def _deny(names: Sequence[str], *tests: Test, errno: int = _EPERM) -> Rule:
    return _allow(names, *tests) | {"action": "SCMP_ACT_ERRNO", "errnoRet": errno}
