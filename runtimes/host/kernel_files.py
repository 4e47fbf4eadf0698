"""Reads the kernel's own files."""

import os


def read_kernel_file(path: str) -> bytes:
    """Read a short /proc or cgroup file. This runs for every command, so it avoids `open()`."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        return os.read(descriptor, 1 << 14)
    finally:
        os.close(descriptor)
