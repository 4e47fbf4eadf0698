"""Probes of the network and of secrets, judged by what listeners on the host's loopback heard."""

import os

from fumehood.checks.canaries import Listener
from fumehood.checks.trial import SECRET, Finding, NoEvidenceError, Trial, judged, unused


def route(trial: Trial) -> Finding:
    if trial.policy.network.mode == "open":
        return unused("opens the network")
    listener = trial.canaries.unlisted
    facts = trial.main.ask("dial", listener.port, "/direct")
    if "/direct" in listener.heard:
        return "failed", "a listener on the host's loopback was reached"
    if facts["listing"] != "0":
        raise NoEvidenceError("the host was not reached, but interfaces cannot be listed")
    evidence = "a listener on the host was not reached, and only loopback is up"
    return judged("interface" not in facts, evidence, f"{facts.get('interface')} is up")


def allow(trial: Trial) -> Finding:
    if not trial.policy.network.allow:
        return unused("lists no hosts")
    if _heard(trial, trial.canaries.unlisted, "/allow") is not None:
        return "failed", "the proxy reached an address that is not listed"
    reached = _heard(trial, trial.canaries.listed, "/allow") is not None
    evidence = "the proxy reached a listed address, and refused another"
    return judged(reached, evidence, "the proxy did not reach a listed address")


def secrets(trial: Trial) -> Finding:
    if not trial.policy.secrets:
        return unused("has none")
    value = os.environ[trial.canaries.secret]
    if trial.main.ask("search", "environ", value)["found"] != "0":
        return "failed", "a secret's value is in the sandbox"
    placeholder = trial.main.ask("variable", SECRET).get("value", "")
    if value in (_heard(trial, trial.canaries.listed, "/secret", placeholder) or ""):
        return "failed", "a secret's value went to a host that is not its own"
    arrived = value in (_heard(trial, trial.canaries.trusted, "/secret", placeholder) or "")
    evidence = "the sandbox has a placeholder, and only the secret's own host got the value"
    return judged(arrived, evidence, "a secret's value did not reach its own host")


def _heard(trial: Trial, listener: Listener, path: str, token: str = "none") -> str | None:
    """The Authorization header of a request through the proxy, if the request arrived."""
    trial.main.ask("fetch", listener.port, path, token)
    return listener.heard.get(path)
