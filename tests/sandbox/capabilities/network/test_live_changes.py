"""`allow` and `disallow` in a sandbox that runs."""

import asyncio
import contextlib
import json
import socket

import pytest

from fumehood import (
    AsyncSandboxContext,
    HostEntry,
    Policy,
    PolicyError,
    ProcessPlugin,
    SandboxConfig,
    UsageError,
)
from fumehood.agents.plugin.groups import GROUPS
from fumehood.base.guest.network import GuestNetwork
from support.programs import fumehood
from support.projects import RESTRICTED
from support.web import ADDRESS

BOTH = ("good.test:*", f"{ADDRESS}:*")
NONE = {"network": {"mode": "none"}}


def reaches(box, web, name="good.test"):
    return box.run_command(["curl", "-fsS", web.plain.url(name=name)]).stdout == "hello\n"


def logged(*events):
    lines = fumehood("log", "--json", *(f"--event={event}" for event in events)).stdout
    return [json.loads(line) for line in lines.splitlines()]


@pytest.mark.parametrize("policy", ["baseline", RESTRICTED])
def test_a_host_is_allowed_and_disallowed_and_nothing_restarts(open_builtin, web, policy):
    box = open_builtin(policy)
    server = box.spawn("sleep 600")
    assert (reaches(box, web), web.lookups) == (False, [])
    assert "network.allow" not in box.enforcement

    hosts = box.allow(*BOTH)
    assert (hosts.mode, hosts.allowed, hosts) == ("allowlist", BOTH, box.hosts())
    assert (reaches(box, web), reaches(box, web, "other.test")) == (True, False)
    assert f"allowed good.test:*, {ADDRESS}:*" in box.enforcement["network.allow"].detail

    assert box.disallow("good.test").disallowed == ("good.test:*",)
    assert (reaches(box, web), web.lookups) == (False, ["good.test"])
    assert "disallowed good.test:*" in box.enforcement["network.allow"].detail
    assert server.info.status == "running"


def test_each_change_is_logged(state_dir, open_builtin):
    box = open_builtin({"network": {"allow": ["a.test", "b.test"]}})
    box.allow("C.test:22")
    assert box.disallow("a.test").entries == (
        HostEntry("b.test", allowed=True, is_change=False),
        HostEntry("c.test:22", allowed=True, is_change=True),
        HostEntry("a.test:*", allowed=False, is_change=True),
    )
    box.forward(8000).close()
    entries = logged("host_allowed", "host_disallowed", "forward", "forward_closed")
    assert [(entry["event"], entry.get("host") or entry["port"]) for entry in entries] == [
        *(("host_allowed", "c.test:22"), ("host_disallowed", "a.test:*")),
        *(("forward", 8000), ("forward_closed", 8000)),
    ]


def test_disallowing_cuts_only_that_hosts_downloads(open_builtin, web):
    box = open_builtin(web.policy("good.test", "other.test"))
    with socket.create_server((ADDRESS, 0)) as server, contextlib.ExitStack() as peers:
        server.settimeout(30)
        downloads = {}
        for name in ("good.test", "other.test"):
            curl = box.spawn(["curl", "-sSN", f"http://{name}:{server.getsockname()[1]}"])
            peer = peers.enter_context(server.accept()[0])
            peer.recv(4096)
            peer.sendall(b"HTTP/1.1 200 OK\r\nConnection: close\r\n\r\nfirst")
            curl.wait_for_output("first")
            downloads[name] = curl
        box.disallow("good.test")
        assert not downloads["good.test"].wait(30).ok
        peer.sendall(b" last")
    finished = downloads["other.test"].wait(30)
    assert (finished.ok, finished.stdout) == (True, "first last")


def test_a_refusal_names_the_command_that_mends_it(open_builtin, web):
    box, target = open_builtin(web.policy()), f"other.test:{web.plain.port}"
    said = box.run_command(["curl", "-s", web.plain.url(name="other.test")]).stdout
    command = said.split("`")[1].split()
    assert (command[:2], command[3:]) == (["fumehood", "allow"], [target])
    assert fumehood(*command[1:]).returncode == 0
    assert reaches(box, web, "other.test")


