import hashlib
import socket
import threading

import pytest

from fumehood.base.results import Blocked
from fumehood.capabilities.network import connection_log
from support.web import ADDRESS, NAMES, Handler, serving

RAW = """
import os, socket, sys
proxy = socket.create_connection(("127.0.0.1", int(os.environ["http_proxy"].split(":")[2])))
proxy.sendall(sys.stdin.buffer.read())
proxy.shutdown(socket.SHUT_WR)
while data := proxy.recv(65536):
    sys.stdout.buffer.write(data)
"""


def send(box, text):
    return box.run_command(["python3", "-c", RAW], stdin=text.replace("\n", "\r\n"), timeout=30)


def targets(result):
    return [blocked.target for blocked in result.blocked]


def test_baseline_reports_what_it_refused_to_that_command_alone(open_builtin, web):
    box = open_builtin()
    result = box.run_command("curl -s http://good.test/a http://Good.test./b https://good.test")
    assert "fumehood: good.test:80 is not listed in network.allow" in result.stdout
    assert list(result.blocked) == [
        Blocked("host", f"good.test:{port}", "network.allow") for port in (80, 443)
    ]
    assert (targets(box.run_command("true")), web.lookups) == ([], [])
    assert targets(box.run_command("curl -s http://good.test")) == ["good.test:80"]


def test_blocked_is_bounded(open_builtin, web):
    result = open_builtin().run_command("curl -s 'http://a[1-100].test'")
    assert len(result.blocked) == connection_log.MAX_BLOCKED


@pytest.mark.parametrize("policy", ["restricted", "privileged"])
def test_other_modes_have_no_proxy(open_builtin, policy):
    assert "proxy" not in open_builtin(policy).run_command("env").stdout.lower()


def test_a_name_with_a_private_address_needs_that_address_listed(open_builtin, web):
    name, address = (f"{host}:{web.plain.port}" for host in ("good.test", ADDRESS))
    command = f"curl -s {web.plain.url()}"
    refused = open_builtin({"network": {"allow": [name, ADDRESS]}}).run_command(command)
    assert (targets(refused), web.plain.connections) == ([address], 0)
    assert "not public" in refused.stdout
    web.lookups.clear()
    allowed = open_builtin({"network": {"allow": [name, address]}}).run_command(command)
    assert (allowed.stdout, web.lookups) == ("hello\n", ["good.test"])


@pytest.mark.parametrize("tunnel", ["", "--proxytunnel"])
def test_the_host_header_must_agree(open_builtin, web, tunnel):
    box, command = open_builtin(web.policy()), f"curl -s {tunnel} {web.plain.url()} -H Host:"
    result = box.run_command(command + "other.test")
    assert (targets(result), web.plain.requests) == ([f"other.test:{web.plain.port}"], [])
    assert box.run_command(command + "GOOD.test").stdout == "hello\n"


def test_the_tls_name_must_agree(open_builtin, web):
    box = open_builtin(web.trusting())
    command = f"curl -sS --connect-to ::good.test: {web.secure.url(name='other.test')}"
    result = box.run_command(command)
    assert (targets(result), web.secure.requests) == ([f"other.test:{web.secure.port}"], [])
    assert "access denied" in result.stderr
    assert box.run_command(command.replace("other.test", "good.test")).stdout == "hello\n"


def test_each_request_of_a_connection_is_checked(open_builtin, web):
    good, other = (f"GET {web.plain.url(name=n)} HTTP/1.1\nHost: {n}\n\n" for n in NAMES)
    result = send(open_builtin(web.policy()), good + good + other)
    assert (result.stdout.count("hello"), result.stdout.count(" 403 ")) == (2, 1)
    assert (len(web.plain.requests), web.plain.connections) == (2, 1)


def test_an_upload_arrives_whole(open_builtin, web):
    content = bytes(range(256)) * 20_000
    box = open_builtin(web.trusting())
    for server in (web.plain, web.secure):
        result = box.run_command(f"curl -s --data-binary @- {server.url()}", stdin=content)
        assert result.stdout == hashlib.sha256(content).hexdigest()
    refused = box.run_command("curl -s -H Expect: --data-binary @- other.test", stdin=content)
    assert "not listed" in refused.stdout


