"""The places where the conformance suite runs, named RUNTIME or RUNTIME-IMAGE.

The runtimes are the local ones, docker, podman, remote (Docker over TCP) and kubernetes.
The images are busybox and debian.
"""

import os
import shutil

import pytest

LOCAL_RUNTIMES = ("builtin", "runc", "crun", "runsc")
ENGINES = ("docker", "podman", "remote", "kubernetes")
DEFAULT = (*LOCAL_RUNTIMES, "builtin-busybox", "docker-debian", "podman-busybox")

needs_mounts = pytest.mark.not_on("remote", reason="no folder of this machine is mounted")


def chosen():
    """The default ones, unless FUMEHOOD_TEST_TARGETS names others."""
    names = os.environ.get("FUMEHOOD_TEST_TARGETS")
    return names.split(",") if names else list(DEFAULT)


def settings_for(name, request):
    """The SandboxConfig arguments that select a target."""
    runtime, _, image = name.partition("-")
    if runtime == "kubernetes":
        from support import cluster

        return cluster.settings(request)
    if runtime == "landlock":
        return {"runtime": runtime}
    if runtime not in LOCAL_RUNTIMES:
        from support import engines

        return engines.settings(runtime, image or "busybox", request)
    if runtime != "builtin" and not shutil.which(runtime):
        pytest.skip(f"{runtime} is not installed")
    if not image:
        return {"runtime": runtime}
    from support import images

    return {"runtime": runtime, "image": str(images.root_folder(image))}
