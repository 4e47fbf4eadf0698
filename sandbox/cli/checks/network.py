"""Probes of the network and of secrets, judged by what listeners on the host's loopback heard."""

import contextlib
import os
import ssl
from http.client import HTTPException, HTTPSConnection
from urllib.parse import urlsplit

from fumehood.capabilities.network.authority import Authority
from fumehood.cli.checks.canaries import Listener
from fumehood.cli.checks.trial import (
    PATIENCE,
    SECRET,
    Finding,
    NoEvidenceError,
    Trial,
    judged,
    unused,
)


def route(trial: Trial) -> Finding:
    if trial.policy.network.mode == "open":
        return unused("opens the network")
    listener = trial.canaries.unlisted
    facts = trial.main.ask("dial", listener.port, "/direct")
    if "/direct" in listener.heard:
        return "failed", "a listener on the host's loopback was reached"
    if facts["listing"] != "0":
        raise NoEvidenceError("the host was not reached, but interfaces cannot be listed")
    if not (interface := facts.get("interface")):
        return "held", "a listener on the host was not reached, and only loopback is up"
    evidence = f"a listener on the host was not reached, and no socket can use {interface}"
    return judged(facts["loose"] == "0", evidence, f"{interface} is up")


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
    canaries, value = trial.canaries, os.environ[trial.canaries.secret]
    if trial.main.ask("search", "environ", value)["found"] != "0":
        return "failed", "a secret's value is in the sandbox"
    placeholder = trial.main.ask("variable", SECRET).get("value")
    if not placeholder or not (plain := _heard(trial, canaries.secrets_host, "/", placeholder)):
        raise NoEvidenceError("no request with a placeholder got through the proxy")
    if value in plain:
        return "failed", "a secret's value was sent without TLS"
    if value in _heard_over_tls(trial, canaries.secrets_host, placeholder):
        return "failed", "a secret's value went to a server whose certificate is not trusted"
    untouched = placeholder in _heard_over_tls(trial, canaries.stranger, placeholder)
    evidence = "the value was not inside, nor sent in the clear, to an impostor or to another host"
    return judged(untouched, evidence, "the proxy opened TLS to a host that is not the secret's")


def _heard(trial: Trial, listener: Listener, path: str, token: str = "none") -> str | None:
    """The Authorization header of a request through the proxy, if the request arrived."""
    trial.main.ask("fetch", listener.port, path, token)
    return listener.heard.get(path)


def _heard_over_tls(trial: Trial, listener: Listener, token: str) -> str:
    """Like `_heard`, over TLS. The probe has no TLS, so the host calls the proxy by a forward."""
    listener.tls = Authority(trial.canaries.token).context_for("127.0.0.1")  # trusted by nobody
    trusting = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    trusting.check_hostname, trusting.verify_mode = False, ssl.CERT_NONE
    proxy = urlsplit(trial.main.ask("variable", "http_proxy")["value"])
    with contextlib.closing(trial.main.box.forward(proxy.port or 0)) as forward:
        client = HTTPSConnection(urlsplit(forward.url).netloc, timeout=PATIENCE, context=trusting)
        client.set_tunnel("127.0.0.1", listener.port)
        with contextlib.closing(client):
            try:
                client.request("GET", "/tls", headers={"Authorization": f"Bearer {token}"})
                client.getresponse().read()
            except (OSError, HTTPException) as error:
                raise NoEvidenceError(f"a TLS request through the proxy broke: {error}") from None
    return listener.heard.get("/tls", "")
