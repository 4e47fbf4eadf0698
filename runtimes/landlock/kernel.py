"""What this kernel's Landlock can do."""

import errno
import functools
import os
import socket
import struct

from fumehood.runtimes import kernel_calls
from fumehood.runtimes.adapter import Cause
from fumehood.runtimes.linux.causes import HostFacts

# The first version that lets files move between folders. Its kernel, 5.19, is also the first on
# which a signal cannot make the broker repeat a call.
LEAST_ABI = 2
_TCP_MD5SIG_EXT = 32
_ADDED_IN = {3: "truncation", 4: "TCP", 6: "signals and abstract sockets"}


@functools.cache
def abi() -> int | Cause:
    """The version of Landlock, or why it cannot be used."""
    try:
        version = kernel_calls.landlock_abi()
    except OSError as error:
        return _unusable(error)
    if version < LEAST_ABI:
        return Cause(
            f"Linux {os.uname().release} has too old a Landlock", "use Linux 5.19 or later"
        )
    return version


@functools.cache
def signs_segments() -> bool:
    """Whether TCP has the signatures with which a sandbox's ports refuse the host's programs."""
    key = struct.pack("=H126xBBHi80x", socket.AF_INET, 1, 0, 1, 0)
    try:
        with socket.socket() as probe:
            probe.setsockopt(socket.IPPROTO_TCP, _TCP_MD5SIG_EXT, key)
    except OSError as error:
        if error.errno not in (errno.ENOPROTOOPT, errno.EOPNOTSUPP):
            raise
        return False
    return True


def left_to_seccomp(version: int) -> list[str]:
    """What a later Landlock would hold too, and so only the broker and seccomp hold here."""
    return [what for since, what in _ADDED_IN.items() if version < since]


def _unusable(error: OSError) -> Cause:
    if error.errno == errno.EOPNOTSUPP:
        return Cause("Landlock is turned off", "add landlock to the kernel's lsm= boot parameter")
    if HostFacts.read().in_container:
        return Cause(
            f"this container or its kernel has no Landlock ({error.strerror})",
            "use Linux 5.19 or later, with a current Docker, or another engine whose seccomp "
            "profile allows the landlock calls",
        )
    return Cause(f"this kernel has no Landlock ({error.strerror})", "use Linux 5.19 or later")
