"""A new sandbox from a pool, a flood to a callback, and one more command after a pause."""

import subprocess
import time
from typing import Any

from racing import Race, race

from fumehood import SandboxConfig, SandboxContext, SandboxPool

GIB = 1 << 30
PAUSE_SECONDS = 0.05  # as an agent's would be


def new_sandbox(config: SandboxConfig, runs: int = 30) -> Race:
    """The pool is full before each run. It refills during the run, which counts against it."""

    def use(box: SandboxContext) -> None:
        with box:
            box.run_command(["true"], check=True)

    with SandboxPool(config, size=2) as pool:
        return race(
            f"A new sandbox on {config.runtime}, one command, close",
            {
                "fumehood, from a pool": (lambda: use(pool.take()), runs),
                "fumehood, with no pool": (lambda: use(SandboxContext(config)), runs),
            },
            before_each=pool.fill,
        )


def stream(runs: int = 10) -> Race:
    flood = ["head", "-c", str(GIB), "/dev/zero"]

    def plain() -> None:
        with subprocess.Popen(flood, stdout=subprocess.PIPE, bufsize=0) as child:
            while child.stdout.read(1 << 20):
                pass

    with SandboxContext(SandboxConfig(runtime="builtin")) as box:
        streamed = (lambda: box.run_command(flood, on_output=lambda chunk: None, check=True), runs)
        return race(
            "1 GiB of output", {"a plain pipe": (plain, runs), "fumehood, to a callback": streamed}
        )


def after_a_pause(image: str, container: Any, runs: int = 60) -> Race:
    """`container` is the Docker SDK's, and idle."""
    with SandboxContext(SandboxConfig(runtime="docker", image=image)) as box:
        return race(
            "One more command on Docker, after a pause of 50 ms",
            {
                "fumehood, Docker": (lambda: box.run_command(["true"], check=True), runs),
                "docker SDK `exec_run`": (lambda: container.exec_run(["true"]), runs),
            },
            before_each=lambda: time.sleep(PAUSE_SECONDS),
        )
