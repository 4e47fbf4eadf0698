"""Pulls from a mock registry on loopback that fails, cuts and redirects as real ones do."""

import http.server
import json
import random
import threading

import pytest

from fumehood.runtimes.images import library
from fumehood.runtimes.images.errors import ImageError
from fumehood.state import build_cache
from support.packing import Blobs, layer, stored_layers
from support.web import ADDRESS, serving

BLOBS = Blobs()
FILES = {f"file{n}": random.Random(n).randbytes(300_000) for n in range(3)}
MANIFEST = BLOBS[BLOBS.image([layer(each) for each in FILES.items()])["digest"]]
LAYERS = [each["digest"] for each in json.loads(MANIFEST)["layers"]]


class Registry(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        name = self.path.rpartition("/")[2]
        self.server.requests.append((name, self.headers["Range"]))
        if not self.server.interfere(self, name):
            self.send(200, BLOBS.get(name, MANIFEST))

    def send(self, status, body=b"", sent=None, **headers):
        self.send_response(status)
        for key, value in {"Content-Length": len(body), **headers}.items():
            self.send_header(key.replace("_", "-"), value)
        self.end_headers()
        self.wfile.write(body[:sent])
        return True

    def log_message(self, *_):
        pass


@pytest.fixture
def registry(tmp_path, monkeypatch):
    monkeypatch.setattr("fumehood.runtimes.images.registry.FIRST_PAUSE_SECONDS", 0)
    with serving(Registry) as server:

        def pull(interfere):
            server.interfere, server.requests = interfere, []
            image = library.acquire(f"{ADDRESS}:{server.port}/app:1", tmp_path)
            with image.holds:
                for name, content in FILES.items():
                    with image.files().open(name) as file:
                        assert file.read() == content

        server.pull = pull
        yield server


def asked(registry, name):
    return [part for each, part in registry.requests if each == name]


@pytest.mark.parametrize("status", [408, 429, 500, 503, 504, None])
@pytest.mark.parametrize("spoilt", ["1", LAYERS[1]], ids=["manifest", "layer"])
def test_a_passing_failure_is_tried_five_times(registry, status, spoilt):
    def failing(times):
        def interfere(request, name):
            if name == spoilt and len(asked(registry, name)) <= times:
                return request.send(status) if status else True  # None hangs up
            return False

        return interfere

    with pytest.raises(ImageError, match=str(status or "connection")):
        registry.pull(failing(5))
    assert len(asked(registry, spoilt)) == 5
    registry.pull(failing(4))


def test_a_final_answer_is_not_asked_for_again(registry):
    with pytest.raises(ImageError, match="404"):
        registry.pull(lambda request, _: request.send(404))
    assert len(registry.requests) == 1


@pytest.mark.parametrize("knows_ranges", [True, False])
def test_a_cut_layer_goes_on_from_where_it_stopped(registry, knows_ranges):
    def interfere(request, name):
        if name != LAYERS[0]:
            return False
        start = int((request.headers["Range"] or "bytes=0-")[6:-1])
        if knows_ranges:
            return request.send(206 if start else 200, BLOBS[name][start:], sent=70_000)
        return request.send(200, BLOBS[name], sent=start + 70_000)

    registry.pull(interfere)
    assert asked(registry, LAYERS[0]) == [None, *(f"bytes={n << 16}-" for n in range(1, 5))]


def test_layers_are_fetched_side_by_side(registry):
    together = threading.Barrier(len(LAYERS), timeout=30)
    registry.pull(lambda _, name: name in LAYERS and together.wait() < 0)
    assert not together.broken


def test_finished_layers_wait_for_the_next_pull_or_a_pruning(registry, tmp_path):
    def without_the_last(request, name):
        return name == LAYERS[2] and request.send(403)

    for is_pruned in (True, False):
        with pytest.raises(ImageError, match="403"):
            registry.pull(without_the_last)
        assert len(stored_layers(tmp_path)) == 2
        if is_pruned:
            assert build_cache.prune(tmp_path, 0) == 1
    registry.pull(lambda *_: False)
    assert [len(asked(registry, name)) for name in LAYERS] == [0, 0, 1]
    assert build_cache.prune(tmp_path, 0) == 0


@pytest.mark.parametrize("is_elsewhere", [False, True])
def test_a_redirect_keeps_the_token_on_its_own_host_and_a_challenge_is_answered(
    registry, is_elsewhere
):
    seen = []

    def interfere(request, name):
        host, given = f"{ADDRESS}:{request.server.port}", request.headers["Authorization"]
        if name.startswith("token"):
            return request.send(200, json.dumps({"token": host}).encode())
        if request.path.startswith("/moved"):
            seen.append(given)
        if given != f"Bearer {host}":
            return request.send(401, WWW_Authenticate=f'Bearer realm="http://{host}/token"')
        if name == LAYERS[0] and request.path.startswith("/v2"):
            return request.send(307, Location=f"http://{ADDRESS}:{store.port}/moved/{name}")
        return False

    with serving(Registry) as other:
        other.interfere, store = interfere, other if is_elsewhere else registry
        registry.pull(interfere)
    assert seen == [*[None] * is_elsewhere, f"Bearer {ADDRESS}:{store.port}"]
