"""Building an image and starting trials from it, beside buildah and Docker."""

import itertools
from pathlib import Path

import peers
from racing import race

from fumehood import SandboxConfig, SandboxContext
from support.buildah import Buildah
from support.images import root_folder

STEPS, TRIALS = 20, 50


def run(folder: Path, image: str) -> None:
    """`image` is BusyBox in Docker's store. The others get the same files under its name."""
    (context := folder / "context").mkdir()
    (context / "file").write_text("text")
    steps = [f"RUN echo {n} > /{n}" if n % 4 else f"COPY file /{n}" for n in range(STEPS)]
    (context / "Dockerfile").write_text("\n".join([f"FROM {image}", *steps]))
    peers.program("fumehood", "image", "import", root_folder("busybox"), image)()
    peers.program("fumehood", "image", "save", image, "-o", folder / "base.tar")()
    (buildah := Buildah(folder / "buildah"))("pull", f"docker-archive:{folder}/base.tar")

    def builders(runs: int, *flags: str):
        ours = ("fumehood", "image", "build", "-q", "-t", "localhost/built", *flags, context)
        docker = ("docker", "build", "-q", "--network=none", "-t", "built", *flags, context)
        return {
            "`fumehood image build`": (peers.program(*ours), 2 * runs),
            "`buildah build --layers`": (lambda: buildah.build(context, "built", *flags), runs),
            "`docker build`": (peers.program(*docker), runs),
        }

    race(f"A build of {STEPS} small steps, uncached", builders(2, "--no-cache"))
    race("The same, cached", builders(10))

    def ours():
        with SandboxContext(SandboxConfig(policy="container", image="localhost/built")) as box:
            box.run_command(["cat", "/1"], check=True)

    def dockers():
        import docker

        box = docker.from_env().containers.run(
            "built", "sleep 99", detach=True, network_mode="none"
        )
        assert box.exec_run(["cat", "/1"]).exit_code == 0
        box.remove(force=True)

    def trials(one):
        return lambda: [one() for _ in itertools.repeat(None, TRIALS)]

    race(
        f"{TRIALS} trials from that image: start, one command, remove",
        {"fumehood": (trials(ours), 5), "Docker's SDK": (trials(dockers), 1)},
    )
