import json
import tracemalloc

import pytest

from fumehood import ProcessRegistry, ProcessVisibilityScope
from fumehood.agents.plugin.plugin import ProcessPlugin


def test_the_nine_on_every_runtime(box, checked):
    call = checked(ProcessPlugin.with_context(box))
    ran = call("run_command", command="printf '\\e[31mred\\e[0m\\n'; echo e >&2; exit 3")
    assert ran.is_error
    told = {"exit_code": 3, "reason": "exited", "stdout": "red\n", "stderr": "e\n"}
    assert told.items() <= ran.data.items()
    assert told.items() <= json.loads(ran.text).items()

    started = call("run_command", command="echo up; sleep 30", wait=False, process_id="job")
    assert not started.is_error
    pid = started.data["pid"]
    box.process(pid).wait_for_output("up")
    assert [(p["pid"], p["agent"]) for p in call("list_processes").data["processes"]] == [
        (pid, "self")
    ]
    assert call("process_stats", process_id="job").data["status"] == "running"
    page = call("read_process_output", pid="job")
    assert page.text == "up\n\n[still running; read on with offset=3]"
    late = call("wait_for_process", pid=pid, timeout_ms=100)
    assert late.text == f"timeout: process {pid} still running after 100ms"
    assert call("kill_process", pid=pid).text == f"sent SIGTERM to process {pid}"
    assert call("wait_for_process", pid=pid).text == "killed by signal 15"
    assert call("kill_process", pid=pid).text == f"process {pid} is not running"

    session_id = call("open_shell").data["session_id"]
    call("shell_write", session_id=session_id, input="echo $((6*7))\n")
    read = call("shell_read", session_id=session_id, timeout_secs=10)
    assert "42\n" in read.data["output"]
    assert read.data["state"] == "idle"


def test_args_bypass_the_shell(call):
    assert call("run_command", command="printf", args=["[%s]", "$HOME", "a b"]).data["stdout"] == (
        "[$HOME][a b]"
    )
    assert "Leave args out" in call("run_command", command="ls -l", args=[]).text


def test_cwd_env_and_stdin(call):
    ran = call("run_command", command="pwd; echo $A; cat", cwd="/usr", env={"A": "1"}, stdin="in")
    assert ran.data["stdout"] == "/usr\n1\nin"


def test_a_timeout_cannot_outlast_the_policy(open_builtin, checked):
    call = checked(ProcessPlugin.with_context(open_builtin({"limits": {"timeout": "1s"}})))
    ran = call("run_command", command="sleep 30", timeout_secs=3600)
    assert ran.is_error
    assert "at most 1 s. Ask for less, or raise limits.max_timeout" in ran.text


def test_long_output_shows_its_ends_and_pages_without_gap(call):
    whole = "".join(f"€{n}\n" for n in range(1, 20001))
    ran = call("run_command", command="printf '\\e[1m€%s\\e[0m\\n' $(seq 20000)").data
    assert ran["truncated"]
    assert len(ran["stdout"]) < 16_200
    assert ran["stdout"].endswith("€19999\n€20000\n")
    text, offset = ran["stdout"].partition("[...")[0], ran["stdout_offset"]
    assert f"offset={offset})" in ran["stdout"]
    while offset < ran["stdout_size"]:
        page = call("read_process_output", pid=ran["pid"], offset=offset, limit=9973).data
        text, offset = text + page["output"], page["next_offset"]
    assert text == whole
    assert call("read_process_output", pid=ran["pid"], offset=-10).text == "20000\n"


def test_a_progress_bar_that_cleans_down_is_shown_whole(call):
    ran = call("run_command", command="printf '%s%%\\r' $(seq 20000); echo done").data
    assert (ran["stdout"], ran["truncated"]) == ("done\n", False)


def test_huge_output_is_never_loaded(call):
    call("run_command", command="true")
    tracemalloc.start()
    try:
        ran = call("run_command", command="yes | head -c 80M; echo end")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert ran.data["stdout"].endswith("y\nend\n")
    assert "of them not kept" in ran.text
    assert peak < 16 << 20


def test_a_signal_that_does_not_end_a_process_leaves_it_listed(call):
    pid = call("run_command", command="sleep 30", wait=False).data["pid"]
    assert not call("kill_process", pid=pid, signal="SIGSTOP").is_error
    assert [row["pid"] for row in json.loads(call("list_processes").text)] == [pid]


def test_cpu_pct_is_a_percentage(call):
    pid = call("run_command", command="while :; do :; done", wait=False).data["pid"]
    call("wait_for_process", pid=pid, timeout_ms=500)
    seconds = call("process_stats", pid=pid).data["cpu_usage_ns"] / 1e9
    assert 0 < seconds < call("list_processes").data["processes"][0]["cpu_pct"] < 120


def test_a_process_is_named_once(call):
    first, second = (call("run_command", command="true").data for _ in range(2))
    assert "give pid or process_id" in call("process_stats").text
    assert call("process_stats", pid=True).is_error
    assert call("process_stats", pid=first["pid"], process_id=second["process_id"]).is_error
    both = call("process_stats", pid=first["pid"], process_id=first["process_id"])
    assert both.data["status"] == "exited(0)"


def test_a_parent_sees_but_cannot_kill_and_a_stranger_sees_nothing(sandbox, checked):
    pid = sandbox.spawn("sleep 30").pid
    scope = ProcessVisibilityScope()
    scope.add_child_registry("worker", sandbox.registry)
    parent = checked(ProcessPlugin.with_scope(scope))
    assert parent("process_stats", pid=pid).data["agent"] == "worker"
    assert f"process {pid} is not tracked by this agent" in parent("kill_process", pid=pid).text
    stranger = checked(ProcessPlugin(ProcessRegistry()))
    for name in ("process_stats", "wait_for_process", "read_process_output"):
        assert stranger(name, pid=pid).text == f"process {pid} is not visible to this agent"
    assert not checked(ProcessPlugin(sandbox.registry))("kill_process", pid=pid).is_error


@pytest.mark.parametrize("groups", [["shell"], ["shell", "handles"]])
def test_the_default_timeout_yields_to_the_policy(open_builtin, checked, groups):
    box = open_builtin({"limits": {"timeout": "0.5s"}})
    call = checked(ProcessPlugin.with_context(box, groups=groups))
    shell = {"session_id": call("open_shell").data["session_id"]}
    for tool, more in (("run_command", {}), ("shell_run", shell)):
        ran = call(tool, command="sleep 30", **more).data
        assert ran["timed_out"]
        assert [blocked["setting"] for blocked in ran["blocked"]] == ["limits.timeout"]
        assert "limits.max_timeout" in call(tool, command="true", timeout_secs=30, **more).text


def test_a_timeout_may_exceed_the_policys_default(open_builtin, checked):
    box = open_builtin({"limits": {"timeout": "0.1s", "max_timeout": "20m"}})
    call = checked(ProcessPlugin.with_context(box))
    assert call("run_command", command="sleep 0.3", timeout_secs=1200).data["ok"]
