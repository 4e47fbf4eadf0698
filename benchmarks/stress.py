"""The scale and soak runs: `.venv/bin/python benchmarks/stress.py [COMMANDS]`."""

import contextlib
import os
import resource
import secrets
import subprocess
import sys
import tempfile
import threading
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil

from fumehood import ComposeProject, EnforcementWarning, SandboxConfig, SandboxContext
from fumehood.runtimes.images import library

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))
from support.building import BASE, write
from support.images import root_folder
from support.soak import held_resources, soak

KEEP_SIZE = "32MiB"
ROUNDS = 5
PROJECT = """
x-server: &server {build: ., expose: [80], healthcheck: {test: "wget -qO- 127.0.0.1"}}
services: {one: *server, two: *server}
"""


def grow(what: str, total: int, add_one, box: SandboxContext) -> None:
    print(f"\n{what:>10}  ms each  warm command ms  host MB  descriptors")
    for live in range(total // ROUNDS, total + 1, total // ROUNDS):
        began = time.perf_counter()
        for _ in range(total // ROUNDS):
            add_one()
        each = (time.perf_counter() - began) * 1000 / (total // ROUNDS)
        warm = sorted(box.run_command(["true"]).duration for _ in range(101))[50] * 1000
        memory, descriptors = psutil.Process().memory_info().rss / 1e6, psutil.Process().num_fds()
        print(f"{live:10} {each:8.1f} {warm:16.2f} {memory:8.0f} {descriptors:12}")


def scale(config: SandboxConfig) -> None:
    with contextlib.ExitStack() as stack:
        boxes = [stack.enter_context(SandboxContext(config))]

        def add_sandbox() -> None:
            boxes.append(stack.enter_context(SandboxContext(config)))
            boxes[-1].run_command(["true"], check=True)

        grow("sandboxes", 500, add_sandbox, boxes[0])
        assert all(box.run_command(["true"]).ok for box in boxes)
    with SandboxContext(config) as box:
        naps = []
        grow("processes", 1000, lambda: naps.append(box.spawn(["sleep", "600"])), box)
        assert len(box.processes()) == 1000
        assert all(nap.stats().processes == 1 for nap in naps[::50])


def churn(box: SandboxContext, config: SandboxConfig, folder: Path, stop: threading.Event) -> int:
    """Write through the broker, fork, build and run a project, until stopped. Each is checked."""
    rounds = 0
    while not stop.is_set():
        word = secrets.token_hex(8)
        box.run_command(f"echo {word} | tee plain .envrc >/tmp/own", check=True)
        assert (config.workspace / "plain").read_text() == f"{word}\n"
        assert box.held().added == [".envrc"]
        with box.fork(workspace=False) as other:
            assert other.run_command("cat /tmp/own").stdout == f"{word}\n"
        dockerfile = f"FROM {BASE}\nRUN echo {word} >/index.html\nCMD httpd -f -p 80 -h /"
        write(folder, {"Dockerfile": dockerfile, "compose.yaml": PROJECT})
        with ComposeProject(folder, config=SandboxConfig(runtime="builtin")) as project:
            assert project["two"].run_command("wget -qO- one").stdout == f"{word}\n"
        rounds += 1
        stop.wait(1)
    return rounds


def long_soak(config: SandboxConfig, commands: int, folder: Path) -> None:
    print(f"\n{config.runtime}\n  commands  churns  seconds  host MB  state MB  held")
    with SandboxContext(config) as box, ThreadPoolExecutor(1) as beside:
        done, churns, began = 0, 0, time.monotonic()
        for seed in range(ROUNDS):
            stop = threading.Event()
            with SandboxContext(config) as second:
                churning = beside.submit(churn, second, config, folder, stop)
                try:
                    done += soak(box, commands // ROUNDS, seed).total()
                finally:
                    stop.set()
                    churns += churning.result()
            usage = ["du", "-sm", "--exclude=audit", config.state_dir]
            stored = subprocess.run(usage, capture_output=True, text=True).stdout.split()[0]
            memory = psutil.Process().memory_info().rss / 1e6
            seconds = time.monotonic() - began
            print(
                f"{done:10} {churns:7} {seconds:8.0f} {memory:8.0f} {stored:>9}  {held_resources()}"
            )


if __name__ == "__main__":
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    count = int(sys.argv[1]) if sys.argv[1:] else 100_000
    warnings.simplefilter("ignore", EnforcementWarning)
    with tempfile.TemporaryDirectory() as name:
        top = Path(name)
        os.environ |= {"FUMEHOOD_STATE_DIR": f"{top}/state", "FUMEHOOD_KEEP_SIZE": KEEP_SIZE}
        scale(SandboxConfig(runtime="builtin"))
        library.import_path(str(root_folder("busybox")), BASE, top / "state")
        for runtime, share in (("builtin", 1), ("landlock", 5)):
            (work := top / runtime).mkdir()
            long_soak(SandboxConfig(runtime=runtime, workspace=work), count // share, top / "app")
