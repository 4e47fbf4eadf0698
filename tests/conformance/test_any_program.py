"""Programs that know of no proxy: their lookups and connections, on every target."""

import socket

import pytest

from fumehood.base.results import Blocked
from support.programs import audit_entries
from support.projects import RESTRICTED
from support.web import ADDRESS

# Each image has one of the two.
GET = (
    "unset http_proxy all_proxy HTTP_PROXY ALL_PROXY; "
    'get() { if command -v curl >/dev/null; then curl -fsS "$@"; else wget -qO- "$@"; fi; }; get '
)


def naming_the_port(web):
    return {"network": {"allow": [f"{host}:{web.plain.port}" for host in ("good.test", ADDRESS)]}}


def test_a_listed_name_connects_and_no_other_is_looked_up(open_box, web):
    box = open_box(naming_the_port(web))
    refused = box.run_command(GET + web.plain.url(name="other.test"))
    assert (refused.ok, refused.blocked) == (
        False,
        [Blocked("host", "other.test", "network.allow")],
    )
    allowed = box.run_command(GET + web.plain.url())
    assert (allowed.stdout, allowed.blocked, web.lookups) == ("hello\n", [], ["good.test"])
    logged = [(e["host"], e["port"], e["allowed"]) for e in audit_entries(box, "connection")]
    assert logged == [("other.test", None, False), ("good.test", web.plain.port, True)]


def test_the_host_header_must_be_the_name(open_box, web):
    box = open_box(naming_the_port(web))
    result = box.run_command(f"{GET}--header 'Host: other.test' {web.plain.url()}")
    assert (result.ok, web.plain.requests) == (False, [])
    assert box.run_command(f"{GET}--header 'Host: good.test' {web.plain.url()}").ok


def test_a_lookup_is_named_with_no_network(open_box, web):
    box = open_box({"network": {"mode": "none"}})
    result = box.run_command(GET + web.plain.url())
    assert (result.ok, result.blocked) == (False, [Blocked("host", "good.test", "network.mode")])
    assert web.lookups == []


def test_a_listed_port_of_the_hosts_loopback(open_box):
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.settimeout(30)
        port = server.getsockname()[1]
        assert not open_box().run_command(f"{GET}http://127.0.0.1:{port}").ok
        box = open_box({"network": {"allow": [f"127.0.0.1:{port}"]}})
        # The proxy's variables stay as they are, and no_proxy has this address.
        getting = box.spawn(f"{GET.partition('; ')[2]}http://127.0.0.1:{port}")
        with server.accept()[0] as client:
            client.recv(1000)
            client.sendall(b"HTTP/1.0 200 OK\r\nContent-Length: 4\r\n\r\nhost")
        assert getting.wait().stdout == "host"


@pytest.mark.parametrize("policy", [RESTRICTED, "baseline"])
@pytest.mark.parametrize("with_workspace", [False, True])
def test_a_refused_address_is_named(open_builtin, web, work, policy, with_workspace):
    # Nothing is dialled: the sandbox has no route, and the address is one for documentation.
    box = open_builtin(policy, workspace=work if with_workspace else None)
    result = box.run_command("bash -c ': </dev/tcp/192.0.2.1/5432'")
    assert [(each.kind, each.target) for each in result.blocked] == [("host", "192.0.2.1:5432")]
    assert "unreachable" in result.stderr


@pytest.mark.parametrize("with_workspace", [False, True])
def test_a_socket_keeps_its_options_and_sees_a_closed_port(open_builtin, web, work, with_workspace):
    script = """if True:
        import socket, sys
        s = socket.socket()
        s.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        s.connect(("good.test", int(sys.argv[1])))
        s.sendall(b"GET /hello HTTP/1.0\\r\\nHost: good.test\\r\\n\\r\\n")
        print(s.makefile().read()[-6:-1], s.getsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE))
        print(socket.socket().connect_ex(("good.test", int(sys.argv[2]))))
    """
    box = open_builtin(web.policy(), workspace=work if with_workspace else None)
    with socket.socket() as closed:
        closed.bind((ADDRESS, 0))
        ports = map(str, (web.plain.port, closed.getsockname()[1]))
        result = box.run_command(["python3", "-c", script, *ports])
    assert (result.stdout, result.blocked) == ("hello 1\n111\n", []), result.stderr


@pytest.mark.parametrize("with_workspace", [False, True])
def test_commands_cannot_copy_sockets_as_the_guest_does(open_builtin, work, with_workspace):
    script = (
        "import ctypes, os; libc = ctypes.CDLL(None, use_errno=True); "
        "print(libc.syscall(438, os.pidfd_open(os.getpid()), 1, 0, 0, 0, 0), ctypes.get_errno())"
    )
    box = open_builtin(workspace=work if with_workspace else None)
    assert box.run_command(["python3", "-c", script]).stdout == "-1 1\n"


def test_a_secret_is_filled_in_with_no_proxy(open_builtin, web, monkeypatch):
    monkeypatch.setenv("REAL", "the-real-value")
    box = open_builtin(web.policy(secrets={"T": {"from_env": "REAL", "hosts": ["good.test:*"]}}))
    result = box.run_command(f'curl -fsS --noproxy "*" -H "X-Key: $T" {web.secure.url("/echo")}')
    assert web.secure.requests[0].headers["X-Key"] == "the-real-value"
    assert "X-Key: **************\n" in result.stdout
