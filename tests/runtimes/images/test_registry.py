"""Pulls from a real registry on loopback, some through a front that redirects or spoils blobs."""

import base64
import contextlib
import http.server
import json
import os
import pty
import re
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest
import requests

from fumehood.runtimes.images import library
from fumehood.runtimes.images.errors import ImageError
from fumehood.runtimes.images.registry import may_visit
from support import eventually
from support.packing import Blobs, layer, stored_layers

LOGIN = base64.b64encode(b"me:secret").decode()
BLOBS = Blobs()
INDEX = BLOBS.index(
    BLOBS.image([layer(("version", b"other"))], "s390x"),
    BLOBS.image([layer(("version", b"old")), layer(("version", b"ours"))]),
)


def signed_token(folder):
    """One that the registry takes, if it trusts the folder's certificate."""

    def encode(data):
        return base64.urlsafe_b64encode(data).rstrip(b"=")

    request = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test -keyout key -out cert"
    subprocess.run(request.split(), cwd=folder, check=True, capture_output=True)
    head = {"alg": "RS256", "x5c": ["".join((folder / "cert").read_text().splitlines()[1:-1])]}
    access = [{"type": "repository", "name": "app", "actions": ["pull", "push"]}]
    claims = {"iss": "test", "aud": "test", "exp": int(time.time()) + 3600, "access": access}
    text = b".".join(encode(json.dumps(part).encode()) for part in (head, claims))
    signature = subprocess.check_output(["openssl", "sha256", "-sign", folder / "key"], input=text)
    return (text + b"." + encode(signature)).decode()


class Front(http.server.BaseHTTPRequestHandler):
    """The token service, a store of blobs, and a proxy that sends blobs' readers to that store."""

    def do_GET(self):
        server, given = self.server, self.headers["Authorization"]
        kind = self.path.split("?")[0].split("/")[1]
        server.seen.append((kind, given))
        if kind == "token":
            status = 200 if given == f"Basic {LOGIN}" else 401
            self.answer(status, json.dumps({"token": server.token}).encode())
        elif kind == "storage":
            data = BLOBS[self.path.rpartition("/")[2]]
            self.answer(200, server.spoil(data) if data[:1] != b"{" else data, len(data))
        elif "/blobs/" in self.path:
            self.answer(307, b"", Location=f"{server.storage}/storage{self.path}")
        else:
            url = f"http://{server.registry}{self.path}"
            real = requests.get(url, headers=self.headers, auth=lambda unchanged: unchanged)
            challenge = {"WWW-Authenticate": real.headers.get("WWW-Authenticate", "")}
            self.answer(real.status_code, server.rewrite(real.content), **challenge)

    def answer(self, status, body, length=None, **headers):
        self.send_response(status)
        for name, value in {"Content-Length": length or len(body), **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


def push(host, token):
    with requests.Session() as session:
        session.headers["Authorization"] = f"Bearer {token}"
        for name, data in BLOBS.items():
            if data.startswith(b'{"schemaVersion'):
                url = f"http://{host}/v2/app/manifests/{'1' if name == INDEX['digest'] else name}"
                sent = session.put(
                    url, data, headers={"Content-Type": json.loads(data)["mediaType"]}
                )
            else:
                url = session.post(f"http://{host}/v2/app/blobs/uploads/").headers["Location"]
                sent = session.put(url, data, params={"digest": name})
            assert sent.ok, sent.text


@pytest.fixture(scope="module")
def servers(tmp_path_factory):
    folder = tmp_path_factory.mktemp("registry")
    with contextlib.ExitStack() as stack:
        front = stack.enter_context(http.server.ThreadingHTTPServer(("127.0.0.1", 0), Front))
        threading.Thread(target=front.serve_forever).start()
        stack.callback(front.shutdown)
        front.host, front.token = f"127.0.0.1:{front.server_port}", signed_token(folder)
        token = {"realm": f"http://{front.host}/token", "service": "test", "issuer": "test"}
        settings = {
            "version": "0.1",
            "storage": {"filesystem": {"rootdirectory": str(folder / "data")}},
            "http": {"addr": "127.0.0.1:0"},
            "auth": {"token": {**token, "rootcertbundle": str(folder / "cert")}},
        }
        (folder / "config.yml").write_text(json.dumps(settings))
        log = stack.enter_context((folder / "log").open("w"))
        argv = ["docker-registry", "serve", folder / "config.yml"]
        stack.callback(stack.enter_context(subprocess.Popen(argv, stdout=log, stderr=log)).kill)
        pattern = r"listening on ([\d.:]+)"
        front.registry = eventually(lambda: re.search(pattern, Path(log.name).read_text()))[1]
        push(front.registry, front.token)
        yield front


@pytest.fixture
def front(servers, tmp_path, monkeypatch):
    servers.seen, servers.spoil, servers.rewrite = [], bytes, bytes
    servers.storage = f"http://localhost:{servers.server_port}"  # by its name, another host
    monkeypatch.setattr("fumehood.runtimes.images.registry.FIRST_PAUSE_SECONDS", 0)
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path))
    logins = {host: {"auth": LOGIN} for host in (servers.host, servers.registry)}
    (tmp_path / "config.json").write_text(json.dumps({"auths": logins}))
    return servers


