"""Which hosts are reached, given a policy, changes and answers. Nothing is looked up or dialled."""

import asyncio
from ipaddress import ip_address

import pytest

from fumehood.base.hub.loop import hub
from fumehood.capabilities.network.access import HostAccess
from fumehood.capabilities.network.errors import RefusedError
from fumehood.policies import host_changes
from fumehood.policies.hosts import Destination
from fumehood.policies.schema import NetworkPolicy

PUBLIC, PRIVATE = ip_address("8.8.8.8"), ip_address("10.0.0.1")
WEB = Destination("a.test", 80)


def access_of(allow=(), ask=(), answer=None):
    access = HostAccess(NetworkPolicy("allowlist", allow, ask), lambda *_, **__: None)
    access.questions = []

    async def put(destination):
        access.questions.append(str(destination))
        return answer

    access.ask = put if answer else None
    return access


def on_hub(work):
    return asyncio.run_coroutine_threadsafe(work, hub().loop).result(60)


def reaches(access, destination):
    try:
        on_hub(access.decide(Destination.parse(destination)))
    except RefusedError:
        return False
    return True


def test_the_last_change_that_matches_decides():
    access = access_of(["*.a.test", "b.test:22"])
    access.disallow("X.a.test")
    access.disallow("b.test")  # with no port, so on all
    assert [reaches(access, to) for to in ("x.a.test:80", "y.a.test:80", "b.test:22")] == [0, 1, 0]
    access.allow("x.a.test:443")
    assert [reaches(access, to) for to in ("x.a.test:80", "x.a.test:443")] == [0, 1]
    assert access.hosts.entries() == ["*.a.test", "x.a.test:443"]
    assert access.hosts.entries(allowed=False) == ["x.a.test:*", "b.test:*"]
    access.disallow("*")
    assert (access.hosts.entries(), access.hosts.entries(allowed=False)) == ([], ["*:*"])


@pytest.mark.parametrize("entry", ["fd00::1", "[fd00::1]", "fd00::/8", "[fd00::1]:22"])
def test_an_ipv6_address_is_disallowed_in_each_spelling(entry):
    access = access_of(["[fd00::/8]:*"])
    assert reaches(access, "[fd00::1]:22")
    access.disallow(entry)
    assert not reaches(access, "[fd00::1]:22")


def test_the_ports_of_a_name():
    access = access_of(["a.test", "any.test:*"], ask=["*.test:22"])
    assert (access.ports_of("a.test"), access.ports_of("any.test")) == ({22, 80, 443}, "any")
    assert not access.may_look_up("a.example")
    access.disallow("a.test:80")
    access.disallow("any.test")
    assert (access.ports_of("a.test"), access.may_look_up("any.test")) == ({22, 443}, False)


@pytest.mark.parametrize(
    ("answer", "is_reached", "questions"),
    [("once", True, 2), ("sandbox", True, 1), ("no", False, 2), (None, False, 0)],
)
def test_answers(answer, is_reached, questions):
    access = access_of(ask=["*"], answer=answer)
    assert [reaches(access, "a.test:80") for _ in range(2)] == [is_reached] * 2
    assert not reaches(access, "a.test:22")
    access.disallow("a.test")
    assert not reaches(access, "a.test:80")
    assert access.questions == ["a.test:80"] * questions


@pytest.mark.parametrize("change", ["allow", "disallow"])
def test_a_change_settles_an_open_question(change):
    access = access_of(ask=["*"])

    async def never_answered(_):
        getattr(access, change)("a.test")
        await asyncio.Event().wait()

    access.ask = never_answered
    assert reaches(access, "a.test:80") == (change == "allow")


def test_a_private_address_needs_its_own_entry_or_question():
    def dialable(access):
        return on_hub(access.dialable(WEB, [PUBLIC, PRIVATE]))

    assert on_hub(access_of().dialable(WEB, [PUBLIC])) == [PUBLIC]
    assert dialable(access_of(["10.0.0.1"])) == [PRIVATE]
    asking = access_of(ask=["10.0.0.0/8"], answer="once")
    assert (dialable(asking), asking.questions) == ([PRIVATE], ["10.0.0.1:80"])
    for access in (access_of(["10.0.0.1:81"]), access_of(ask=["*"], answer="sandbox")):
        with pytest.raises(RefusedError, match="not public") as refused:
            dialable(access)
        assert refused.value.blocked.target == "10.0.0.1:80"


def test_changes_are_bounded(monkeypatch):
    monkeypatch.setattr(host_changes, "MAX_CHANGES", 2)
    access = access_of()
    for entry in ("a.test", "b.test", "a.test"):
        access.allow(entry)
    with pytest.raises(ValueError, match="at most 2 changes"):
        access.allow("c.test")
    access.disallow("c.test")  # closing a host always works
    access.allow("*:*")
