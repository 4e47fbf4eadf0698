import json
import re
from pathlib import Path

import pytest

from fumehood import UnknownProcessError, UsageError
from fumehood.state.registry import events


def test_the_manuals_example(admin):
    page = (Path(__file__).parents[4] / "docs/sessions.md").read_text()
    exec(re.search(r"## Signals.*?```python\n(.*?)```", page, re.S)[1], {"admin": admin})
    assert [event.type for event in admin.events("adder")] == ["signal.add", "signal.stop"]


def test_a_deaf_command_holds_up_no_sender_and_then_gets_all_in_order(admin, tmp_path):
    admin.start("job", "until test -e go; do sleep 0.05; done; head -n 120", signals=["n"])
    sent = [[n, "é\n" * 5000] for n in range(120)]
    for payload in sent:
        admin.signal("job", "n", payload)
    (tmp_path / "go").touch()
    lines = admin.await_process("job", 30).result.stdout.splitlines()
    assert [json.loads(line)["payload"] for line in lines] == sent


def test_a_signal_id_names_one_message_even_after_the_end(admin):
    admin.start("job", "read line", signals=["go"])
    first = admin.signal("job", "go", {"a": 1}, signal_id="s")
    admin.await_process("job")
    assert admin.signal("job", "go", {"a": 1}, signal_id="s") == first
    with pytest.raises(UsageError, match="another payload"):
        admin.signal("job", "go", {"a": True}, signal_id="s")
    with pytest.raises(UnknownProcessError, match="not live or visible"):
        admin.signal("job", "go")


def test_limits_and_the_log_of_external_work(admin, monkeypatch):
    monkeypatch.setattr(events, "MAX_SIGNALS", 1)
    admin.start("ci", external=True, signals=["go"])
    admin.signal("ci", "go", 1)
    for name, payload, said in [
        ("stop", 1, "takes no 'stop'"),
        ("go", float("nan"), "JSON's types"),
        ("go", "x" * 70_000, "over the limit"),
        ("go", json.loads("[" * 65 + "]" * 65), "64 deep"),
        ("go", 2, "at most 1 signals"),
    ]:
        with pytest.raises(UsageError, match=said):
            admin.signal("ci", name, payload)
    assert admin.cancel("ci").status == admin.cancel("ci", reason="again").status == "running"
    (request,) = admin.events("ci", after=1)
    assert request.payload == {"source": "host_api", "reason": "requested by host"}


def test_another_program_signals_and_cancels(admin, program):
    admin.start("reader", "head -n 1", signals=["go"])
    admin.start("sleeper", "sleep 60")
    assert program('admin.signal("reader", "go", 42); admin.cancel("sleeper")').wait() == 0
    assert json.loads(admin.await_process("reader", 30).result.stdout)["payload"] == 42
    assert admin.await_process("sleeper", 30).type == "cancelled"
