"""The audit log's copy, as syslog servers of the tests' own get it."""

import contextlib
import json
import os
import re
import socket
import tempfile
import threading
from unittest.mock import Mock

import pytest

from fumehood import SandboxConfig, SandboxContext, StateError, UsageError
from fumehood.state.audit import chain, copies, syslog
from fumehood.state.audit.log import AuditLog, stamped
from support.programs import fumehood

LOCAL = rb"<86>fumehood\[\d+\]: "
REMOTE = rb"<86>1 \d{4}-\d\d-\d\dT[\d:]{8}Z \S+ fumehood \d+ - - "


class Server:
    """A local daemon's socket. Its queue is short, so a test reads it between steps."""

    def __init__(self, path):
        self.path, self.lines, self._socket = path, [], None

    def start(self):
        self._socket = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
        self._socket.bind(self.path)
        self._socket.setblocking(False)

    def stop(self):
        if self._socket:
            self._socket.close()
            os.unlink(self.path)
            self._socket = None

    def read(self):
        with contextlib.suppress(BlockingIOError):
            while True:
                header, line = re.fullmatch(
                    b"(%s)(.*)" % LOCAL, self._socket.recv(1 << 16)
                ).groups()
                assert len(header + line) < 8096
                self.lines.append(line + b"\n")
        return self.lines


@pytest.fixture
def server():
    with tempfile.TemporaryDirectory() as folder:  # a socket's path must be short
        server = Server(f"{folder}/log")
        server.start()
        yield server
        server.stop()


def stored(state_dir):
    return [line for _, line in AuditLog(state_dir).lines()]


def test_the_copy_is_the_log_and_its_head_shows_a_rewrite(server, state_dir):
    SandboxContext().run_command("true")
    assert server.read() == []
    before = len(stored(state_dir))
    with SandboxContext(SandboxConfig(syslog=server.path)) as box:
        box.run_command("echo one")
    assert b"echo one" in b"".join(server.read())
    assert server.lines[-4:] == stored(state_dir)[before:][-4:]
    head = json.loads(server.lines[-1])["hash"]
    assert AuditLog(state_dir).verify(head).faults == []
    for path in (*state_dir.glob("audit/*"), state_dir / "log.head"):
        path.unlink()
    (log := AuditLog(state_dir)).append([stamped("forged")])
    assert (log.verify().faults, len(log.verify(head).faults)) == ([], 1)


def test_the_command_line_sends_its_last_entry_before_it_ends(server, state_dir, monkeypatch):
    monkeypatch.setenv("FUMEHOOD_SYSLOG", server.path)
    assert fumehood("run", "--no-workspace", "--", "true").returncode == 0
    assert server.read() == stored(state_dir)


def test_the_config_file_names_it_for_entries_of_no_sandbox(
    server, state_dir, tmp_path, monkeypatch
):
    (tmp_path / "fumehood").mkdir()
    (tmp_path / "fumehood/config.toml").write_text(f'syslog = "{server.path}"')
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    AuditLog(state_dir).append_eventually([stamped("snapshot_removed")])
    assert server.read() == stored(state_dir) != []


def test_a_long_entry_arrives_whole_in_parts(server, state_dir, monkeypatch):
    monkeypatch.setenv("FUMEHOOD_SYSLOG", server.path)
    AuditLog(state_dir).append([stamped("test", command='"\\é\n' * 1500 + "the end")])
    parts = list(map(json.loads, server.read()))
    assert [(p["part"], p["parts"]) for p in parts] == [(n, 6) for n in range(1, 7)]
    line = "".join(part["text"] for part in parts).encode() + b"\n"
    assert ([line], chain.parse(line)["hash"]) == (stored(state_dir), parts[0]["of"])


@pytest.mark.parametrize("kind", [socket.SOCK_DGRAM, socket.SOCK_STREAM])
def test_over_the_network(state_dir, monkeypatch, kind):
    with socket.socket(socket.AF_INET, kind) as listener:
        listener.bind(("127.0.0.1", 0))
        listener.settimeout(30)
        if is_tcp := kind == socket.SOCK_STREAM:
            listener.listen()
        address = f"{'tcp' if is_tcp else 'udp'}://127.0.0.1:{listener.getsockname()[1]}"
        monkeypatch.setenv("FUMEHOOD_SYSLOG", address)
        AuditLog(state_dir).append([stamped("test", text="a\n<86>forged")])
        with listener.accept()[0] if is_tcp else listener as source:
            message = source.recv(1 << 16)
    (line,) = stored(state_dir)
    assert re.fullmatch(REMOTE + re.escape(line if is_tcp else line[:-1]), message)


def test_a_server_that_reads_nothing_stalls_no_command(server, state_dir, monkeypatch):
    monkeypatch.setattr(syslog, "PATIENCE_SECONDS", 3600)
    monkeypatch.setattr(copies, "_OPTIONAL_SECONDS", 0)
    with SandboxContext(SandboxConfig(syslog=server.path)) as box:
        assert all(box.run_command(": " + "x" * 100_000).ok for _ in range(10))
    assert len(server.read()) < 10 * 100_000 // syslog.MAX_LINE_BYTES


def test_lines_wait_for_a_server_that_is_down_and_the_newest_are_kept(
    server, state_dir, monkeypatch, caplog
):
    monkeypatch.setenv("FUMEHOOD_SYSLOG", server.path)
    monkeypatch.setattr(syslog, "MAX_WAITING_BYTES", 700)
    server.stop()
    log = AuditLog(state_dir)
    for _ in range(5):
        log.append([stamped("test")])
    assert caplog.text.count("cannot be sent to syslog") == 1
    server.start()
    log.append([stamped("test")])
    assert server.read() == stored(state_dir)[-3:]


def test_under_a_ceiling_nothing_runs_that_the_server_has_not_got(
    server, state_dir, ceiling, tmp_path
):
    ceiling(f'ceiling.syslog = "{server.path}"')
    with SandboxContext(SandboxConfig(workspace=tmp_path)) as box:
        box.run_command("echo x > .envrc")
        assert b"echo x" in b"".join(server.read())
        server.stop()
        for call in (lambda: box.run_command("touch a"), box.held().apply, SandboxContext().start):
            with pytest.raises(StateError, match="requires the audit log to be sent"):
                call()
        assert not (tmp_path / "a").exists()
        ceiling.lift()
        SandboxContext().start()
        assert box.run_command("touch a").ok


@pytest.mark.parametrize("address", ["logs.test", "tls://logs.test", "udp://a b", "log", 514, ""])
def test_a_wrong_address_is_refused(address):
    with pytest.raises(UsageError, match=r"syslog: .* is not a syslog address"):
        SandboxConfig(syslog=address)


def test_the_last_lines_leave_even_where_no_thread_can_start(server, state_dir, monkeypatch):
    monkeypatch.setenv("FUMEHOOD_SYSLOG", server.path)
    monkeypatch.setattr(syslog, "_IDLE_SECONDS", 0)
    monkeypatch.setattr(threading.Thread, "start", Mock(side_effect=RuntimeError))
    AuditLog(state_dir).append([stamped("test")])
    assert server.read() == stored(state_dir) != []
