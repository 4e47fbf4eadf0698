import json
import threading

import pytest

from fumehood import UsageError
from fumehood.agents.extensions.errors import ExtensionError
from support.extensions import run

CONTINUE = {"action": "continue"}


def test_tools(load):
    demo = load()
    assert run(demo, "'héllo'") == "héllo"
    assert run(demo, "{'content': 'inner'}") == "inner"
    assert demo.call_tool("demo:run", {"code": "{'a': [1]}"}) == '{"a": [1]}'
    assert run(demo, f"'{'x' * 3_000_000}'") == "x" * 3_000_000
    with pytest.raises(ExtensionError, match=r"message of 16 characters$"):
        run(demo, "1 / 0")
    for bad in ({"code": object()}, {"code": "x" * 5_000_000}):
        with pytest.raises(UsageError):
            demo.call_tool("run", bad)
    assert (demo.health(), demo.restart_count()) == ("running", 0)


def test_providers(load):
    events = [{"event": {"type": "text", "delta": "a"}}, {"type": "new"}, {"type": "done"}]
    demo = load(
        {
            "provider.complete": "{'content': params['messages'], 'usage': params}",
            "provider.stream": f"[send(method=method + '.event', params=e) for e in {events}] "
            "and {'content': []}",
        }
    )
    answer = demo.provider_complete("local", "tiny", [{"text": "hi"}], max_tokens=5)
    assert answer["content"] == [{"text": "hi"}]
    assert (answer["usage"]["model"], answer["usage"]["max_tokens"]) == ("demo:local:tiny", 5)
    with pytest.raises(ExtensionError, match="no content"):
        demo.provider_complete("local", "tiny", [])
    seen = []
    demo.provider_stream("local", "tiny", [], lambda e: seen.append((e, threading.get_ident())))
    here = threading.get_ident()
    assert seen == [({"type": "text", "delta": "a"}, here), ({"type": "done"}, here)]
    with pytest.raises(ZeroDivisionError):
        demo.provider_stream("local", "tiny", [], lambda _: 1 / 0)
    assert run(demo, "1") == "1"


def test_a_stream_that_broke_off_is_not_begun_again(load, heard):
    event = {"type": "text", "delta": "a"}
    demo = load({"provider.stream": f"send(method=method + '.event', params={event}) or crash(1)"})
    seen = []
    with pytest.raises(ExtensionError, match="not repeated"):
        demo.provider_stream("local", "tiny", [], seen.append)
    assert (seen, heard().count("provider.stream")) == ([event], 1)


def test_commands(load):
    demo = load(
        {
            "command.invoke": "len([send(method='command.output', params=dict(request_id=id, "
            "event=dict(kind='text', content=word))) for word in params['args'] "
            "for id in ('another', params['request_id'])])"
        }
    )
    seen = []
    assert demo.invoke_command("greet", ["\x1b[2Jhi"], seen.append) == 2
    assert seen == [{"kind": "text", "content": "hi"}]
    seen.clear()
    demo.invoke_command("greet", ["x"] * 1100, seen.append)
    assert (len(seen), seen[-1]["kind"]) == (1025, "system")


def test_info_sidecar_and_settings_editor(load):
    demo = load(
        {
            "info.get": "{'build': {'backend': 'cpu'}}",
            "sidecar.spawn_args": "{'args': ['-v'] if times(method) == 1 else 'rm'}",
            "settings.editor.open": "1 / 0 if params['field'] == 'bad' else params",
        }
    )
    assert demo.sidecar_spawn_args() == {"args": ["-v"], "language": None}
    with pytest.raises(ExtensionError, match="args: Input should be a valid list"):
        demo.sidecar_spawn_args()
    assert demo.get_info() == {"build": {"backend": "cpu"}, "capabilities": [], "models": []}
    place = {"category": "c", "field": "f"}
    assert demo.settings_editor_open("c", "f") == place
    assert demo.settings_editor_key("c", "f", "Down") == place | {"key": "Down"}
    assert demo.settings_editor_commit("c", "f", [1]) == place | {"value": [1]}
    with pytest.raises(ExtensionError, match="Extension error: division by zero"):
        demo.settings_editor_open("c", "bad")


def test_notifications_are_checked_and_bounded(load):
    demo = load()
    run(demo, "send(method='task.start', params=dict(id='t', label='\\x1b[1mGo'))")
    started = {"method": "task.start", "params": {"id": "t", "label": "Go", "kind": "generic"}}
    assert (demo.notifications(), demo.notifications()) == ([started], [])
    run(demo, "[send(method='tick', params=dict(n=n)) for n in range(1100)]")
    assert [notice["params"]["n"] for notice in demo.notifications()] == list(range(76, 1100))
    assert demo.lifecycle_snapshot()["dropped_notifications"] == 76


