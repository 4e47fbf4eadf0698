"""fumehood beside its peers, under the default policy with the registry and audit log on."""

import os
import subprocess
import sys
import tempfile
import time
import warnings
from contextlib import ExitStack
from pathlib import Path

import building
import network
import peers
import pool
import psutil
import snapshots
import workspace
from racing import draw, race

from fumehood import EnforcementWarning, SandboxConfig, SandboxContext
from support import engines

PROJECT = Path(__file__).parent.parent
GIB = 1 << 30
BUILD = """
set -e; cd "$(mktemp -d)"; trap 'rm -rf "$PWD"' EXIT
cc -O2 -static -D_GNU_SOURCE -DBUILD_ID='"0000000000000000"' "$0"/runtimes/guest/src/*.c \\
    "$0"/runtimes/broker/src/copy_up.c "$0"/runtimes/broker/src/credentials.c
python3 -m unittest -q test.test_json test.test_textwrap 2>/dev/null
"""
# The peak of a program that does one big transfer, and nothing else.
TRANSFER = """
import sys, time
from fumehood import SandboxContext
with SandboxContext() as box:
    box.run_command("head -c 1G /dev/zero > /tmp/f", check=True)
    began = time.monotonic()
    exec(sys.argv[1])
    peak = next(line for line in open("/proc/self/status") if "VmHWM" in line).split()[1]
    print(f"{time.monotonic() - began:.1f} | {int(peak) / 1000:.0f}")
"""


