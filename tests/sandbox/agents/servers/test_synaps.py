import json
import os

from fumehood import Policy
from fumehood.agents.jsonrpc.framing import MAX_LINE
from support.hosts import PROGRAM, Sleeper, frame

EDITOR = {"category": "fumehood", "field": "preset"}


def hook(synaps, tool, **given):
    event = {"kind": "before_tool_call", "tool_runtime_name": tool, "tool_input": given}
    return synaps.ask("hook.handle", event | {"tool_name": tool.replace(":", "_")})


def slash(synaps, *words):
    synaps.ask("command.invoke", {"command": "fumehood", "args": words, "request_id": "r1"})
    assert {(m["method"], m["params"]["request_id"]) for m in synaps.notified} == {
        ("command.output", "r1")
    }
    shown, done = (message["params"]["event"] for message in synaps.notified)
    assert done == {"kind": "done"}
    return shown


def digest(synaps):
    return dict(slash(synaps, "status")["rows"])["policy"]


def choose(synaps, preset):
    return synaps.ask("settings.editor.commit", {**EDITOR, "value": preset})


def test_the_manifest_starts_it_as_synaps_would(serve, fumehood, workspace, rules, tmp_path):
    options = ["--policy", os.path.relpath(rules), "-e", "A=b c", "--tools", "shell"]
    extension = json.loads(fumehood("serve", "synaps", "--manifest", *options).stdout)["extension"]
    assert extension["hooks"] == [{"hook": "before_tool_call"}]
    (plugin := tmp_path / "plugins/fumehood/.synaps-plugin").mkdir(parents=True)
    (workspace / "project").touch()
    synaps = serve("synaps", command=[extension["command"], *extension["args"]], cwd=plugin.parent)

    started = synaps.ask("initialize", {"plugin_id": "fumehood", "config": {}})
    assert started["protocol_version"] == extension["protocol_version"] == 1
    tools = {tool["name"]: tool for tool in started["capabilities"]["tools"]}
    assert tools["shell_run"]["input_schema"]["type"] == "object"
    assert synaps.ask("info.get")["build"]["features"] == list(tools)
    assert hook(synaps, "bash", command="touch x")["action"] == "block"
    assert dict(slash(synaps)["rows"])["workspace"] == f"{workspace} (read-write)"
    assert fumehood("ls", "--json").stdout == "[]\n"

    assert synaps.run('ls; echo "$A"') == "project\nb c\n"
    assert synaps.call("run_command", command="exit 3").startswith("Error: ")
    assert synaps.ask("shutdown") is None
    assert synaps.process.wait(30) == 0


def test_the_hook_applies_the_command_rules(serve, workspace, rules):
    synaps, run = (
        serve("synaps", "--policy", str(rules), "--tools", "shell"),
        "fumehood:run_command",
    )
    assert hook(synaps, "bash", command="echo touch") == {"action": "continue"}
    assert hook(synaps, "other:run_command", command="touch x") == {"action": "continue"}
    assert "commands.deny" in hook(synaps, "bash", command="ls && touch x", args=[])["reason"]
    assert hook(synaps, run, command="env", args=["touch", "x"])["action"] == "block"
    assert hook(synaps, "bash", command="mkdir made")["action"] == "confirm"

    assert "denied" in synaps.call("run_command", command="mkdir made")
    assert hook(synaps, run, command="mkdir made")["action"] == "confirm"
    assert "denied" in synaps.call("run_command", command="mkdir other")
    assert synaps.run("mkdir made") == ""
    assert "denied" in synaps.call("run_command", command="mkdir made")

    shell = json.loads(synaps.call("open_shell"))["session_id"]
    assert hook(synaps, "fumehood:shell_run", command="mkdir too")["action"] == "confirm"
    synaps.call("shell_run", session_id=shell, command="mkdir too")
    assert sorted(path.name for path in workspace.iterdir()) == ["made", "too"]


def test_slash_commands(serve):
    synaps, sleeper = serve("synaps"), Sleeper()
    synaps.call("run_command", command=f"touch /tmp/old; {sleeper.script}", wait=False)
    sleeper.starts()
    ((pid, _, kind, command),) = slash(synaps, "ps")["rows"]
    assert (kind, sleeper.script in command) == ("command", True)
    assert slash(synaps, "kill", pid)["content"] == f"killed process {pid}"
    assert sleeper.count() == 0
    assert ["seccomp", "yes"] in [row[:2] for row in slash(synaps, "controls")["rows"]]
    for words in (["kill"], ["kill", "nothing"], ["nope"]):
        assert slash(synaps, *words)["kind"] == "error"
    probe = "test -e /tmp/old && echo there; true"
    assert synaps.run(probe) == "there\n"
    slash(synaps, "reset")
    assert synaps.run(probe) == ""


