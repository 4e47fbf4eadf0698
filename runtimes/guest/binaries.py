"""Finds the static programs that were built when the package was installed."""

import functools
import os
from pathlib import Path
from typing import Literal

from fumehood.policies.errors import StartError

_FOLDER = Path(__file__).parent / "bin"
_ALIASES = {"amd64": "x86_64", "arm64": "aarch64"}


@functools.cache
def program_path(name: Literal["guest", "launcher", "layers"], machine: str | None = None) -> Path:
    machine = machine or os.uname().machine
    path = _FOLDER / f"{name}-{_ALIASES.get(machine, machine)}"
    if not path.is_file():
        raise StartError(
            f"this installation has no {name} program for {machine}. "
            "Install fumehood again with FUMEHOOD_BUILD_ALL=1 set, to build it for every machine."
        )
    return path.resolve()


def every_build(name: str) -> list[Path]:
    """A program for each machine that it was built for."""
    paths = (_FOLDER / f"{name}-{machine}" for machine in _ALIASES.values())
    return [path for path in paths if path.is_file()]


@functools.cache
def build_id() -> str:
    return (_FOLDER / "build-id").read_text()
