import pytest

from fumehood import ProcessRegistry, UnknownProcessError, UsageError
from fumehood.agents.sessions.sync_session import SessionProcessAdmin
from fumehood.agents.sessions.values import CancelDeniedError


def ids(handles):
    return [handle.process_id for handle in handles]


def test_an_ungranted_handle_looks_like_none(admin, sandbox):
    admin.start("job", external=True, signals=["go"])
    for stranger in (
        SessionProcessAdmin(sandbox, "other"),
        SessionProcessAdmin(sandbox, "chat", frame="sub"),
        SessionProcessAdmin(ProcessRegistry(), "chat"),
    ):
        assert stranger.list_all_handles() == stranger.cancel_all() == []
        for act in (
            stranger.cancel,
            stranger.events,
            stranger.complete_external,
            lambda name, s=stranger: s.signal(name, "go"),
            lambda name, s=stranger: s.validate_handles([name]),
            lambda name, s=stranger: s.transfer_handles("x", [name]),
        ):
            for name in ("job", "never"):
                with pytest.raises(UnknownProcessError, match=f"`{name}` is not live or visible"):
                    act(name)
    admin.complete_external("job")
    admin.validate_handles(["job"])


def test_a_transfer_moves_all_or_none(admin, sandbox):
    for name in "abc":
        admin.start(name, external=True)
    with pytest.raises(UnknownProcessError):
        admin.transfer_handles("other", ["a", "never"])
    admin.transfer_handles("other", [])
    assert ids(admin.list_handles()) == ["a", "b", "c"]
    admin.transfer_handles("other", ["a"])
    admin.transfer_handles_to_frame("sub", ["b"])
    assert ids(admin.list_handles()) == ["c"]
    assert ids(SessionProcessAdmin(sandbox, "other").list_handles()) == ["a"]
    assert ids(SessionProcessAdmin(sandbox, "chat", frame="sub").list_handles()) == ["b"]


def test_the_host_sees_each_cancel_and_may_refuse(sandbox):
    asked = []

    def may_cancel(request):
        asked.append((request.handle.process_id, request.source, request.reason))
        return request.handle.label != "deploy" or "it must finish"

    admin = SessionProcessAdmin(sandbox, "chat", may_cancel=may_cancel)
    admin.start("a", "setsid sleep 30 & sleep 30")
    admin.start("b", "sleep 30", label="deploy")
    with pytest.raises(CancelDeniedError, match="`b`: it must finish"):
        admin.cancel_all(source="process", reason="why")
    assert asked == [("a", "process", "why"), ("b", "process", "why")]
    assert (ids(sandbox.processes()), admin.events("b")) == (["b"], [])
    with pytest.raises(CancelDeniedError):
        SessionProcessAdmin(sandbox, "chat", may_cancel=lambda request: None).cancel("b")
    assert [h.status for h in SessionProcessAdmin(sandbox, "chat").cancel_all()] == ["cancelled"]


def test_only_what_nobody_refers_to_is_cancelled(sandbox):
    admin = SessionProcessAdmin(sandbox, "chat", may_cancel=lambda request: False)
    for name in ("kept", "shared", "lost"):
        admin.start(name, "sleep 30")
    admin.start("done", "true")
    admin.await_process("done")
    SessionProcessAdmin(sandbox, "chat", frame="sub").start("shared", "sleep 30")
    (cancelled,) = admin.cancel_unreferenced_handles(["kept", "never"])
    assert (cancelled.process_id, cancelled.status) == ("lost", "cancelled")
    assert ids(admin.list_all_handles()) == ["kept"]
    assert ids(sandbox.processes()) == ["kept", "shared"]


def test_filters(admin):
    cause = {"occurrence_id": "o", "subscription_id": "s"}
    first = admin.start("a", external=True, label="L", definition={"name": "n"}, caused_by=cause)
    admin.start("b", "cat", signals=["go"])
    admin.start("c", "false")
    admin.await_process("c")
    began = int(first.started_at * 1000)
    for given, expected in [
        ({}, "ab"),
        ({"status": "any"}, "abc"),
        ({"status": "failed"}, "c"),
        ({"definition": {"name": "n"}}, "a"),
        ({"waiting": True}, "b"),
        ({"identity_kind": "command", "status": "any", "waiting": False}, "c"),
        ({"identity_label": "L"}, "a"),
        ({"originator_scope_id": "chat"}, "ab"),
        ({"originator_scope_id": "other"}, ""),
        ({"caused_by_occurrence_id": "o"}, "a"),
        ({"caused_by_subscription_id": "s"}, "a"),
        ({"created_at_start_ms": began}, "ab"),
        ({"created_at_start_ms": began + 10**6}, ""),
        ({"created_at_end_ms": began}, ""),
        ({"created_at_end_ms": began + 10**6}, "ab"),
    ]:
        assert ids(admin.list_handles_filtered(given)) == list(expected), given
    for given, said in [([], "a record"), ({"x": 1}, "unknown filter"), ({"waiting": 1}, "a bool")]:
        with pytest.raises(UsageError, match=said):
            admin.list_handles_filtered(given)
