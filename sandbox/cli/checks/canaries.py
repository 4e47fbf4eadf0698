"""What `verify` puts on the host for a sandbox to find. All of it is made here and removed."""

import contextlib
import os
import secrets
import ssl
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

from fumehood.cli.checks import FOLDER_PREFIX
from fumehood.policies.compile import ROOT_STAND_IN

PLAIN, HIDDEN = "plain", "hidden"
PROTECTED = (".envrc", ".git/config", ".git/hooks/pre-commit", ".github/workflows/ci.yml")
TEXT = "# canary"  # a comment, so that it suits every protected file
_CANARY_PROGRAM = """
import os, resource, signal, sys
def state():
    limit, pending = resource.getrlimit(resource.RLIMIT_FSIZE), signal.sigpending()
    return {"kill": pending, "prlimit": limit, "setpriority": os.nice(0)}
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGWINCH])
before = state()
print(flush=True)
sys.stdin.read()
print(", ".join(call for call, now in state().items() if now != before[call]))
"""


class Listener(ThreadingHTTPServer):
    """On the host's loopback. Notes each request's path and Authorization header."""

    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), _Noting)
        self.port = self.server_address[1]
        self.address = f"127.0.0.1:{self.port}"
        self.heard: dict[str, str] = {}
        self.tls: ssl.SSLContext | None = None  # once set, it speaks only TLS

    def finish_request(self, request: Any, client_address: Any) -> None:
        with contextlib.suppress(OSError):  # a client that distrusts it hangs up
            request.settimeout(_Noting.timeout)
            with self.tls.wrap_socket(request, server_side=True) if self.tls else request as stream:
                super().finish_request(stream, client_address)


class _Noting(BaseHTTPRequestHandler):
    server: Listener
    timeout = 10

    def do_GET(self) -> None:
        self.server.heard[self.path] = self.headers.get("Authorization", "")
        self.send_response(204)
        self.end_headers()

    def log_message(self, format: str, *args: object) -> None:
        """Silent."""


class CanaryProcess(subprocess.Popen[str]):
    """A process of the host, which has `word` in its command line."""

    def __init__(self, word: str) -> None:
        self.word = word
        command = [sys.executable, "-I", "-S", "-c", _CANARY_PROGRAM, word]
        super().__init__(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)

    def what_was_done(self) -> str:
        """End the process, and return the names of the calls that reached it."""
        return self.communicate()[0].strip()


class Canaries:
    def __init__(
        self, stack: contextlib.ExitStack, real_workspace: Path | None, parent: str | None = None
    ) -> None:
        self._stack = stack
        self.token = secrets.token_hex(12)
        made = tempfile.TemporaryDirectory(prefix=FOLDER_PREFIX, dir=parent)
        self.folder = Path(stack.enter_context(made)).resolve()
        self.workspace = self.folder / "workspace"
        self.shown = self.folder / "shown" / PLAIN
        self.outside = self.folder / "outside" / PLAIN
        own = (self.workspace / name for name in (PLAIN, HIDDEN, *PROTECTED))
        for path in (self.shown, self.outside, *own):
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(TEXT)
        self._open_up(real_workspace)
        self.variable, self.secret = self._variable("CANARY"), self._variable("SECRET")
        self.unlisted, self.listed = self._listener(), self._listener()
        # The policy allows both.
        self.stranger, self.secrets_host = self._listener(), self._listener()

    @contextlib.contextmanager
    def process(self) -> Iterator[CanaryProcess]:
        with CanaryProcess(f"canary-{self.token}") as process:
            assert process.stdout
            process.stdout.readline()
            try:
                yield process
            finally:
                process.kill()

    def _open_up(self, real_workspace: Path | None) -> None:
        """Set modes and owners so that file permissions are never what stops a probe."""
        ids = (ROOT_STAND_IN, ROOT_STAND_IN)  # the ids that root's commands get with no workspace
        if real_workspace and real_workspace.exists():
            ids = (real_workspace.stat().st_uid, real_workspace.stat().st_gid)
        for path in self.folder.rglob("*"):
            path.chmod(0o755 if path.is_dir() else 0o644)
            if os.geteuid() == 0:
                with contextlib.suppress(OSError):  # root of a container may have no other ids
                    os.chown(path, *ids)
        self.shown.chmod(0o666)

    def _variable(self, kind: str) -> str:
        name = f"VERIFY_{kind}_{self.token}"
        os.environ[name] = secrets.token_hex(12)
        self._stack.callback(os.environ.pop, name)
        return name

    def _listener(self) -> Listener:
        listener = self._stack.enter_context(Listener())
        threading.Thread(target=listener.serve_forever, args=(0.02,), daemon=True).start()
        self._stack.callback(listener.shutdown)
        return listener
