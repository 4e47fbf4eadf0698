"""The other ways to run `true`. Each function sets one up, and gives the call to be timed."""

import asyncio
import itertools
import json
import subprocess
from contextlib import ExitStack
from pathlib import Path

from support.images import root_folder

BUBBLEWRAP = [
    *("bwrap", "--unshare-all", "--die-with-parent", "--ro-bind", "/", "/"),
    *("--proc", "/proc", "--dev", "/dev", "--tmpfs", "/tmp", "true"),
]


def program(*command, **options):
    quiet = {"stdin": subprocess.DEVNULL, "stdout": subprocess.DEVNULL, **options}
    return lambda: subprocess.run(command, check=True, **quiet)


def runc_run(folder: Path):
    subprocess.run(["runc", "spec"], cwd=folder, check=True)
    config = json.loads((folder / "config.json").read_text())
    config["root"]["path"] = str(root_folder("busybox"))
    config["process"].update(args=["true"], terminal=False, rlimits=[])
    config["linux"]["cgroupsPath"] = f"bench-{folder.name}"
    (folder / "config.json").write_text(json.dumps(config))
    numbers, state = itertools.count(), ("--root", folder / "runc")
    return lambda: program("runc", *state, "run", f"bench{next(numbers)}", cwd=folder)()


def idle_container(stack: ExitStack, image: str):
    import docker

    container = docker.from_env().containers.run(
        image, ["sleep", "3600"], detach=True, network_mode="none"
    )
    stack.callback(container.remove, force=True)
    return container


def swe_rex(stack: ExitStack):
    from swerex.runtime.abstract import BashAction, CreateBashSessionRequest
    from swerex.runtime.local import LocalRuntime

    runner, runtime = stack.enter_context(asyncio.Runner()), LocalRuntime()
    runner.run(runtime.create_session(CreateBashSessionRequest()))
    stack.callback(lambda: runner.run(runtime.close()))
    return lambda: runner.run(runtime.run_in_session(BashAction(command="true")))


def llm_sandbox(stack: ExitStack, image: str):
    from llm_sandbox import SandboxSession

    session = SandboxSession(
        image=image,
        keep_template=True,
        skip_environment_setup=True,
        runtime_configs={"network_mode": "none", "command": ["sleep", "3600"], "init": True},
    )
    stack.enter_context(session)
    return lambda: session.execute_command("true")


def sandlock():
    from sandlock import Sandbox

    def run():
        result = Sandbox(fs_readable=["/usr", "/lib", "/lib64", "/bin", "/etc"]).run(["true"])
        assert result.success, result

    return run


def nono():
    from nono_py import AccessMode, CapabilitySet, sandboxed_exec

    def run():
        allowed = CapabilitySet()
        for folder in ("/usr", "/lib", "/lib64", "/bin", "/etc"):
            allowed.allow_path(folder, AccessMode.READ)
        allowed.block_network()
        result = sandboxed_exec(allowed, ["/usr/bin/true"], cwd="/")
        assert result.exit_code == 0, result

    return run


def sandbox_runtime(folder: Path):
    rules = {
        "network": {"allowedDomains": [], "deniedDomains": []},
        "filesystem": {"denyRead": [], "allowWrite": [], "denyWrite": []},
    }
    (folder / "srt.json").write_text(json.dumps(rules))
    return program("srt", "--settings", folder / "srt.json", "true", cwd=folder)
