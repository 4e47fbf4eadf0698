"""Chooses the CPUs of a sandbox that has a CPU limit.

`nproc`, Node and most thread pools count the CPUs that they may run on, and ignore a cgroup's
quota. So the guest sets its affinity to as many CPUs as the limit needs. The quota is still the
limit: a command may widen its affinity again.
"""

import contextlib
import itertools
import math
import os
import zlib
from typing import NamedTuple

from fumehood.runtimes.adapter import Site
from fumehood.runtimes.number_locks import claim

_CLAIMS_FILE = "cpus.lock"  # in the state folder's cache
_MAX_CPUS = 1024  # the size of the guest's CPU set


class CpuRange(NamedTuple):
    """`size` CPUs in a row. `first` indexes the CPUs that the guest may use, and wraps around."""

    first: int
    size: int  # 0 for all of them


def choose_cpus(limit: float | None, site: Site, resources: contextlib.ExitStack) -> CpuRange:
    """Claim the lowest free range until `resources` is closed, to spread sandboxes over CPUs."""
    if limit is None or limit >= _MAX_CPUS:
        return CpuRange(0, 0)
    size, folder = math.ceil(limit), site.state_dir / "cache"
    try:
        folder.mkdir(mode=0o700, exist_ok=True)
        first = claim(folder / _CLAIMS_FILE, itertools.count(), resources, size) or 0
    except OSError:  # such as a full disk; the spread is only a matter of speed
        first = int(site.sandbox_id[:4], 16)
    # Other state folders and machines may share these CPUs, so each gets its own offset.
    origin = zlib.crc32(os.fsencode(f"{os.uname().nodename}{site.state_dir}")) % _MAX_CPUS
    return CpuRange(origin + first, size)
