"""Linux's calls that Python lacks. conda's lacks more, as it is built against an old C library."""

import os
import signal

P_PIDFD = 3

_MEMFD_CREATE = {"x86_64": 319, "aarch64": 279}
_LANDLOCK_CREATE_RULESET, _ONLY_VERSION = 444, 1
_PIDFD_SEND_SIGNAL, _PIDFD_OPEN, _MFD_CLOEXEC = 424, 434, 1


def memfd_create(name: str) -> int:
    if hasattr(os, "memfd_create"):
        return os.memfd_create(name)
    return _call(_MEMFD_CREATE[os.uname().machine], name.encode(), _MFD_CLOEXEC)


def pidfd_open(pid: int) -> int:
    return os.pidfd_open(pid) if hasattr(os, "pidfd_open") else _call(_PIDFD_OPEN, pid, 0)


def pidfd_send_signal(handle: int, number: int) -> None:
    if hasattr(signal, "pidfd_send_signal"):
        signal.pidfd_send_signal(handle, number)
    else:
        _call(_PIDFD_SEND_SIGNAL, handle, number, 0, 0)


def landlock_abi() -> int:
    return _call(_LANDLOCK_CREATE_RULESET, 0, 0, _ONLY_VERSION)


def _call(*arguments: int | bytes) -> int:
    import ctypes  # noqa: PLC0415 (slow to load, and other Pythons need none of it)

    words = (each if isinstance(each, bytes) else ctypes.c_long(each) for each in arguments)
    if (result := int(ctypes.CDLL(None, use_errno=True).syscall(*words))) < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result
