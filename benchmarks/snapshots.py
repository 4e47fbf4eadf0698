"""What snapshots cost in time and disk, beside `docker commit` and `docker run`."""

import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import peers
from racing import race

from fumehood import SandboxConfig, SandboxContext

FORKS = 200
# 10,000 small files in 100 folders. Any shell can run these.
MAKE_FILES = (
    "for d in $(seq 100); do mkdir -p /tmp/tree/$d; "
    "for f in $(seq 100); do echo $d $f > /tmp/tree/$d/$f; done; done"
)
CHANGE_TEN = "for d in $(seq 10); do echo more >> /tmp/tree/$d/1; done"
SMALL_TEST = CHANGE_TEN + "; test $(cat /tmp/tree/*/1 | grep -c more) = 10"
ADD_A_GIGABYTE = "for n in $(seq 10); do head -c 100000000 /dev/urandom > /tmp/large$n; done"


def _open(**settings) -> SandboxContext:
    return SandboxContext(SandboxConfig(runtime="builtin", **settings))


def _used_bytes(folder: Path) -> int:
    return int(subprocess.check_output(["du", "-sxB1", folder]).split()[0])


def run(stack: ExitStack, state_dir: Path, image: str) -> None:
    box, container = stack.enter_context(_open()), peers.idle_container(stack, image)

    def in_both(script: str) -> None:
        box.run_command(script, check=True)
        assert container.exec_run(["sh", "-c", script]).exit_code == 0

    in_both(MAKE_FILES)
    small = box.snapshot()
    # With a test that needs each file's status, as a snapshot does.
    find = ["find", "/tmp/tree", "-cnewer", "/tmp/tree/100/100"]
    race(
        "A snapshot after 10 changes among 10,000 files",
        {
            "`find -cnewer` over them": (lambda: box.run_command(find, check=True), 50),
            "plain `find`": (lambda: box.run_command("find /tmp/tree >/dev/null", check=True), 50),
            "fumehood, `snapshot`": (box.snapshot, 50),
            "`docker commit`": (container.commit, 10),
        },
        before_each=lambda: in_both(CHANGE_TEN),
    )

    in_both(ADD_A_GIGABYTE)
    large, committed = box.snapshot(), container.commit().id
    _starts(small, large, committed)
    _forks(box, state_dir)


def _starts(small, large, committed: str) -> None:
    def start(**settings):
        def work():
            with _open(**settings) as box:
                box.run_command(["true"], check=True)

        return work, 100

    docker_run = peers.program("docker", "run", "--rm", "--network=none", committed, "true")
    race(
        "A start, one command, close",
        {
            "fumehood, empty": start(),
            "fumehood, from a snapshot of 10,000 files": start(snapshot=small),
            "fumehood, from a snapshot of those and 1 GB": start(snapshot=large),
            "`docker run`, from a commit of the same": (docker_run, 10),
        },
    )


def attempts(stack: ExitStack, image: str) -> None:
    """Each of many forks of a prepared sandbox runs a small test, two at a time."""
    import docker

    box, container = stack.enter_context(_open()), peers.idle_container(stack, image)
    box.run_command(MAKE_FILES, check=True)
    assert container.exec_run(["sh", "-c", MAKE_FILES]).exit_code == 0
    engine = docker.from_env()

    def each(prepare, attempt):
        def work():
            with ThreadPoolExecutor(2) as pool:
                list(pool.map(attempt, [prepare()] * FORKS))

        return work

    def ours(snapshot):
        with _open(snapshot=snapshot) as fork:
            fork.run_command(["sh", "-c", SMALL_TEST], check=True)

    def theirs(committed):
        command = ["sh", "-c", SMALL_TEST]
        engine.containers.run(committed.id, command, network_mode="none", remove=True)

    print(f"| {FORKS} forks, each running a small test | seconds |\n|---|--:|")
    for name, work in {
        "fumehood": each(box.snapshot, ours),
        "Docker, by commit and run": each(container.commit, theirs),
    }.items():
        began = time.perf_counter()
        work()
        print(f"| {name} | {time.perf_counter() - began:.1f} |")
    print()


def _forks(box: SandboxContext, state_dir: Path) -> None:
    before = _used_bytes(state_dir)
    with ExitStack() as forks:
        for _ in range(FORKS):
            forks.enter_context(box.fork()).run_command(CHANGE_TEN, check=True)
        each = (_used_bytes(state_dir) - before) / FORKS
    print(f"| {FORKS} live forks of 1 GB, each with 10 changes | MB of disk each |\n|---|--:|")
    print(f"| fumehood | {each / 1e6:.2f} |\n")
