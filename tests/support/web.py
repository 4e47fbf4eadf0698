"""Web servers on the host's loopback, and made-up names for them. No real name is resolved."""

import base64
import contextlib
import copy
import functools
import gzip
import hashlib
import http.server
import ipaddress
import os
import ssl
import subprocess
import threading
from urllib.parse import urlsplit

import pytest

from fumehood.capabilities.network import dialer

ADDRESS = "127.0.0.2"  # a sandbox keeps 127.0.0.1 for itself
NAMES = ("good.test", "other.test")


class Handler(http.server.SimpleHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *arguments):
        pass

    def note(self):
        self.server.requests.append(copy.copy(self))

    def answer(self, body, **headers):
        self.send_response(200)
        for name, value in {"Content_Length": len(body), **headers}.items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        self.wfile.write(body)

    def do_GET(self):
        self.note()
        echo = str(self.headers).encode()
        if urlsplit(self.path).path == "/hello":
            self.answer(b"hello\n")
        elif self.path == "/echo":
            login = self.headers.get("Authorization", "")
            decoded = base64.b64decode(login[6:]) if login.startswith("Basic ") else b""
            self.answer(echo + decoded, X_Echo=login)
        elif self.path == "/gzip":
            self.answer(gzip.compress(echo), Content_Encoding="gzip")
        elif self.path == "/broken":
            self.wfile.write(b"HTTP/1.1 200 OK\r\nbad " + echo)
            self.close_connection = True
        elif self.path == "/cut":
            self.wfile.write(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2\r\na\n\r\n")
            self.close_connection = True
        elif self.path == "/socket":
            self.wfile.write(b"HTTP/1.1 101 \r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n")
            self.wfile.write(self.rfile.readline().upper())
            self.close_connection = True
        else:
            super().do_GET()

    def do_POST(self):
        self.body = self.rfile.read(int(self.headers["Content-Length"]))
        self.note()
        self.answer(hashlib.sha256(self.body).hexdigest().encode())


class Server(http.server.ThreadingHTTPServer):
    request_queue_size = 512

    def __init__(self, handler, context=None):
        super().__init__((ADDRESS, 0), handler)
        self.port, self.context = self.server_address[1], context
        self.requests, self.connections = [], 0

    def server_bind(self):  # the usual one looks up its own name
        self.socket.bind(self.server_address)
        self.server_address = self.socket.getsockname()

    def finish_request(self, request, address):
        self.connections += 1
        with contextlib.suppress(OSError), contextlib.ExitStack() as stack:
            if self.context:
                request = stack.enter_context(self.context.wrap_socket(request, server_side=True))
            super().finish_request(request, address)

    def url(self, path="/hello", name="good.test"):
        return f"{'https' if self.context else 'http'}://{name}:{self.port}{path}"


@contextlib.contextmanager
def serving(handler, context=None):
    with Server(handler, context) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


class Web:
    """`plain` and `secure` serve the files in `folder`, under any of NAMES."""

    def __init__(self, folder, certificate, plain, secure):
        self.folder, self.certificate = folder, certificate
        self.plain, self.secure = plain, secure
        self.lookups = []

    def resolve(self, name):
        self.lookups.append(name)
        return [ipaddress.ip_address(ADDRESS)] if name in NAMES else []

    def policy(self, *names, **keys):
        allow = [f"{name}:*" for name in (*(names or ["good.test"]), ADDRESS)]
        return {"network": {"allow": allow}, **keys}

    def trusting(self, *names, **keys):
        """As `policy`, with the servers' certificate shown inside and trusted there."""
        names_of_trust = ("SSL_CERT_FILE", "CURL_CA_BUNDLE", "GIT_SSL_CAINFO", "PIP_CERT")
        trust = dict.fromkeys((*names_of_trust, "NODE_EXTRA_CA_CERTS"), str(self.certificate))
        files = {"read": [str(self.certificate)]}
        return self.policy(*names, filesystem=files, environment={"set": trust}, **keys)


@functools.cache
def _certificate(folder):
    names = ",".join(f"DNS:{name}" for name in NAMES)
    command = (
        "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test "
        f"-keyout key.pem -out certificate.pem -addext subjectAltName={names} "
        "-addext basicConstraints=critical,CA:FALSE"
    )
    subprocess.run(command.split(), cwd=folder, check=True, capture_output=True)
    (folder / "certificate.pem").chmod(0o644)
    return folder / "certificate.pem", folder / "key.pem"


@pytest.fixture
def web(tmp_path_factory, monkeypatch):
    certificate, key = _certificate(tmp_path_factory.getbasetemp())
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    folder = tmp_path_factory.mktemp("web")
    handler = functools.partial(Handler, directory=folder)
    for name in list(os.environ):
        if name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
    with serving(handler) as plain, serving(handler, context) as secure:
        web = Web(folder, certificate, plain, secure)
        monkeypatch.setattr(dialer, "resolve", web.resolve)
        yield web
