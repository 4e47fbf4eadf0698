"""Images for the tests, built from this machine's packages."""

import functools
import os
import shutil
import subprocess
from pathlib import Path

import pytest

_PROGRAMS = f"{os.environ['PATH']}:/usr/sbin"
BUILD = Path(__file__).parents[2] / "images" / "build-test-images"


@functools.cache
def root_folder(name):
    """The root of "busybox", "debian" or "noshell". All runs share it: never write to it."""
    if not shutil.which("debootstrap" if name == "debian" else "busybox", path=_PROGRAMS):
        pytest.skip(f"the {name} image needs busybox-static and debootstrap")
    if name == "debian" and os.geteuid() != 0:
        pytest.skip("only root can build the debian image")
    built = subprocess.run([BUILD, name], capture_output=True, text=True, check=False)
    assert built.returncode == 0, built.stderr
    return Path(built.stdout.strip())