def test_the_editor_changes_the_preset(serve):
    synaps, sleeper = serve("synaps"), Sleeper()
    synaps.ask("initialize", {"config": {"preset": "privileged"}})
    assert digest(synaps) == Policy.load("privileged").digest
    synaps.call("run_command", command=sleeper.script, wait=False)
    sleeper.starts()
    assert synaps.ask("settings.editor.open", EDITOR)["render"]["cursor"] == 2
    render = synaps.ask("settings.editor.key", {**EDITOR, "key": "Up"})["render"]
    chosen = render["rows"][render["cursor"]]["data"]
    assert choose(synaps, chosen) == {"ok": True, "value": "baseline"}
    assert sleeper.count() == 0
    assert synaps.run("test -w /usr || echo read-only") == "read-only\n"
    for wrong in ("/etc/policy.toml", None, {}):
        assert choose(synaps, wrong)["ok"] is False
    assert digest(synaps) == Policy.load("baseline").digest


def test_the_editor_cannot_get_round_a_policy_set_on_purpose(serve, rules, detached):
    baseline = Policy.load("baseline").digest
    for synaps, expected, said in [
        (serve("synaps", "--expect-policy", baseline), baseline, "--expect-policy"),
        (serve("synaps", "--policy", "baseline"), baseline, "--policy"),
        (serve("synaps", "dev"), baseline, "fumehood create"),
        (
            serve("synaps", env={**os.environ, "FUMEHOOD_POLICY": str(rules)}),
            Policy.load(rules).digest,
            "policy file",
        ),
    ]:
        synaps.ask("initialize", {"config": {"preset": "privileged"}})
        rows = synaps.ask("settings.editor.open", EDITOR)["render"]["rows"]
        assert rows[2] == {"label": "privileged", "selectable": False}
        assert said in choose(synaps, "privileged")["error"]
        assert digest(synaps) == expected


def test_a_call_is_killed_before_synaps_gives_up_on_it(serve):
    script = "import fumehood.agents.servers.synaps.server as s, fumehood.cli.main as m"
    script += "; s.CALL_SECONDS = 2; m.main()"
    synaps = serve("synaps", command=[PROGRAM[0], "-c", script, "serve", "synaps"])
    sleeper = Sleeper()
    assert "wait=false" in synaps.call("run_command", command=sleeper.script)
    assert sleeper.count() == 0


def test_bad_and_interleaved_messages_leave_a_call_running(serve):
    synaps, sleeper = serve("synaps"), Sleeper()
    given = {"command": sleeper.script, "process_id": "slow", "timeout_secs": 100}
    synaps.write(slow := synaps.request("tool.call", {"name": "run_command", "input": given}))
    sleeper.starts()
    for bad, number, code in [
        (b"junk\r\nmore junk", None, -32700),
        (b"Content-Length: many\r\n\r\n{}", None, -32700),
        (b'Content-Length: 900\r\n\r\n{"id": 70, "method"', 70, -32700),
        (b'Content-Length: 2\r\n\r\n{"id": 71}', None, -32700),
        (frame(b"\xff"), None, -32700),
        ({"jsonrpc": "2.0", "id": 72, "params": "x" * MAX_LINE}, 72, -32700),
        (frame(b'{"id": 1e999, "method": "info.get"}'), None, -32600),
        ({"id": 73, "method": {}}, 73, -32600),
        ({"id": 74, "method": "provider.stream"}, 74, -32601),
    ]:
        synaps.write(bad, after := synaps.request("info.get"))
        refusal = synaps.read()
        assert (refusal["id"], refusal["error"]["code"]) == (number, code)
        assert synaps.read()["id"] == after["id"]

    synaps.write({"method": "a.notification"}, {"id": 9, "result": None})
    for method in ("initialize", "tool.call", "hook.handle", "command.invoke"):
        assert synaps.ask(method, [1])
    assert synaps.call("nope").startswith("Error: Unknown tool")
    assert sleeper.count() == 2

    kill = {"name": "kill_process", "input": {"process_id": "slow"}}
    synaps.write(killing := synaps.request("tool.call", kill))
    assert {synaps.read()["id"], synaps.read()["id"]} == {slow["id"], killing["id"]}
    assert synaps.leave() == (0, b"")
