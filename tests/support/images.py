"""Images for the tests, built from this machine's packages."""

import functools
import subprocess
from pathlib import Path

BUILD = Path(__file__).parents[2] / "images" / "build-test-images"


@functools.cache
def root_folder(name):
    """The root of "busybox", "debian" or "noshell". All runs share it: never write to it."""
    built = subprocess.run([BUILD, name], capture_output=True, text=True, check=False)
    assert built.returncode == 0, built.stderr
    return Path(built.stdout.strip())
