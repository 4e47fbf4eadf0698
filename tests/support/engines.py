"""Real Docker and Podman engines, each private to one run of the tests."""

import contextlib
import os
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

import pytest

from support import eventually, images

SCRIPT = Path(__file__).parents[2] / "scripts" / "test-engine"


class Engine:
    """Docker also listens on a port of the loopback, for clients with its certificate."""

    def __init__(self, kind, folder):
        self.kind, self.folder = kind, folder
        self.url = f"unix://{folder}/engine.sock"
        self.script = self.api = self.port = None
        self._imported = set()

    def start(self):
        import docker

        command, options = [SCRIPT, self.kind, self.folder], {}
        with open(self.folder / "log", "ab") as log, socket.create_server(("127.0.0.1", 0)) as tcp:
            if self.kind == "docker":
                self.port, number = tcp.getsockname()[1], tcp.fileno()
                move = (
                    f'LISTEN_FDS=1 exec "$@" 3<&{number}-' if number != 3 else 'LISTEN_FDS=1 "$@"'
                )
                command = ["bash", "-c", move, "-", *command, "--host=fd://", *self._tls_options()]
                options = {"pass_fds": [number]}
            self.script = subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=log, stderr=log, **options
            )
        self.api = docker.APIClient(self.url, version="1.41")
        try:
            eventually(self._answers, 45)
        except AssertionError:
            pytest.fail(f"{self.kind} did not start:\n{(self.folder / 'log').read_text()}")

    def stop(self):
        self.script.stdin.close()
        self.script.wait(120)
        self.api.close()

    @property
    def pid(self):
        return int((self.folder / "pid").read_text())

    @property
    def mounts_pid(self):
        """A process that stays in the engine's mount namespace."""
        return int((self.folder / "mounts-pid").read_text())

    def variables(self, remote=False):
        if remote:
            tls = {"DOCKER_TLS_VERIFY": "1", "DOCKER_CERT_PATH": str(self.folder)}
            return {"DOCKER_HOST": f"tcp://127.0.0.1:{self.port}", **tls}
        return {"DOCKER_HOST" if self.kind == "docker" else "CONTAINER_HOST": self.url}

    def image(self, name):
        """The engine's name for one of the test images."""
        reference = f"localhost/test-{name}:1"
        if name not in self._imported:
            self.import_folder(images.root_folder(name), reference)
            self._imported.add(name)
        return reference

    def import_folder(self, folder, reference, changes=None):
        with tempfile.NamedTemporaryFile(dir=self.folder) as archive:
            subprocess.run(["tar", "-C", folder, "-cf", archive.name, "."], check=True)
            self.api.import_image_from_file(archive.name, repository=reference, changes=changes)

    def leftovers(self):
        """The containers and volumes that fumehood made."""
        ours = {"label": "fumehood.sandbox"}
        containers = [c["Names"][0][1:] for c in self.api.containers(all=True, filters=ours)]
        return containers + [v["Name"] for v in self.api.volumes(filters=ours)["Volumes"] or ()]

    def _answers(self):
        with contextlib.suppress(OSError):
            return self.api.ping()

    def _tls_options(self):
        key, certificate = self.folder / "key.pem", self.folder / "cert.pem"
        if not key.exists():
            request = "req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 -subj /CN=test"
            names = ["-addext", "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", certificate]
            subprocess.run(["openssl", *request.split(), *names], check=True, capture_output=True)
            shutil.copy(certificate, self.folder / "ca.pem")
        return [
            "--tlsverify",
            f"--tlscacert={certificate}",
            f"--tlscert={certificate}",
            f"--tlskey={key}",
        ]


@contextlib.contextmanager
def running(kind):
    if os.geteuid() != 0 or not shutil.which("dockerd" if kind == "docker" else kind):
        pytest.skip(f"needs root, and {kind} installed")
    with tempfile.TemporaryDirectory(prefix=f"{kind}-") as folder:  # a socket's path must be short
        engine = Engine(kind, Path(folder))
        try:
            engine.start()
            yield engine
        finally:
            if engine.script:
                engine.stop()


@pytest.fixture(scope="session")
def docker_engine():
    with running("docker") as engine:
        yield engine


@pytest.fixture(scope="session")
def podman_engine():
    with running("podman") as engine:
        yield engine


def settings(runtime, image, request):
    """The SandboxConfig arguments for docker, podman or remote, while `request` lasts."""
    kind = "podman" if runtime == "podman" else "docker"
    engine = request.getfixturevalue(f"{kind}_engine")
    patch = pytest.MonkeyPatch()
    request.addfinalizer(patch.undo)
    for name, value in engine.variables(remote=runtime == "remote").items():
        patch.setenv(name, value)
    return {"runtime": kind, "image": engine.image(image)}