def test_hooks_are_filtered_and_their_actions_limited(load, heard):
    hooks = [
        {"hook": "before_tool_call", "tool": "bash", "match": {"input_contains": '"rm'}},
        {"hook": "after_tool_call"},
    ]
    answers = {"hook.handle": "eval(params['data'])"}
    plain = load(answers, hooks=hooks, permissions=["tools.intercept"])
    granted = ["tools.intercept", "tools.transform_output"]
    trusted = load(answers, name="trusted", hooks=hooks, permissions=granted)

    def before(answer, command="rm x"):
        given = {"tool_name": "bash", "tool_input": {"command": command}, "data": str(answer)}
        return plain.handle("before_tool_call", **given)

    block = {"action": "block", "reason": "no"}
    assert (before(block, "ls"), heard()) == (CONTINUE, [])
    for answer in (block, {"action": "confirm", "message": "?"}, {"action": "modify", "input": {}}):
        assert before(answer) == answer
    assert before({"action": "modify"})["action"] == "block"
    for answer in ({"action": "inject", "content": "x"}, {"action": []}, None, "1 / 0"):
        assert before(answer) == CONTINUE
    replace = "dict(action='replace', output=f\"{len(params['tool_output'])} {params['message']}\")"
    after = {"tool_output": "x" * 300_000, "message": "private", "data": replace}
    assert plain.handle("after_tool_call", **after) == CONTINUE
    assert trusted.handle("after_tool_call", **after)["output"] == "262144 None"


def test_a_chain_joins_injections_and_passes_over_a_failure(load, manager):
    answers = {
        "hook.handle": "dict(action='inject', content=greeting['plugin_id'] + params['message'])"
    }
    listening = {"hooks": [{"hook": "before_message"}], "permissions": ["privacy.llm_content"]}
    load(answers, name="b", **listening)
    broken = load(name="broken", command="./absent", **listening)
    load(answers, name="a", **listening)
    joined = manager.dispatch("before_message", message="!")
    assert joined == {"action": "inject", "content": "b!\n\na!"}
    assert broken.health() == "failed_initialize"


def test_its_requests_need_permissions(load, manager, tmp_path):
    requests = {
        "memory.append": {"content": "Blue sky", "tags": ["@pref"]},
        "memory.query": {"content_contains": "blue", "tag_prefix": "@"},
        "config.set": {"key": "voice", "value": "low"},
        "config.subscribe": {},
    }

    def ask(handler, method, params):
        reply = json.loads(run(handler, f"ask({method!r}, {params})"))
        return reply["error"]["code"] if "error" in reply else reply["result"]

    plain = load()
    assert [ask(plain, *request) for request in requests.items()] == [-32602] * 4
    assert (plain.memory, ask(plain, "config.get", {"key": "voice"})) == ([], {"value": None})
    granted = ["memory.read", "memory.write", "config.write", "config.subscribe"]
    trusted = load(name="trusted", permissions=granted)
    stored, found, *rest = (ask(trusted, *request) for request in requests.items())
    assert (stored["ok"], found["records"][0]["content"]) == (True, "Blue sky")
    assert rest == [{"ok": True}] * 2
    assert ask(trusted, "config.get", {"key": "voice"}) == {"value": "low"}
    assert ask(trusted, "memory.query", {"content_contains": "red"}) == {"records": []}
    assert ask(trusted, "memory.query", {"namespace": "demo"}) == -32602
    assert ask(trusted, "memory.append", {"content": "x" * 20_000}) == -32602
    assert ask(trusted, "shell.run", {}) == -32601
    again = manager.register(tmp_path / "trusted", memory=trusted.memory, runtime="builtin")
    assert ask(again, "memory.query", {}) == found


@pytest.mark.parametrize(
    ("code", "cause"),
    [
        ("write(b'hello\\n')", "not a Content-Length header"),
        ("'x' * 5_000_000", "over 4194304 bytes"),
        ("json.loads('[' * 100 + ']' * 100)", "nested over 64"),
        ("write(b'Content-Length: 11\\r\\n\\r\\n{\"a\":1e999}')", "out of range"),
        ("send(method='task.log', params={'id': 1})", "task.log is invalid"),
        (
            "[send(id=1, method='config.get', params={'key': 'big'}) "
            "for _ in range(60)] and sleep(60)",
            "stopped reading",
        ),
    ],
)
def test_breaking_the_protocol_ends_the_process(load, code, cause):
    demo = load({"big": "x" * 1_000_000})
    with pytest.raises(ExtensionError, match=cause):
        run(demo, code)
    assert (demo.health(), demo.lifecycle_snapshot()["pid"]) == ("degraded", None)
