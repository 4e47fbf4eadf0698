"""Catches blocking work on the hub, the event loop that all sandboxes and timeouts share.

Every test runs under this watch, and fails if the hub made a call that can wait without bound.
"""

import contextlib
import sys
import threading
import traceback

from fumehood.base.hub.blocking import run_blocking
from fumehood.base.hub.bridge import on_hub
from fumehood.state.audit.log import AuditLog
from fumehood.state.registry.database import Database

MOST_CALLS = 10_000  # in one step of the hub: a few milliseconds' work

_BLOCKING_EVENTS = {
    *("open", "os.listdir", "os.scandir", "os.remove", "os.rename", "os.mkdir", "os.rmdir"),
    *("os.chmod", "os.chown", "os.link", "os.symlink", "os.truncate", "os.utime"),
    *("os.fork", "os.posix_spawn", "subprocess.Popen", "socket.getaddrinfo", "sqlite3.connect"),
}
# These make a few small calls for each command or sandbox, on files that no command can reach.
_BOUNDED = ("state/spool.py", "state/audit/log.py", "holder/server.py")
_BOUNDED += ("linux/cgroups.py", "docker/cgroup.py")
_BOUNDED += ("<frozen importlib._bootstrap>",)  # and a module is read only once
_WAITING_METHODS = {Database: ("query", "write"), AuditLog: ("store",)}

caught = []


def _note(what):
    if threading.current_thread().name != "fumehood-hub":
        return
    frames = traceback.walk_stack(sys._getframe(2))
    stack = [(f.f_code.co_filename, line) for f, line in frames]
    if what not in _BLOCKING_EVENTS or not any(name.endswith(_BOUNDED) for name, _ in stack):
        caught.append("\n  ".join([what, *(f"{name}:{line}" for name, line in stack[:14])]))


def _on_audit_event(event, arguments):
    if event in _BLOCKING_EVENTS:
        _note(event)


def _watched(method):
    def call(*arguments, **keywords):
        _note(method.__qualname__)
        return method(*arguments, **keywords)

    return call


def install():
    sys.addaudithook(_on_audit_event)
    for owner, names in _WAITING_METHODS.items():
        for name in names:
            setattr(owner, name, _watched(getattr(owner, name)))


@contextlib.contextmanager
def counting_calls():
    """Gives a list that ends up with the count of function calls in each of the hub's steps.

    A count, unlike a time, is the same on a busy machine.
    """
    steps = [0]

    def count(frame, event, argument):
        if event == "call" and frame.f_code.co_qualname == "Handle._run":
            steps.append(0)
        elif event in ("call", "c_call"):
            steps[-1] += 1

    async def profile_with(function):
        sys.setprofile(function)

    run_blocking(on_hub(lambda: profile_with(count)))
    try:
        yield steps
    finally:
        run_blocking(on_hub(lambda: profile_with(None)))
