"""Starts containers below the public API, and talks to their guests directly.

Other users' programs import this too, so it needs no library that is built for one Python.
"""

import contextlib
import os
import secrets
import warnings
from dataclasses import replace
from pathlib import Path
from unittest import mock

from fumehood import EnforcementWarning, SandboxContext
from fumehood.base.settings.prepare import Prepared, prepare
from fumehood.base.settings.resolved import Settings
from fumehood.holder.sandbox import own_sandboxes
from fumehood.policies.resolved import ResolvedPolicy
from fumehood.policies.schema import NetworkPolicy
from fumehood.runtimes import select
from fumehood.runtimes.adapter import Site
from fumehood.runtimes.guest import wire
from fumehood.runtimes.linux.cgroup_parents import places_of_process

CGROUP_LIMITS = frozenset({"limits.memory", "limits.cpus"})


def make_spec(policy="baseline", workspace=None, **limits):
    from fumehood.base.settings.config import SandboxConfig, settings_of

    spec = prepare(settings_of(SandboxConfig(policy=policy, workspace=workspace))).spec
    optional = spec.optional | CGROUP_LIMITS if os.geteuid() else spec.optional
    return replace(spec, optional=optional, limits=replace(spec.limits, **limits))


def new_site(state_dir):
    return Site(Path(state_dir), secrets.token_hex(8))


class Box:
    def __init__(self, container):
        self.container = container
        self._decoder = wire.Decoder()
        self._channel = 0

    def sh(self, script):
        """Both outputs, stripped. A container that dies adds `<lost>`."""
        self._channel += 1
        container, output = self.container, b""
        env = [os.fsencode(f"{name}={value}") for name, value in container.env.items()]
        argv = [b"/bin/sh", b"-c", os.fsencode("exec 2>&1; " + script)]
        body = wire.spawn_body(os.fsencode(container.cwd), argv, env)
        container.stream.sendall(wire.encode(wire.Request.SPAWN, self._channel, body))
        with contextlib.suppress(ConnectionResetError):
            while data := container.stream.recv(65536):
                frames = [f for f in self._decoder.feed(data) if f.channel == self._channel]
                output += b"".join(f.body for f in frames if f.kind == wire.Event.OUTPUT)
                if any(f.kind == wire.Event.EXITED for f in frames):
                    return output.decode().strip()
        return output.decode() + "<lost>"


@contextlib.contextmanager
def running(runtime, spec, site):
    """With no holder: a write to a host folder would wait for ever, and a copy stays empty."""
    container, _ = select.start(runtime, spec, site)
    try:
        yield Box(container)
    finally:
        container.destroy()


class RunningBox:
    def __init__(self, context, started):
        self._context, self.container, self.site = context, started.container, started.site

    def sh(self, script):
        """Both outputs, stripped."""
        return self._context.run_command(["/bin/sh", "-c", f"exec 2>&1; {script}"]).stdout.strip()


@contextlib.contextmanager
def holding(runtime, spec, state_dir):
    """As `running`, with a holder that answers the broker, or keeps the copies level."""
    policy, before = ResolvedPolicy(network=NetworkPolicy(spec.network)), set(own_sandboxes)
    with SandboxContext(Settings(policy, Path(state_dir), runtime)) as context:
        with (
            mock.patch("fumehood.holder.start.prepare", return_value=Prepared(policy, spec)),
            warnings.catch_warnings(action="ignore", category=EnforcementWarning),
        ):
            context.start()
        (new,) = own_sandboxes.keys() - before
        yield RunningBox(context, own_sandboxes[new].started)


def traces(site):
    """The folder, cgroups and mounts of this sandbox that the host can see."""
    parents = {place.folder for place in places_of_process("self").values()}
    parents |= {folder.parent for folder in parents}
    mounts = Path("/proc/self/mountinfo").read_text().splitlines()
    return [
        *(path for path in [site.folder] if path.exists()),
        *(path for folder in parents for path in folder.glob(f"*{site.sandbox_id}*")),
        *(line for line in mounts if site.sandbox_id in line),
    ]


def children():
    """Of this process, zombies included."""
    import psutil

    return {child.pid for child in psutil.Process().children(recursive=True)}
