"""Reads the kernel's own files."""

import os


def read_kernel_file(path: str) -> bytes:
    """Read a short file of /proc or a cgroup. Every command does, so it skips the file object."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        return os.read(descriptor, 1 << 14)
    finally:
        os.close(descriptor)
