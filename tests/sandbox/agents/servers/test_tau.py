import json

import jsonschema

from fumehood.agents.jsonrpc.framing import MAX_LINE
from fumehood.agents.servers.tau import MAX_STREAMED
from support import eventually
from support.hosts import PROGRAM, Sleeper, line

HOOK = {"type": "hook", "name": "after_tool_result", "data": {}}
EMPTY = {"type": "hook_result"}


def test_it_registers_answers_in_order_and_leaves_when_idle(serve, workspace, fumehood):
    tau = serve("tau", "--tools", "files")
    assert (tau.registered["type"], tau.registered["name"]) == ("register", "fumehood")
    assert {"run_command", "read_file"} <= {tool["name"] for tool in tau.registered["tools"]}
    for tool in tau.registered["tools"]:
        jsonschema.Draft202012Validator.check_schema(tool["parameters"])
    session = {"cwd": str(workspace), "session_id": "s1"}
    tau.write(
        {"type": "init", **session},
        {"type": "server_response", "request_id": "r", "response": {"type": "ok"}},
        {"type": "session_start", **session},
        {"type": "cancel_tool_call", "tool_call_id": "never"},
        HOOK,
    )
    assert [tau.read() for _ in range(3)] == [EMPTY] * 3
    assert fumehood("ls", "--json").stdout == "[]\n"
    tau.write({"type": "idle"})
    assert tau.process.wait(30) == 0
    assert tau.leave() == (0, b"")


def test_a_call_streams_while_the_server_reads_and_a_cancel_kills_its_tree(serve):
    tau, sleeper = serve("tau"), Sleeper()
    tau.write(call := tau.request("run_command", command=sleeper.script))
    assert tau.read() == {"type": "output_delta", "tool_call_id": "c1", "text": "asleep\n"}
    sleeper.starts()
    tau.write({"type": "idle"}, HOOK)
    assert tau.read() == EMPTY
    assert tau.run("echo meanwhile") == "meanwhile\n"
    assert sleeper.count() == 2

    cancel = {"type": "cancel_tool_call", "tool_call_id": "c1"}
    tau.write(cancel, cancel)
    assert tau.result(call) == (True, "The call was cancelled.")
    assert sleeper.count() == 0
    tau.write(cancel, HOOK)
    assert tau.read() == EMPTY

    at_once = tau.request("run_command", command=sleeper.script)
    tau.write(at_once, {**cancel, "tool_call_id": at_once["tool_call_id"]})
    assert tau.result(at_once) == (True, "The call was cancelled.")

    tau.streamed = ""
    tau.run(r"printf '\033[3'; sleep 0.05; printf '1m\303'; sleep 0.05; printf '\251\n'")
    assert tau.streamed == "é\n"
    tau.run("yes | head -c 3000000")
    assert tau.streamed.endswith("not streamed ...]\n")
    assert MAX_STREAMED < len(tau.streamed) < MAX_STREAMED + 100
    assert tau.leave() == (0, b"")


def test_sessions_are_apart_and_idle_keeps_their_work(serve, workspace, tmp_path):
    tau, sleeper = serve("tau"), Sleeper()
    (other := tmp_path / "other").mkdir()
    tau.run("echo kept > /tmp/note; touch one", "s1", workspace)
    assert tau.run("ls /tmp/note; touch two; echo done", "s2", other) == "done\n"
    assert [[p.name for p in folder.iterdir()] for folder in (workspace, other)] == [
        ["one"],
        ["two"],
    ]
    assert tau.run("ls", "s2") == "two\n"

    tau.call("run_command", command=sleeper.script, wait=False, process_id="job")
    sleeper.starts()
    assert tau.call("list_processes", "s2") == (False, "[]")
    assert tau.call("kill_process", "s2", process_id="job")[0]
    tau.write({"type": "idle"})
    assert "job" in tau.call("list_processes")[1]
    assert not tau.call("kill_process", process_id="job")[0]
    tau.write({"type": "idle"})
    assert tau.run("cat /tmp/note") == "kept\n"


def test_the_workspace_option_wins_over_a_sessions_folder(serve, workspace, tmp_path):
    (workspace / "mine").touch()
    (other := tmp_path / "other").mkdir()
    assert serve("tau", "--workspace", ".").run("ls", "s1", other) == "mine\n"


def test_a_turn_is_told_of_its_sessions_ended_jobs(serve):
    tau = serve("tau")
    tau.call("run_command", command="exit 3", wait=False, process_id="job")

    def turn(session):
        tau.write({"type": "hook", "name": "before_agent_start", "data": {"session_id": session}})
        return tau.read().get("message")

    assert "job ended (failed)" in eventually(lambda: turn("s2") or turn("s1"))["content"]
    assert turn("s1") is None


def test_a_restarted_plugin_finds_its_sessions_jobs_in_a_detached_sandbox(serve, detached):
    tau, sleeper = serve("tau", "dev"), Sleeper()
    tau.call("run_command", command=sleeper.script, wait=False, process_id="job")
    assert tau.leave() == (0, b"")
    tau = serve("tau", "dev")
    assert json.loads(tau.call("list_processes")[1])[0]["process_id"] == "job"
    assert tau.call("list_processes", "s2") == (False, "[]")


def test_the_least_used_idle_sandbox_makes_room(serve):
    script = (
        "import fumehood.agents.servers.service as service, fumehood.cli.main as cli;"
        "service.MAX_SANDBOXES = 2; cli.main()"
    )
    tau = serve("tau", command=[PROGRAM[0], "-c", script, "serve", "tau"])
    tau.call("run_command", "busy", command="sleep 600", wait=False)
    tau.run("true", "idle")
    assert not tau.call("run_command", "third", command="sleep 600", wait=False)[0]
    assert "2 sessions have work running" in tau.call("list_processes", "fourth")[1]
    assert "sleep 600" in tau.call("list_processes", "busy")[1]


def test_bad_messages_get_the_answer_that_tau_waits_for_and_no_other(serve):
    tau = serve("tau")
    unanswered = [b"\n", b"junk\n", b"\xff\xfe\n", b"[1]\n", b"[" * 100_000 + b"\n", {}]
    unanswered += [{"type": []}, {"type": "new"}, {"type": "tool_call", "tool_call_id": 4}]
    unanswered += [{"type": "cancel_tool_call", "tool_call_id": {}}]
    hooks = [{"type": "hook"}, {"type": "init", "cwd": 1}, line(HOOK)[:-5] + b"\n"]
    hooks += [{"type": "hook", "name": "before_agent_start", "data": {"session_id": []}}]
    tau.write(*unanswered, *hooks)
    assert [tau.read() for _ in hooks] == [EMPTY] * len(hooks)

    for change, said in [
        ({"name": "nope"}, "Unknown tool"),
        ({"name": ["\ud800"]}, "Unknown tool"),
        ({"arguments": 5}, "one JSON object"),
        ({"arguments": {"command": "id", "policy": "privileged"}}, "policy: no such argument"),
        ({"session_id": {}}, "must be strings"),
        ({"cwd": "/no/such\0"}, "not a folder"),
        ({"arguments": {"command": "x" * MAX_LINE}}, f"over {MAX_LINE} bytes"),
    ]:
        tau.write(call := tau.request("run_command", command="true") | change)
        is_error, text = tau.result(call)
        assert is_error
        assert said in text
    assert tau.run("echo still here") == "still here\n"
    assert tau.leave() == (0, b"")
