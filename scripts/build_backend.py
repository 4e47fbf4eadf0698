"""Setuptools' build backend."""

from setuptools.build_meta import *  # noqa: F403
