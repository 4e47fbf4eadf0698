"""The places where the conformance suite runs."""

import os
import shutil

import pytest

LOCAL_RUNTIMES = ("builtin", "runc", "crun", "runsc")


def chosen():
    """All of them, unless FUMEHOOD_TEST_TARGETS names some."""
    names = os.environ.get("FUMEHOOD_TEST_TARGETS")
    return names.split(",") if names else list(LOCAL_RUNTIMES)


def settings_for(name, request):
    """The SandboxConfig arguments that select a target."""
    if name != "builtin" and not shutil.which(name):
        pytest.skip(f"{name} is not installed")
    return {"runtime": name}
