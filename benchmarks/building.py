"""Building an image and starting trials from it, beside buildah and Docker."""

import itertools
import subprocess
from pathlib import Path

import peers
from racing import race

from fumehood import SandboxConfig, SandboxContext, build_image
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

    import docker

    engine = docker.from_env()

    def builders(runs: int, no_cache: bool):
        flags, how = ["--no-cache"] * no_cache, {"tag": "localhost/built"}
        ours = ("fumehood", "image", "build", "-q", "-t", how["tag"], *flags, context)
        theirs = ("docker", "build", "-q", "--network=none", "-t", how["tag"], *flags, context)
        by_sdk = {"path": str(context), "nocache": no_cache, "network_mode": "none", "rm": True}
        return {
            "fumehood, `build_image`": (lambda: build_image(context, no_cache=no_cache, **how), 10),
            "`fumehood image build`": (peers.program(*ours), 10),
            "`docker build`": (peers.program(*theirs, stderr=subprocess.DEVNULL), runs),
            "Docker's SDK": (lambda: engine.images.build(**by_sdk, **how), runs),
            "`buildah build --layers`": (lambda: buildah.build(context, "built", *flags), 1),
        }

    race(f"A build of {STEPS} small steps, uncached", builders(1, no_cache=True))
    race("The same, cached", builders(10, no_cache=False))

    def ours():
        with SandboxContext(SandboxConfig(policy="container", image="localhost/built")) as box:
            box.run_command(["cat", "/1"], check=True)

    def dockers():
        box = engine.containers.run("localhost/built", "sleep 99", detach=True, network_mode="none")
        assert box.exec_run(["cat", "/1"]).exit_code == 0
        box.remove(force=True)

    def trials(one):
        return lambda: [one() for _ in itertools.repeat(None, TRIALS)]

    race(
        f"{TRIALS} trials from that image: start, one command, remove",
        {"fumehood": (trials(ours), 5), "Docker's SDK": (trials(dockers), 1)},
    )
