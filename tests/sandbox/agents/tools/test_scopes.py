import contextlib

import pytest

from fumehood import ProcessPlugin, SandboxConfig, SandboxContext
from fumehood.api import routing

TARGETED = ("process_stats", "wait_for_process", "read_process_output", "kill_process")


@pytest.fixture
def family(checked):
    """Each agent's tools and pid. The parent has `a` and `b`, and `a` has `grandchild`."""
    with contextlib.ExitStack() as stack:
        boxes = {
            name: stack.enter_context(SandboxContext(SandboxConfig(runtime="builtin")))
            for name in ("parent", "a", "b", "grandchild")
        }
        for parent, child in (("parent", "a"), ("parent", "b"), ("a", "grandchild")):
            boxes[parent].scope.add_child_registry(child, boxes[child].registry)
        pids = {}
        for name, box in boxes.items():
            process = box.spawn(f"echo {name}; sleep 60", process_id=f"job-{name}")
            process.wait_for_output(name)
            pids[name] = process.pid
        yield {name: checked(ProcessPlugin.with_context(b)) for name, b in boxes.items()}, pids


def test_a_sub_agents_process_is_listed_measured_read_and_awaited_but_not_killed(family):
    tools, pids = family
    parent, pid = tools["parent"], pids["a"]
    listed = [(p["agent"], p["pid"]) for p in parent("list_processes").data["processes"]]
    assert listed == [("self", pids["parent"]), ("a", pid), ("b", pids["b"])]
    stats = parent("process_stats", pid=pid).data
    assert (stats["agent"], stats["memory_bytes"] > 0) == ("a", True)
    assert parent("read_process_output", process_id="job-a").data["output"] == "a\n"
    assert f"process {pid} is not tracked by this agent" in parent("kill_process", pid=pid).text
    assert "still running" in parent("wait_for_process", pid=pid, timeout_ms=100).text
    assert not tools["a"]("kill_process", pid=pid).is_error
    assert parent("wait_for_process", pid=pid).text == "killed by signal 15"


def test_a_hidden_process_looks_like_one_that_does_not_exist(family):
    tools, pids = family
    assert [p["pid"] for p in tools["b"]("list_processes").data["processes"]] == [pids["b"]]
    for viewer, hidden in (("a", "b"), ("b", "a"), ("a", "parent"), ("parent", "grandchild")):
        for name in TARGETED:
            for real, absent in ((pids[hidden], 10**9), (f"job-{hidden}", "job-none")):
                got, expected = (tools[viewer](name, pid=key) for key in (real, absent))
                assert got.is_error
                assert got.text == expected.text.replace(str(absent), str(real))
        assert tools[hidden]("process_stats", pid=pids[hidden]).data["status"] == "running"


def test_a_sub_agents_shell_cannot_be_typed_at(open_builtin, checked):
    parent, child = open_builtin(), open_builtin()
    parent.scope.add_child_registry("child", child.registry)
    typed = {"session_id": child.open_shell().process_id, "input": "true\n"}
    assert "not found" in checked(ProcessPlugin.with_context(parent))("shell_write", **typed).text
    assert not checked(ProcessPlugin.with_context(child))("shell_write", **typed).is_error


def test_a_listing_asks_only_the_sandboxes_that_its_scope_has_used(open_builtin, monkeypatch):
    own, other = open_builtin(), open_builtin()
    left = own.run_command("sleep 30 &")
    other.run_command("sleep 30 &")
    asked = []

    def holder_of(store, record, patience):
        asked.append(record.id)
        return routing.holder_of(store, record, patience)

    monkeypatch.setattr("fumehood.api.registry.holder_of", holder_of)
    (listed,) = own.processes()
    assert (listed.pid, asked) == (left.pid, [listed.sandbox_id])
    monkeypatch.setattr("fumehood.api.registry._ROWS_SEARCHED", 1)
    assert own.processes() == [listed]
    assert len(set(asked)) > 1
