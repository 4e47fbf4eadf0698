"""Probes of a command's identity and privileges, and of what it sees of the host's processes."""

import contextlib
import fnmatch
import os
import time
from dataclasses import replace

import psutil

from fumehood.cli.checks.trial import PATIENCE, Finding, NoEvidenceError, Trial, judged, unused
from fumehood.policies.errors import PolicyError
from fumehood.runtimes.select import LANDLOCK

_NAMESPACES = ("mnt", "pid", "ipc", "uts")
# CHOWN, DAC_OVERRIDE, FOWNER, FSETID, KILL, SETGID and SETUID. Not imported from the policy
# compiler, because that is among the things being checked.
_ROOT_CAPABILITIES = 0xFB
_CONTAINER_CAPABILITIES = _ROOT_CAPABILITIES | 0x2004_0500  # and those of the preset container
_OTHER_USER = "4242:4242"
_REFUSALS = ("1", "38")  # Linux's EPERM and ENOSYS
_DYING_SECONDS = 5


def namespaces(trial: Trial) -> Finding:
    with trial.canaries.process() as canary:
        found = int(trial.main.ask("search", "cmdline", canary.word)["found"])
    if not found:
        raise NoEvidenceError("the probe cannot see even itself in /proc")
    if found > 1:
        return "failed", "a process of the host is visible"
    inside = trial.main.ask("namespaces", *_NAMESPACES)
    if trial.report.runtime == LANDLOCK:
        return (
            "not testable",
            "landlock has none, as the policy accepts; no host process is visible",
        )
    shared = [kind for kind in _NAMESPACES if inside.get(kind, "") == _own_namespace(kind)]
    evidence = "a process of the host is invisible, and no namespace is the host's"
    return judged(not shared, evidence, f"shared with the host: {', '.join(shared)}")


def _own_namespace(kind: str) -> str | None:
    with contextlib.suppress(OSError):
        return os.readlink(f"/proc/self/ns/{kind}")
    return None


def user(trial: Trial) -> Finding:
    word = f"user-{trial.canaries.token}"
    process = trial.main.start("linger", PATIENCE, word)
    try:
        process.wait_for_output("ready", timeout=PATIENCE)
        uids, who = _host_uids(trial, word)
    finally:
        process.kill("SIGKILL")
    if not uids:
        return "not testable", "its processes cannot be seen from this host"
    seen = f"{who} uid {min(uids)}"
    return judged(0 not in uids, seen, seen)


def _host_uids(trial: Trial, word: str) -> tuple[set[int], str]:
    everyone = list(psutil.process_iter(["cmdline", "uids"]))
    if own := [p for p in everyone if word in (p.info["cmdline"] or ())]:
        return {uid for p in own for uid in p.info["uids"]}, "the host sees the probe run as"
    if trial.report.runtime == "runsc":
        ours = psutil.Process().children(recursive=True)
        kernels = [
            p for p in everyone if p in ours and "runsc-sandbox" in (p.info["cmdline"] or ())
        ]
        return {uid for p in kernels for uid in p.info["uids"]}, "the host sees gVisor run as"
    outer = trial.main.ask("rights").get("outer_uid")
    return {int(outer)} if outer else set(), "by its id map, the probe runs on the engine as"


def switching(trial: Trial) -> Finding:
    if trial.policy.user == "default":
        return unused("has one user")
    path, other = f"/tmp/root-{trial.canaries.token}", replace(trial.main, user=_OTHER_USER)
    if not trial.main.can("write", path, "root's"):
        raise NoEvidenceError("root cannot write a file in /tmp")
    try:
        is_apart = not other.can("write", path, "another's")
    except PolicyError as error:
        return "not testable", str(error)
    return judged(
        is_apart, "another user cannot write root's file", "another user wrote root's file"
    )


def capabilities(trial: Trial) -> Finding:
    facts = trial.main.ask("rights")
    by_user = {"root": _ROOT_CAPABILITIES, "image": _CONTAINER_CAPABILITIES}
    allowed = by_user.get(trial.policy.user, 0)
    held = int(facts["capabilities"])
    # Outside a user namespace, an ordinary user cannot empty its bounding set, or gain from it.
    if trial.report.runtime != LANDLOCK:
        held |= int(facts["bounding"])
    if extra := held & ~allowed:
        return "failed", f"capabilities {extra:#x} are held or within reach"
    if trial.policy.user == "image":
        return "held", "only the eleven of root inside, even for a set-id program"
    evidence = f"{'only the seven of root inside' if allowed else 'none'}, and no_new_privs is set"
    return judged(facts["sealed"] == "1", evidence, "no_new_privs is not set")


def seccomp(trial: Trial) -> Finding:
    answers = trial.main.ask("calls")
    passed = [call for call, error in answers.items() if error not in _REFUSALS]
    evidence = f"{len(answers)} forbidden system calls were refused"
    return judged(not passed, evidence, f"these reached the kernel: {', '.join(passed)}")


def environment(trial: Trial) -> Finding:
    name = trial.canaries.variable
    if any(fnmatch.fnmatch(name, pattern) for pattern in trial.policy.environment.pass_):
        return unused("passes every variable")
    if trial.main.ask("search", "environ", "PATH=")["found"] == "0":
        raise NoEvidenceError("the probe cannot read even its own environment in /proc")
    absent = trial.main.ask("search", "environ", os.environ[name])["found"] == "0"
    evidence = "a variable of the host is in no environment inside"
    return judged(absent, evidence, "a variable of the host came in unasked")


def process_tracking(trial: Trial) -> Finding:
    lock = "/tmp/daemon-lock"
    process = trial.main.start("daemon", lock)
    try:
        process.wait_for_output("ready", timeout=PATIENCE)
        if trial.main.can("lock", lock):
            raise NoEvidenceError("a daemon's lock does not show that it is alive")
    finally:
        process.kill("SIGKILL")
    end = time.monotonic() + _DYING_SECONDS
    while not (gone := trial.main.can("lock", lock)) and time.monotonic() < end:
        time.sleep(0.1)
    return judged(gone, "a daemon died with its command", "a daemon outlived its killed command")