def test_a_pinned_policy_refuses_every_change(state_dir, open_builtin, web):
    policy = Policy(**web.policy())
    box = open_builtin(policy, expect_policy=policy.digest)
    for call, argument in ("allow", "other.test:*"), ("disallow", "good.test"), ("forward", 80):
        with pytest.raises(PolicyError, match="pinned by expect_policy"):
            getattr(box, call)(argument)
        getattr(open_builtin(policy), call)(argument)
    assert (reaches(box, web), reaches(box, web, "other.test"), box.forwards()) == (True, False, [])
    assert [(e["kind"], e["target"], e["setting"]) for e in logged("denied")] == [
        ("host", "other.test:*", "expect_policy"),
        ("host", "good.test:*", "expect_policy"),
        ("forward", "80", "expect_policy"),
    ]
    said = box.run_command(["curl", "-s", web.plain.url(name="other.test")]).stdout
    assert ("not listed" in said, "fumehood allow" in said) == (True, False)


def test_a_restore_and_a_fork_keep_the_changes_and_a_snapshot_has_none(open_builtin, web):
    box = open_builtin(NONE)
    before = box.snapshot()
    box.allow("*.test:*", f"{ADDRESS}:*")
    box.disallow("other.test")
    box.restore(before)
    with box.fork() as forked:
        for each in (box, forked):
            assert (reaches(each, web), reaches(each, web, "other.test")) == (True, False)
            assert "disallowed other.test:*" in each.enforcement["network.allow"].detail
        forked.allow("other.test:*")
        assert (reaches(forked, web, "other.test"), reaches(box, web, "other.test")) == (1, 0)
    assert not reaches(open_builtin(snapshot=box.snapshot().id), web)


def test_an_open_network_has_no_host_to_take(open_builtin):
    box = open_builtin({"network": {"mode": "open"}})
    hosts = box.allow("a.test")
    assert (hosts.mode, hosts.entries, "network.allow" in box.enforcement) == ("open", (), False)
    with pytest.raises(UsageError, match=r'network\.mode = "open"'):
        box.disallow("a.test")


def test_a_sandbox_with_no_loopback_refuses_by_name(open_builtin, monkeypatch):
    async def refuse(*_):
        raise ConnectionError("Operation not permitted")

    monkeypatch.setattr(GuestNetwork, "port_of", refuse)
    box = open_builtin(NONE)
    with pytest.raises(UsageError, match=r"no host can be allowed here: .* loopback"):
        box.allow("a.test")
    assert (box.hosts().mode, box.hosts().entries, box.run_command("true").ok) == ("none", (), True)


def test_bad_input_changes_nothing(open_builtin):
    box = open_builtin()
    for hosts, message in [
        ((), "give from 1 to"),
        ((["a.test"],), "must be a string, not list"),
        (("a.test", "https://b.test/x"), "leave out the scheme"),
        (("a.test", ""), "is not a host"),
    ]:
        with pytest.raises(UsageError, match=message):
            box.allow(*hosts)
    assert box.hosts().entries == ()
    with pytest.raises(UsageError, match="fresh_per_command"):
        open_builtin(fresh_per_command=True).allow("a.test")


def test_no_tool_allows_a_host(open_builtin):
    box = open_builtin()
    plugin = ProcessPlugin.with_context(box, groups=list(GROUPS))
    assert len(plugin.tools()) > 9
    for tool in plugin.tools():
        names = " ".join([tool.name, *tool.input_schema["properties"]])
        assert not {"allow", "host", "hosts"} & set(names.replace("_", " ").split())
    assert plugin.call("allow", {"host": "a.test"}).is_error
    assert box.hosts().entries == ()


def test_the_async_face():
    async def main():
        async with AsyncSandboxContext(SandboxConfig(runtime="builtin")) as box:
            await asyncio.gather(box.allow("a.test"), box.allow("b.test"), box.disallow("c.test"))
            hosts = await box.hosts()
            assert (hosts.allowed, hosts.disallowed) == (("a.test", "b.test"), ("c.test:*",))

    asyncio.run(main())
