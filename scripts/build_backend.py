"""Setuptools' build backend, which also asks for zig when no system compiler will do."""

import build_native
from setuptools import build_meta
from setuptools.build_meta import *  # noqa: F403


def _compiler() -> list[str]:
    return [build_native.ZIG] if build_native.needs_zig() else []


def get_requires_for_build_wheel(config_settings: dict[str, str] | None = None) -> list[str]:
    return [*build_meta.get_requires_for_build_wheel(config_settings), *_compiler()]


def get_requires_for_build_editable(config_settings: dict[str, str] | None = None) -> list[str]:
    return [*build_meta.get_requires_for_build_editable(config_settings), *_compiler()]
