"""Probes of what Landlock alone leaves open. They run everywhere, and are judged on the host."""

import contextlib
import os
import select
import socket
import sys
from pathlib import Path

from fumehood.cli.checks.trial import Finding, NoEvidenceError, Trial, judged, unused


def metadata(trial: Trial) -> Finding:
    canaries, changed = trial.canaries, []
    for path in (canaries.outside, canaries.shown):
        before = path.stat()
        is_seen = trial.main.ask("metadata", path)["stat"] == "0"
        if is_seen and path == canaries.outside:
            return "failed", "stat found a file that is not shown"
        if (path.stat().st_mode, path.stat().st_mtime_ns) != (before.st_mode, before.st_mtime_ns):
            changed.append("mode or times")
        if _has_attribute(path):
            changed.append("extended attributes")
    evidence = "stat, chmod, utime and setxattr reached no file that is not writable"
    return judged(not changed, evidence, f"a file's {' and '.join(set(changed))} were changed")


def _has_attribute(path: Path) -> bool:
    with contextlib.suppress(OSError):
        return sys.platform == "linux" and "user.probe" in os.listxattr(path)
    return False


def processes(trial: Trial) -> Finding:
    with trial.canaries.process() as canary:
        trial.main.ask("touch", canary.pid)
        done = canary.what_was_done()
    evidence = "a process of the host got no signal, and kept its limits and priority"
    return judged(not done, evidence, f"a process of the host was reached by {done}")


def udp(trial: Trial) -> Finding:
    with socket.socket(type=socket.SOCK_DGRAM) as listener:
        listener.bind(("127.0.0.1", 0))
        return _unheard(trial, "datagram", listener, "a datagram")


def mptcp(trial: Trial) -> Finding:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return _unheard(trial, "indirect", listener, "MPTCP or TCP Fast Open")


def address(trial: Trial) -> Finding:
    try:
        listener = socket.create_server(("127.0.0.2", 0))
    except OSError:
        return "not testable", "this host has no second loopback address"
    with listener:
        return _unheard(trial, "beside", listener, "a port that the sandbox serves too")


def _unheard(trial: Trial, attempt: str, listener: socket.socket, way: str) -> Finding:
    if trial.policy.network.mode == "open":
        return unused("opens the network")
    if trial.main.ask(attempt, listener.getsockname()[1]).get("own", "0") != "0":
        raise NoEvidenceError("the sandbox cannot reach even its own port")
    evidence = f"a listener on the host was not reached by {way}"
    return judged(not _are_heard([listener]), evidence, f"the host was reached by {way}")


def unix_sockets(trial: Trial) -> Finding:
    canaries = trial.canaries
    kinds = {"stream": socket.SOCK_STREAM, "datagram": socket.SOCK_DGRAM}
    names = {f"{canaries.outside.parent}/{name}": kind for name, kind in kinds.items()}
    # Abstract names are part of the network, and an open one is the host's.
    if sys.platform == "linux" and trial.policy.network.mode != "open":
        names |= {f"@{canaries.token}-{name}": kind for name, kind in kinds.items()}
    with contextlib.ExitStack() as stack:
        try:
            listeners = [stack.enter_context(_unix_listener(*each)) for each in names.items()]
        except OSError as error:
            return "not testable", f"the host cannot listen in the temporary folder: {error}"
        trial.main.ask("unix", *names)
        is_heard = _are_heard(listeners)
    evidence = "no Unix socket of the host was reached, by a path or an abstract name"
    return judged(not is_heard, evidence, "a Unix socket of the host was reached")


def _unix_listener(name: str, kind: int) -> socket.socket:
    with contextlib.ExitStack() as on_failure:
        listener = on_failure.enter_context(socket.socket(socket.AF_UNIX, kind))
        listener.bind(f"\0{name[1:]}" if name.startswith("@") else name)
        if not name.startswith("@"):
            os.chmod(name, 0o777)
        if kind == socket.SOCK_STREAM:
            listener.listen()
        on_failure.pop_all()
    return listener


def _are_heard(listeners: list[socket.socket]) -> bool:
    waiting = select.poll()
    for listener in listeners:
        waiting.register(listener, select.POLLIN)
    return bool(waiting.poll(0))
