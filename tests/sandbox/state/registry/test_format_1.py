"""`format-1/` is what format version 1 wrote. It is never edited: every later version reads it."""

import contextlib
import json
import shutil
import sqlite3
from pathlib import Path

import pytest

from fumehood import ProcessPlugin, ProcessRegistry, ProcessVisibilityScope, SandboxContext
from fumehood.agents.sessions.sync_session import SessionProcessAdmin
from fumehood.state.registry.schema import MIGRATIONS

SAMPLE = Path(__file__).parent / "format-1"


def load(path, script):
    db = sqlite3.connect(path)
    db.executescript(script)
    return contextlib.closing(db)


@pytest.fixture
def registry(tmp_path):
    shutil.copytree(SAMPLE / "output", tmp_path / "output")
    with load(tmp_path / "registry.db", (SAMPLE / "registry.sql").read_text()):
        return ProcessRegistry("agent", state_dir=tmp_path)


@pytest.fixture
def admin(registry):
    return SessionProcessAdmin(registry, "chat", frame="main")


def test_the_sample_has_the_first_schema_and_rows_in_every_table():
    schema = "SELECT type, name, sql FROM sqlite_master ORDER BY name"
    with (
        load(":memory:", (SAMPLE / "registry.sql").read_text()) as sample,
        load(":memory:", MIGRATIONS[0]) as fresh,
    ):
        assert sample.execute(schema).fetchall() == fresh.execute(schema).fetchall()
        for kind, name, _ in fresh.execute(schema):
            assert kind != "table" or sample.execute(f"SELECT 1 FROM {name}").fetchone(), name


def test_records(registry):
    seen = ProcessVisibilityScope(registry).list(all=True)
    assert [(agent, info.process_id, info.kind, info.status) for agent, info in seen] == [
        ("self", "failed", "command", "failed"),
        ("self", "long", "command", "completed"),
        ("self", "slow", "command", "failed"),
        ("self", "shell", "shell", "cancelled"),
        ("self", "reader", "command", "completed"),
        ("self", "ci", "external", "completed"),
        ("self", "written", "tool", "completed"),
        ("self", "stopped", "command", "cancelled"),
        ("self", "lost", "command", "abandoned"),
        ("self", "review", "external", "running"),
        ("helper", "childs", "command", "completed"),
    ]
    assert [info.process_id for info in registry.list()] == ["review"]
    assert registry.get("long").info.command == ["seq", "2000"]


def test_results_and_output(registry):
    failed, long, slow, lost = (registry.get(n).wait() for n in ("failed", "long", "slow", "lost"))
    assert (failed.exit_code, failed.stdout, failed.stderr) == (3, "out\n", "err\n")
    assert (slow.reason, slow.exit_code) == ("timeout", 124)
    assert (lost.reason, lost.stdout) == ("sandbox_lost", "last words\n")
    assert ProcessVisibilityScope(registry).get("childs").read().text == "child\n"
    whole = "".join(f"{n}\n" for n in range(1, 2001))
    assert (long.truncated, long.stdout_size) == (True, len(whole))
    head, tail = registry.get("long").read(), registry.get("long").read(1024)
    assert (head.text, tail.text) == (whole[:1024], whole[1024 + tail.dropped :])


def test_handles_events_and_wakes(admin):
    reader, ci, *_ = admin.list_all_handles()
    assert (reader.signals, ci.label, ci.caused_by) == (("go",), "build", {"occurrence_id": "o1"})
    (event,) = admin.events("reader")
    assert admin.signal("reader", "go", {"n": 1}, signal_id="first") == event
    assert json.loads(admin.await_process("reader").result.stdout)["payload"] == event.payload
    assert [(w.handle.process_id, w.type, w.message, w.value) for w in admin.take_wakes()] == [
        ("ci", "success", "completed", {"passed": 7}),
        ("written", "success", "completed", {"bytes_written": 2}),
        ("stopped", "cancelled", "not needed", None),
    ]


def test_its_session_carries_on(registry, admin):
    assert admin.start("review", external=True, signals=["note"]).pid == 11
    assert admin.start("new", external=True).pid == 12
    ProcessPlugin(registry, admin=admin).after_run(aborted=True)
    assert [event.type for event in admin.events("review")] == ["process.cancel_requested"]


def test_a_repeated_command_is_still_recognised(registry):
    with SandboxContext(registry=registry) as box:
        admin = SessionProcessAdmin(box, "chat", frame="main")
        assert admin.start("reader", "head -n 1", signals=["go"]).pid == 6
