"""The places where the conformance suite runs, named RUNTIME or RUNTIME-IMAGE.

The runtimes are the local ones, landlock, docker, podman, remote (Docker over TCP) and kubernetes.
The images are busybox and debian.
"""

import os
import re
import shutil

import pytest

from fumehood import Policy

LOCAL_RUNTIMES = ("builtin", "runc", "crun", "runsc")
ENGINES = ("docker", "podman", "remote", "kubernetes")
DEFAULT = (*LOCAL_RUNTIMES, "landlock", "builtin-busybox", "docker-debian", "podman-busybox")
_LANDLOCK_LACKS = (
    r"landlock cannot start: it (cannot run an image|has no root inside|has no writable root)"
    r"|RUN: .* needs a user namespace|no cgroup with the \w+ controller"
)

only_watches_scratch = pytest.mark.differs("landlock", reason="limits: it can mount no tmpfs")
needs_mounts = pytest.mark.not_on("remote", reason="no folder of this machine is mounted")


def chosen():
    """The default ones, unless FUMEHOOD_TEST_TARGETS names others."""
    names = os.environ.get("FUMEHOOD_TEST_TARGETS")
    return names.split(",") if names else list(DEFAULT)


def accepting_landlock(policy):
    whole = policy if isinstance(policy, Policy) else Policy.load(policy)
    optional = ["user", "limits.scratch"]  # root may own the workspace, and scratch is on disk
    if not whole.enforcement.allow_landlock:  # restricted, whose limits a container cannot give
        optional += ["limits.memory", "limits.cpus", "limits.processes"]
    return whole.extended({"enforcement": {"allow_landlock": True, "optional": optional}})


def declared_refusal(target, error):
    """What landlock lacks, if `error` is its refusal of what needs a namespace or a cgroup."""
    found = re.search(_LANDLOCK_LACKS, str(error)) if target == "landlock" else None
    return found and found[0]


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
