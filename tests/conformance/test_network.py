"""The allowlist, secrets and forwarded ports, on every target."""

import hashlib
import random
import socket
import time
import urllib.request

import pytest

from fumehood.base.results import Blocked
from support.web import ADDRESS

# Each image has one of the two.
GET = 'get() { if command -v curl >/dev/null; then curl -fsS "$1"; else wget -qO- "$1"; fi; }; get '
SERVE = "cd /tmp; python3 -m http.server -b 127.0.0.1 8000 || httpd -f -p 127.0.0.1:8000"


def test_only_a_listed_host_is_reached_through_the_proxy(open_box, web):
    box, port = open_box(web.policy()), web.plain.port
    content = random.Random(1).randbytes(3 << 20)
    (web.folder / "big").write_bytes(content)
    allowed = box.run_command(f"{GET}{web.plain.url('/big')} | sha256sum")
    assert (allowed.stdout[:64], list(allowed.blocked)) == (hashlib.sha256(content).hexdigest(), [])
    assert box.enforcement["network.allow"].enforced

    refused = box.run_command(GET + web.plain.url(name="other.test"))
    assert "403" in refused.stderr
    assert list(refused.blocked) == [Blocked("host", f"other.test:{port}", "network.allow")]
    assert web.lookups == ["good.test"]

    assert web.plain.connections == 1
    assert box.run_command(GET + web.plain.url(name=ADDRESS)).stdout == "hello\n"


@pytest.mark.not_on("busybox", reason="its wget has no TLS of its own")
def test_a_secret_reaches_its_host_and_never_the_sandbox(open_box, web, monkeypatch):
    monkeypatch.setenv("REAL", "the-real-value")
    box = open_box(web.policy(secrets={"TOKEN": {"from_env": "REAL", "hosts": ["good.test:*"]}}))
    result = box.run_command(f'env; curl -fsS -H "X-Key: $TOKEN" {web.secure.url("/echo")}')
    assert web.secure.requests[0].headers["X-Key"] == "the-real-value"
    assert "X-Key: **************\n" in result.stdout
    assert "the-real-value" not in result.stdout
    assert box.enforcement["secrets"].enforced


def test_forward(box):
    content = random.Random(2).randbytes(3 << 20)
    box.files.write("/tmp/big", content)
    box.spawn(SERVE)
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with box.forward(8000) as forward:
        for _ in range(300):
            try:
                got = direct.open(f"{forward.url}/big", timeout=30).read()
                break
            except OSError:  # the server is still starting
                time.sleep(0.1)
        assert got == content
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(("127.0.0.1", forward.port))