def pulled(name, state):
    image = library.acquire(name, state)
    with image.holds, image.files().open("version") as file:
        return file.read().decode(), image.pinned.digest


@pytest.mark.parametrize("version", [":1", f"@{INDEX['digest']}"])
def test_a_pull_with_a_token_from_an_index_happens_once(front, tmp_path, version):
    for _ in range(2):
        assert pulled(f"{front.registry}/app{version}", tmp_path) == ("ours", INDEX["digest"])
    assert front.seen == [("token", f"Basic {LOGIN}")]


@pytest.mark.filterwarnings("ignore:docker-credential-test not installed")
def test_a_credential_helper(front, tmp_path, monkeypatch):
    (tmp_path / "config.json").write_text('{"auths": {}}')
    with pytest.raises(ImageError, match=r"401.*docker login"):
        pulled(f"{front.registry}/app:1", tmp_path)
    (tmp_path / "config.json").write_text('{"credsStore": "test"}')
    with pytest.raises(ImageError, match=r"credentials .* cannot be read"):
        pulled(f"{front.registry}/app:1", tmp_path)
    helper = tmp_path / "docker-credential-test"
    helper.write_text("""#!/bin/sh\necho '{"Username": "me", "Secret": "secret"}'""")
    helper.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    assert pulled(f"{front.registry}/app:1", tmp_path)[0] == "ours"


def test_no_credential_follows_a_redirect(front, tmp_path, monkeypatch):
    (tmp_path / "netrc").write_text("default login me password secret")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    assert pulled(f"{front.host}/app:1", tmp_path)[0] == "ours"
    assert ("v2", f"Bearer {front.token}") in front.seen
    assert {given for kind, given in front.seen if kind == "storage"} == {None}


@pytest.mark.parametrize(
    ("spoil", "message"),
    [(lambda data: data[:-9], "connection .* failed"), (lambda data: data[::-1], "does not match")],
)
def test_a_cut_or_corrupt_pull_leaves_no_image_and_no_bad_layer(front, tmp_path, spoil, message):
    front.spoil = spoil
    with pytest.raises(ImageError, match=message):
        pulled(f"{front.host}/app:1", tmp_path)
    assert stored_layers(tmp_path) == []
    front.spoil = bytes
    assert pulled(f"{front.host}/app:1", tmp_path)[0] == "ours"


def test_a_pinned_manifest_is_verified(front, tmp_path):
    front.rewrite = lambda data: data + b" " if b'"manifests"' in data else data
    assert pulled(f"{front.host}/app:1", tmp_path)[1] != INDEX["digest"]
    with pytest.raises(ImageError, match="manifest does not match"):
        pulled(f"{front.host}/app@{INDEX['digest']}", tmp_path)


def test_an_unknown_tag(front, tmp_path):
    with pytest.raises(ImageError, match=r"404.*check the name and the tag"):
        library.pull(f"{front.registry}/app:2", tmp_path)


def test_pull_shows_a_bar_on_a_terminal(front, tmp_path):
    master, terminal = pty.openpty()
    argv = [sys.executable, "-m", "fumehood", "image", "pull", f"{front.registry}/app:1"]
    env = {**os.environ, "TERM": "xterm", "FUMEHOOD_STATE_DIR": str(tmp_path / "state")}
    with open(master, "rb", buffering=0) as screen, open(terminal, "wb") as stderr:
        said = subprocess.check_output(argv, stderr=stderr, env=env, text=True)
        assert said.split() == [argv[-1], INDEX["digest"]]
        stderr.write(b"end")
        stderr.flush()
        shown = b""
        while not shown.endswith(b"end"):
            shown += screen.read(65536)
    assert b"app:1 2/2" in shown


@pytest.mark.parametrize(
    ("url", "registry", "allowed"),
    [
        ("https://cdn.invalid/a", "https://registry.invalid", True),
        ("http://cdn.invalid/a", "https://registry.invalid", False),
        ("https://localhost/a", "https://registry.invalid", False),
        ("http://[::1]/a", "http://localhost:5000", True),
        ("http://cdn.invalid/a", "http://localhost:5000", False),
        ("file:///etc/passwd", "http://localhost:5000", False),
        ("https://[", "http://localhost:5000", False),
    ],
)
def test_where_a_registry_may_lead(url, registry, allowed):
    assert may_visit(url, registry) == allowed


def test_a_pushed_image_is_pulled_whole_elsewhere(front, tmp_path):
    (tmp_path / "root").mkdir()
    (tmp_path / "root/version").write_text("pushed")
    library.import_path(str(tmp_path / "root"), "local:1", tmp_path / "here")
    name, digest = library.push("local:1", f"{front.registry}/app:pushed", tmp_path / "here")
    assert pulled(name, tmp_path / "there") == ("pushed", digest)
