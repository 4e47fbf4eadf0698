"""The profile as data. What the kernel makes of it is tested in real sandboxes."""

import os

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fumehood.policies import seccomp
from fumehood.policies.errors import StartError

COMPARE = {
    "SCMP_CMP_EQ": lambda arg, test: arg == test["value"],
    "SCMP_CMP_GT": lambda arg, test: arg > test["value"],
    "SCMP_CMP_MASKED_EQ": lambda arg, test: arg & test["value"] == test["valueTwo"],
}
ALLOW, EPERM, ENOSYS, EAFNOSUPPORT = 0, 1, 38, 97
HIGH = 0xABCD << 32


def verdict(name, *args):
    profile = seccomp.profile("x86_64")
    args = (*args, *[0] * 6)
    results = {
        rule.get("errnoRet", ALLOW)
        for rule in profile["syscalls"]
        if name in rule["names"]
        and all(COMPARE[t["op"]](args[t["index"]], t) for t in rule.get("args", ()))
    }
    assert len(results) <= 1, "rules disagree"
    return results.pop() if results else profile["defaultErrnoRet"]


@pytest.mark.parametrize(
    ("call", "expected"),
    [
        (("mount",), EPERM),
        (("unshare",), EPERM),
        (("io_uring_setup",), EPERM),
        (("clone3",), ENOSYS),
        (("clone", 0x10000000 | 17), EPERM),
        (("clone", 0x3D0F00), ALLOW),
        (("socket", 2), ALLOW),
        (("socket", 40), EAFNOSUPPORT),
        (("socket", HIGH | 40), EAFNOSUPPORT),
        (("openat", 0, 0, os.O_RDONLY, 0o7777), ALLOW),
        (("openat2",), ALLOW),
        (("a_call_of_the_future",), ENOSYS),
    ],
)
def test_verdicts(call, expected):
    assert verdict(*call) == expected


@pytest.mark.parametrize(
    "call",
    [
        *[(name, 0) for name in ("chmod", "fchmod", "creat", "mknod")],
        *[(name, 0, 0) for name in ("fchmodat", "fchmodat2", "mknodat")],
        ("open", 0, 0o101),
        ("openat", 0, 0, 0o101),
        ("openat", 0, 0, 0o20200002),
    ],
)
def test_every_call_takes_set_id_modes(call):
    assert verdict(*call, 0o7777) == ALLOW


@pytest.mark.parametrize(
    ("call", "refused"), [(("ioctl", 0), {0x5412, 0x541C}), (("prlimit64",), {1})]
)
@settings(derandomize=True, database=None, max_examples=30, deadline=None)
@given(noise=st.integers(0, 2**64 - 1))
def test_exactly_the_refused_values_fail_whatever_the_high_bits(call, refused, noise):
    near = {value ^ (1 << bit) for value in refused for bit in range(64)}
    for value in (noise, *refused, *near):
        assert verdict(*call, value) == (EPERM if value % 2**32 in refused else ALLOW)


def test_an_unknown_processor_is_refused_by_name():
    assert seccomp.profile("aarch64")["architectures"] == ["SCMP_ARCH_AARCH64"]
    with pytest.raises(StartError, match="s390x"):
        seccomp.profile("s390x")
