"""The scale and soak runs: `.venv/bin/python benchmarks/stress.py [COMMANDS]`."""

import contextlib
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

from fumehood import SandboxConfig, SandboxContext

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))
from support.soak import held_resources, soak

KEEP_SIZE = "32MiB"
ROUNDS = 5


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


def long_soak(config: SandboxConfig, commands: int) -> None:
    print("\n  commands  seconds  host MB  registry and output MB  held")
    with SandboxContext(config) as box:
        done, began = 0, time.monotonic()
        for seed in range(ROUNDS):
            done += soak(box, commands // ROUNDS, seed).total()
            usage = ["du", "-sm", "--exclude=audit", config.state_dir]
            stored = subprocess.run(usage, capture_output=True, text=True).stdout.split()[0]
            memory = psutil.Process().memory_info().rss / 1e6
            seconds = time.monotonic() - began
            print(f"{done:10} {seconds:8.0f} {memory:8.0f} {stored:>23}  {held_resources()}")


if __name__ == "__main__":
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    with tempfile.TemporaryDirectory() as state:
        settings = SandboxConfig(runtime="builtin", state_dir=state, keep_size=KEEP_SIZE)
        scale(settings)
        long_soak(settings, int(sys.argv[1]) if sys.argv[1:] else 100_000)