def test_a_response_that_was_cut_short_does_not_pass_for_whole(open_builtin, web):
    box = open_builtin(web.policy())
    assert box.run_command(f"curl -s --http1.0 {web.plain.url()}").ok
    assert not box.run_command(f"curl -s --http1.0 {web.plain.url('/cut')}").ok


def test_a_websocket_is_carried(open_builtin, web):
    head = "Host: good.test\nConnection: Upgrade\nUpgrade: websocket\n"
    request = f"GET {web.plain.url('/socket')} HTTP/1.1\n{head}\nping\n"
    assert send(open_builtin(web.policy()), request).stdout.endswith("\r\n\r\nPING\r\n")


def test_other_protocols_are_carried_to_their_end(open_builtin, web):
    def reverse():
        with listener.accept()[0] as peer:
            peer.sendall(b"".join(iter(lambda: peer.recv(100), b""))[::-1])

    with socket.create_server((ADDRESS, 0)) as listener:
        threading.Thread(target=reverse, daemon=True).start()
        request = f"CONNECT good.test:{listener.getsockname()[1]} HTTP/1.0\n\nabc"
        assert send(open_builtin(web.policy()), request).stdout.endswith("\r\n\r\ncba")


def test_a_failure_is_explained_and_is_no_refusal(open_builtin, web):
    with socket.socket() as unused:
        unused.bind((ADDRESS, 0))
        urls = f"good.test:{unused.getsockname()[1]} unknown.test"
        result = open_builtin(web.policy("good.test", "unknown.test")).run_command(
            f"curl -s {urls}"
        )
    assert "Connection refused" in result.stdout
    assert "cannot resolve unknown.test" in result.stdout
    assert targets(result) == []


def test_connections_beyond_the_limit_wait_their_turn(open_builtin, web):
    script = """
import os, socket
proxy = ("127.0.0.1", int(os.environ["http_proxy"].split(":")[2]))
clients = [socket.create_connection(proxy) for _ in range(300)]
for client in clients:
    client.sendall(b"GET http://other.test/ HTTP/1.0\\r\\n\\r\\n")
for client in clients:
    with client:
        print(client.recv(12).decode())
"""
    result = open_builtin().run_command(["python3", "-c", script], timeout=60)
    assert result.stdout == "HTTP/1.1 403\n" * 300


class UpstreamProxy(Handler):
    def do_CONNECT(self):
        self.note()
        self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
        self.close_connection = False  # and serves the tunnel's requests itself


def test_an_upstream_proxy_is_used_for_listed_hosts_alone(open_builtin, web, monkeypatch):
    with serving(UpstreamProxy) as upstream:
        monkeypatch.setenv("all_proxy", f"http://me:p%40ss@other.test:{upstream.port}")
        monkeypatch.setenv("NO_PROXY", ".good.test")
        box = open_builtin(web.policy("far.test", "good.test"))
        urls = f"far.test/hello {web.plain.url()} unlisted.test"
        result = box.run_command(f"curl -fs {urls}; curl -fsp far.test/hello; env")
    assert result.stdout.startswith("hello\n" * 3)
    assert "p%40ss" not in result.stdout
    assert [(r.command, r.path, r.headers["Proxy-Authorization"]) for r in upstream.requests] == [
        ("GET", "http://far.test/hello", "Basic bWU6cEBzcw=="),
        ("CONNECT", "far.test:80", "Basic bWU6cEBzcw=="),
        ("GET", "/hello", None),
    ]
    assert (targets(result), len(web.plain.requests)) == (["unlisted.test:80"], 1)
    assert "upstream" in box.enforcement["network.allow"].detail


def test_the_hosts_own_resolver_is_checked_too(open_builtin):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        place = f"localhost:{listener.getsockname()[1]}"
        box = open_builtin({"network": {"allow": [place]}})
        assert "not public" in box.run_command(f"curl -sm 20 --noproxy '' {place}").stdout
