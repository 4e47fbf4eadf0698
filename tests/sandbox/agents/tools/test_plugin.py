import asyncio
import json

import jsonschema
import pytest
import trio

from fumehood import (
    AsyncSandboxContext,
    ProcessRegistry,
    ProcessVisibilityScope,
    SandboxConfig,
    SandboxContext,
    UsageError,
)
from fumehood.agents.plugin.groups import GROUPS
from fumehood.agents.plugin.plugin import ProcessPlugin

FIVE = {
    "list_processes",
    "kill_process",
    "process_stats",
    "wait_for_process",
    "read_process_output",
}
NINE = FIVE | {"run_command", "open_shell", "shell_write", "shell_read"}


def names(plugin):
    return [tool.name for tool in plugin.tools()]


def test_each_constructor_gives_its_tools():
    assert names(ProcessPlugin(ProcessRegistry())) == sorted(FIVE)
    assert names(ProcessPlugin.with_scope(ProcessVisibilityScope())) == sorted(FIVE)
    assert names(ProcessPlugin.with_context(SandboxContext())) == sorted(NINE)
    assert names(ProcessPlugin.with_context(AsyncSandboxContext())) == sorted(NINE)


@pytest.mark.parametrize(
    ("make", "said"),
    [
        (lambda: ProcessPlugin(SandboxContext()), "with_context"),
        (lambda: ProcessPlugin.with_context(ProcessRegistry()), "takes no ProcessRegistry"),
        (lambda: ProcessPlugin(ProcessRegistry(), groups=["commands"]), "need a sandbox"),
        (lambda: ProcessPlugin.with_context(SandboxContext(), groups="nope"), "choose from"),
    ],
)
def test_a_plugin_made_wrongly_says_how(make, said):
    with pytest.raises(UsageError, match=said):
        make()


def test_schemas_are_plain_and_exports_have_each_providers_shape():
    plugin = ProcessPlugin.with_context(SandboxContext(), groups=GROUPS)
    exports = plugin.openai_tools(), plugin.openai_tools("responses"), plugin.anthropic_tools()
    for tool, chat, responses, anthropic in zip(plugin.tools(), *exports, strict=True):
        for schema in (tool.input_schema, tool.output_schema):
            jsonschema.Draft202012Validator.check_schema(schema)
            assert schema["type"] == "object"
            assert "$ref" not in json.dumps(schema)
        assert not {"anyOf", "oneOf", "allOf"} & set(tool.input_schema)
        assert 40 < len(tool.description) <= 1024
        assert not (tool.read_only and tool.destructive)
        head = {"name": tool.name, "description": tool.description}
        function = {**head, "parameters": tool.input_schema}
        assert chat == {"type": "function", "function": function}
        assert responses == {"type": "function", **function, "strict": False}
        assert anthropic == {**head, "input_schema": tool.input_schema}


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ({}, "command: required"),
        ({"cmd": "ls"}, "cmd: no such argument"),
        ({"command": "ls", "policy": "privileged"}, "policy: no such argument"),
        ({"command": ["ls"]}, "valid string"),
        ({"command": "ls", "timeout_secs": 0}, "1..3600"),
        ('{"command": "ls", "timeout_secs": NaN}', "timeout_secs"),
        ('{"command": "\\ud800"}', "command"),
        ('{"command": ', "not valid JSON"),
        pytest.param("[" * 100_000, "not valid JSON", id="deep"),
        ('["ls"]', "one JSON object"),
    ],
)
def test_wrong_arguments_tell_how_to_call(sandbox, arguments, said):
    result = ProcessPlugin.with_context(sandbox).call("run_command", arguments)
    assert result.is_error
    assert said in result.text
    assert "run_command({command: string, args?: [string]" in result.text
    assert sandbox.processes(all=True) == []


def test_an_unknown_tool_lists_the_known():
    result = ProcessPlugin(ProcessRegistry()).call("run_command", {"command": "ls"})
    assert result.is_error
    assert result.text.startswith("Unknown tool: run_command.")
    assert all(name in result.text for name in FIVE)


def test_arguments_as_a_model_sends_them(sandbox):
    plugin = ProcessPlugin.with_context(sandbox)
    result = plugin.call("run_command", '{"command": "echo hi", "args": null, "wait": null}')
    assert result.data["stdout"] == "hi\n"
    assert plugin.call("list_processes", "").data["processes"] == []


def test_a_closed_sandbox_is_an_error_result(sandbox, call):
    sandbox.close()
    assert "closed" in call("run_command", command="true").data["error"]


def test_cancelling_a_call_kills_its_streaming_command():
    async def main():
        async with AsyncSandboxContext(SandboxConfig(runtime="builtin")) as box:
            chunks = asyncio.Queue()
            plugin, arguments = ProcessPlugin.with_context(box), {"command": "echo up; sleep 30"}
            task = asyncio.create_task(plugin.acall("run_command", arguments, chunks.put))
            assert (await chunks.get()).text == "up\n"
            task.cancel()
            with pytest.raises(asyncio.CancelledError):
                await task
            return [info.status for info in await box.processes(all=True)]

    assert asyncio.run(main()) == ["cancelled"]


def test_calls_work_under_trio(sandbox):
    plugin = ProcessPlugin.with_context(sandbox)
    session_id = trio.run(plugin.acall, "open_shell").data["session_id"]
    typed = {"session_id": session_id, "input": "true\n"}
    assert trio.run(plugin.acall, "shell_write", typed).data["bytes_sent"] == 5
