import shutil
import subprocess
from pathlib import Path

import pytest

from support import engines

REGISTRY_SETTINGS = """
version: 0.1
storage: {filesystem: {rootdirectory: /data}}
http: {addr: "127.0.0.1:5000"}
"""


@pytest.fixture(params=["docker", "podman", "remote"])
def target(request):
    return request.param


@pytest.fixture
def target_settings(target, request):
    return engines.settings(target, "busybox", request)


@pytest.fixture
def engine(target, request):
    return request.getfixturevalue("podman_engine" if target == "podman" else "docker_engine")


@pytest.fixture(scope="session")
def docker_compose_command(docker_engine, tmp_path_factory):
    """pytest-docker brings its services up in our engine, from an image that is made here."""
    root, program = tmp_path_factory.mktemp("registry"), "/usr/bin/docker-registry"
    linked = subprocess.run(["ldd", program], capture_output=True, text=True).stdout.split()
    for path in (program, *(word for word in linked if word.startswith("/"))):
        (root / path[1:]).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(path, root / path[1:])
    (root / "registry.yml").write_text(REGISTRY_SETTINGS)
    docker_engine.import_folder(root, "localhost/test-registry:1")
    return f"docker-compose --host {docker_engine.url}"


@pytest.fixture(scope="session")
def docker_compose_file():
    return Path(__file__).with_name("compose.yaml")


@pytest.fixture(scope="session")
def docker_setup():
    return ["up -d"]