class Bench:
    def __init__(self, stack: ExitStack) -> None:
        self.stack = stack
        self.folder = Path(stack.enter_context(tempfile.TemporaryDirectory(dir="/var/tmp")))
        os.environ["FUMEHOOD_STATE_DIR"] = str(self.folder / "state")
        engine = stack.enter_context(engines.running("docker"))
        os.environ.update(engine.variables())
        self.image = engine.image("busybox")
        self.container = peers.idle_container(stack, self.image)

    def open(self, runtime: str, **settings) -> SandboxContext:
        return self.stack.enter_context(SandboxContext(SandboxConfig(runtime=runtime, **settings)))

    def warm(self):
        def ours(box):
            return lambda: box.run_command(["true"], check=True)

        shell = self.open("builtin").open_shell()
        return race(
            "One more command",
            {
                "`subprocess.run`, no sandbox": (lambda: subprocess.run(["true"]), 2000),
                "fumehood, builtin": (ours(self.open("builtin")), 2000),
                "fumehood, runc": (ours(self.open("runc")), 2000),
                "fumehood, landlock": (ours(self.open("landlock")), 2000),
                "fumehood, Docker": (ours(self.open("docker", image=self.image)), 2000),
                "fumehood, `Shell.run`": (lambda: shell.run("true"), 2000),
                "docker SDK `exec_run`": (lambda: self.container.exec_run(["true"]), 40),
                "llm-sandbox": (peers.llm_sandbox(self.stack, self.image), 40),
                "SWE-ReX shell, no sandbox": (peers.swe_rex(self.stack), 40),
            },
        )

    def start(self):
        def ours(runtime):
            def run():
                with SandboxContext(SandboxConfig(runtime=runtime)) as box:
                    box.run_command(["true"], check=True)

            return run

        return race(
            "A new sandbox, one command, close",
            {
                "bubblewrap": (peers.program(*peers.BUBBLEWRAP), 100),
                "sandlock": (peers.sandlock(), 100),
                "nono": (peers.nono(), 100),
                "`runc run`": (peers.runc_run(self.folder), 100),
                "fumehood, builtin": (ours("builtin"), 100),
                "fumehood, landlock": (ours("landlock"), 100),
                "fumehood, runc": (ours("runc"), 100),
                "fumehood, crun": (ours("crun"), 30),
                "fumehood, runsc": (ours("runsc"), 10),
            },
        )

    def cli(self):
        self.stack.callback(SandboxContext.create("bench").remove)
        (empty := self.folder / "empty").mkdir()
        (settings := self.folder / "config/fumehood").mkdir(parents=True)
        (settings / "config.toml").write_text('keep_for = "7d"\n')
        configured = {"cwd": empty, "env": {**os.environ, "XDG_CONFIG_HOME": str(settings.parent)}}
        run = ("fumehood", "run", "--timeout", "1m", "--memory", "1GiB", "true")
        docker_run = ("docker", "run", "--rm", "--network=none", self.image, "true")
        return race(
            "A whole process",
            {
                "`python -c pass`": (peers.program(sys.executable, "-c", "pass"), 50),
                "bubblewrap": (peers.program(*peers.BUBBLEWRAP), 100),
                "`docker run`": (peers.program(*docker_run), 20),
                "`fumehood run`, with options and a config file": (
                    peers.program(*run, **configured),
                    20,
                ),
                "sandbox-runtime": (peers.sandbox_runtime(empty), 20),
                "`docker exec`": (peers.program("docker", "exec", self.container.id, "true"), 20),
                "`fumehood exec`": (peers.program("fumehood", "exec", "bench", "true"), 100),
            },
        )

    def stream(self):
        flood = ["head", "-c", str(GIB), "/dev/zero"]

        pool.stream()
        print("| 1 GiB | seconds | host program's peak MB |\n|---|--:|--:|")
        copy = str(self.folder / "copy")
        for name, code in {
            "to a callback": f"box.run_command({flood}, on_output=lambda chunk: None)",
            "to a result": f"assert box.run_command({flood}).truncated",
            "`files.download`": f"box.files.download('/tmp/f', {copy!r})",
            "`files.upload`": f"box.files.remove('/tmp/f'); box.files.upload({copy!r}, '/tmp/g')",
        }.items():
            figures = subprocess.check_output([sys.executable, "-c", TRANSFER, code], text=True)
            print(f"| {name} | {figures.strip()} |")
        print()

    def idle(self):
        print(
            "| Idle for 5 s | processes | resident MB | cgroup MB | wake-ups |",
            "|---|--:|--:|--:|--:|",
            sep="\n",
        )
        for runtime in ("builtin", "runc"):
            others = set(psutil.Process().children(recursive=True))
            box = self.open(runtime)
            box.run_command(["true"])
            own = set(psutil.Process().children(recursive=True)) - others
            time.sleep(0.5)
            before = sum(sum(process.num_ctx_switches()) for process in own)
            time.sleep(5)
            woken = sum(sum(process.num_ctx_switches()) for process in own) - before
            resident = sum(process.memory_info().rss for process in own) / 1e6
            charged = box.stats().memory_bytes / 1e6
            print(f"| {runtime} | {len(own)} | {resident:.1f} | {charged:.1f} | {woken} |")
        print()

    def build(self):
        command, box = ["sh", "-c", BUILD, str(PROJECT)], self.open("builtin", workspace=PROJECT)
        landlock = self.open("landlock", workspace=PROJECT)
        race(
            "A C build, then Python tests",
            {
                "outside": (peers.program(*command), 6),
                "inside fumehood": (lambda: box.run_command(command, check=True), 6),
                "on landlock": (lambda: landlock.run_command(command, check=True), 6),
            },
        )

    def workspace(self):
        workspace.jobs(self.folder)
        workspace.starts(self.folder)

    def snapshots(self):
        snapshots.run(self.stack, self.folder / "state", self.image)

    def pause(self):
        pool.after_a_pause(self.image, self.container)

    def pool(self):
        pool.new_sandbox(SandboxConfig(runtime="docker", image=self.image))

    def forks(self):
        snapshots.attempts(self.stack, self.image)

    def images(self):
        building.run(self.folder, self.image)

    def network(self):
        (served := self.folder / "served").mkdir()
        network.run(served)


CHARTED = ("warm", "start", "cli")
GROUPS = (*CHARTED, "stream", "idle", "build", "workspace", "snapshots")
GROUPS += ("pause", "pool", "forks", "images", "network")

if __name__ == "__main__":
    if unknown := set(sys.argv[1:]) - set(GROUPS):
        sys.exit(f"there is no group {min(unknown)!r}; choose from {', '.join(GROUPS)}")
    warnings.simplefilter("ignore", EnforcementWarning)
    with ExitStack() as cleanup:
        bench = Bench(cleanup)
        races = [getattr(bench, group)() for group in sys.argv[1:] or GROUPS]
    if len(charted := [each for each in races if each]) == len(CHARTED):
        draw(charted, str(PROJECT / "docs/performance.png"))
