"""A pull that a Dockerfile or a Compose file causes meets the policy's rules on addresses."""

import http.server
import ipaddress

import pytest

from fumehood import ComposeError, ComposeProject, FumehoodError, Policy, SandboxConfig
from fumehood.base.settings.config import settings_of
from fumehood.building.policy import pull_bounds
from fumehood.cli.main import _exit_code
from fumehood.runtimes.images import library
from fumehood.runtimes.images.reach import Reach
from support.web import serving


class Registry(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.asked.append(self.path)
        status, headers = self.server.reply
        self.send_response(status)
        for name, value in {"Content-Length": 0, **headers}.items():
            self.send_header(name, value)
        self.end_headers()

    def log_message(self, *arguments):
        pass


@pytest.fixture
def registries():
    with serving(Registry) as first, serving(Registry) as second:
        for each in (first, second):
            each.asked, each.reply = [], (404, {})
            each.place = "{}:{}".format(*each.server_address)
        yield first, second


def bounds_of(**network):
    return pull_bounds(settings_of(SandboxConfig(policy=Policy(network=network))))


@pytest.mark.parametrize("address", ["127.0.0.1", "10.0.0.5", "169.254.169.254", "::1", "fe80::1"])
def test_an_address_that_is_not_public_needs_an_entry_of_its_own(address):
    address = ipaddress.ip_address(address)
    own = f"[{address}]:443" if address.version == 6 else f"{address}:443"
    assert not Reach(bounds_of()).has(address, 443)
    assert not Reach(bounds_of(allow=["*:*"])).has(address, 443)
    assert not Reach(bounds_of(allow=[own])).has(address, 444)
    assert Reach(bounds_of(allow=[own])).has(address, 443)
    assert Reach(bounds_of(mode="open")).has(address, 443)
    assert Reach(bounds_of()).has(ipaddress.ip_address("1.1.1.1"), 443)


def test_a_dockerfile_reaches_a_private_registry_only_if_allowed(
    registries, tmp_path, monkeypatch, capfd
):
    registry = registries[0]
    (tmp_path / "Dockerfile").write_text(f"FROM {registry.place}/app\n")

    def build(*flags):
        monkeypatch.setattr("sys.argv", ["fumehood", "image", "build", *flags, str(tmp_path)])
        assert _exit_code()
        return capfd.readouterr().err

    assert f"`fumehood image pull`, or give `--allow-host {registry.place}`" in build()
    assert registry.asked == []
    assert "404" in build("--allow-host", registry.place)


def test_a_compose_file_does_not_reach_a_private_registry(registries, tmp_path):
    registry = registries[0]
    (tmp_path / "compose.yaml").write_text(f"services: {{a: {{image: '{registry.place}/app'}}}}")
    with (
        pytest.raises(ComposeError, match="--allow-host"),
        ComposeProject(tmp_path / "compose.yaml"),
    ):
        pass
    assert registry.asked == []


@pytest.mark.parametrize("by_token_service", [False, True])
def test_a_registry_cannot_lead_to_an_address_that_is_not_allowed(
    registries, state_dir, by_token_service
):
    first, second = registries
    url = f"http://{second.place}/inner"
    challenge = {"WWW-Authenticate": f'Bearer realm="{url}"'}
    first.reply = (401, challenge) if by_token_service else (307, {"Location": url})
    with pytest.raises(FumehoodError, match=f"--allow-host {second.place}"):
        library.acquire(f"{first.place}/app", state_dir, bounds=bounds_of(allow=[first.place]))
    assert second.asked == []
    with pytest.raises(FumehoodError, match="404"):
        library.acquire(f"{first.place}/app", state_dir)
    assert second.asked
