"""The official clients, against the served process."""

import asyncio
import base64
import json
import os
import subprocess
from pathlib import Path

import jsonschema
import platformdirs
import pytest
from mcp import Client, StdioServerParameters

from support.hosts import PNG, PROGRAM, Sleeper

NODE_SDK = "1.32.3"
MANAGEMENT = {
    *("list_processes", "kill_process", "process_stats"),
    *("wait_for_process", "read_process_output"),
}


def use(work, *arguments):
    async def session():
        server = StdioServerParameters(
            command=PROGRAM[0],
            args=[*PROGRAM[1:], "serve", "mcp", *arguments],
            env=dict(os.environ),
        )
        async with Client(server) as client:
            await work(client, {tool.name: tool for tool in (await client.list_tools()).tools})

    asyncio.run(session())


def test_python_lists_calls_and_cancels(fumehood):
    async def work(client, tools):
        assert set(tools) > MANAGEMENT | {"run_command", "read_file"}
        hints = tools["run_command"].annotations
        assert (hints.read_only_hint, hints.destructive_hint) == (False, True)
        assert hints.open_world_hint is False
        assert tools["list_processes"].annotations.read_only_hint is True
        assert fumehood("ls", "--json").stdout == "[]\n"

        for given, is_error, key, value in [
            ({"command": "echo hi"}, False, "stdout", "hi\n"),
            ({"command": "exit 3"}, True, "exit_code", 3),
        ]:
            result = await client.call_tool("run_command", given)
            assert (result.is_error, result.structured_content[key]) == (is_error, value)
            assert json.loads(result.content[0].text)[key] == value
            jsonschema.validate(result.structured_content, tools["run_command"].output_schema)
        assert len(json.loads(fumehood("ls", "--json").stdout)) == 1

        sleeper, told = Sleeper(), asyncio.Queue()
        call = asyncio.create_task(
            client.call_tool(
                "run_command",
                {"command": sleeper.script, "timeout_secs": 300},
                progress_callback=lambda progress, total, message: told.put(message),
            )
        )
        assert await told.get() == "asleep\n"
        await asyncio.to_thread(sleeper.starts)
        call.cancel()
        await asyncio.to_thread(sleeper.ends)
        assert not (await client.call_tool("list_processes")).is_error

    use(work, "--tools", "files")
    assert fumehood("ls", "--json").stdout == "[]\n"


def test_no_argument_loosens_the_policy(workspace, tmp_path, rules):
    (secret := tmp_path / "secret").write_text("canary")
    (workspace / "open").write_text("canary")

    async def work(client, tools):
        async def run(command, **more):
            result = await client.call_tool("run_command", {"command": command, **more})
            return result.structured_content

        assert all(tool.input_schema["additionalProperties"] is False for tool in tools.values())
        for name in ("policy", "workspace", "runtime", "approved"):
            assert f"{name}: no such argument" in (await run("true", **{name: "x"}))["error"]
        assert (await run("cat open"))["stdout"] == "canary"
        loose = {"FUMEHOOD_POLICY": "privileged", "FUMEHOOD_WORKSPACE": str(tmp_path)}
        assert (await run(f"cat {secret}", env=loose))["exit_code"] == 1
        assert (await client.call_tool("read_file", {"path": str(secret)})).is_error
        assert [(await run(f"{c} x"))["reason"] for c in ("touch", "mkdir")] == ["denied"] * 2
        assert "limits.max_timeout" in (await run("sleep 20", timeout_secs=3600))["error"]

    use(work, "--policy", str(rules), "--timeout", "1s", "--tools", "shell,files,handles")


def test_management_only_manages_a_detached_sandbox(detached):
    sleeper = Sleeper()
    process = detached.spawn(sleeper.script)
    process.wait_for_output("asleep")

    async def work(client, tools):
        assert set(tools) == MANAGEMENT
        assert (await client.call_tool("run_command", {"command": "true"})).is_error
        (listed,) = (await client.call_tool("list_processes")).structured_content["processes"]
        assert listed["pid"] == process.pid
        read = await client.call_tool("read_process_output", {"pid": process.pid})
        assert "asleep" in read.content[0].text
        assert not (await client.call_tool("kill_process", {"pid": process.pid})).is_error

    use(work, "--manage-only", "dev")
    assert sleeper.count() == 0
    assert detached.run_command("true").ok


@pytest.fixture(scope="session")
def node_modules():
    cache = platformdirs.user_cache_path("fumehood-tests") / f"mcp-sdk-{NODE_SDK}"
    if not (cache / "installed").exists():
        cache.mkdir(parents=True, exist_ok=True)
        install = ["npm", "install", "--ignore-scripts", "--no-audit", "--no-fund", "--prefix"]
        subprocess.run([*install, cache, f"@modelcontextprotocol/sdk@{NODE_SDK}"], check=True)
        (cache / "installed").touch()
    return cache / "node_modules"


def test_node_lists_calls_and_cancels(workspace, node_modules):
    client = ["node", Path(__file__).with_name("client.cjs")]
    printed = subprocess.check_output(
        [*client, *PROGRAM, "serve", "mcp", "--tools", "shell,files,handles"],
        env={**os.environ, "NODE_PATH": str(node_modules)},
    )
    saw = json.loads(printed)
    assert {tool["name"] for tool in saw["tools"]} > MANAGEMENT | {"shell_batch", "cancel_process"}
    assert saw["ran"]["structuredContent"]["stdout"] == "hi\n"
    assert saw["wrong"]["isError"]
    assert saw["progress"] == ["asleep\n"]
    assert saw["cancelled"]["structuredContent"]["reason"] == "cancelled"


def test_the_coding_tools_undo_an_edit_and_show_a_picture(workspace):
    (workspace / "a.py").write_text("x = 1\n")
    (workspace / "shot.png").write_bytes(PNG)

    async def work(client, tools):
        assert len(tools) == 14
        await client.call_tool("snapshot", {})
        await client.call_tool("edit_file", {"path": "a.py", "old": "1", "new": "2"})
        for wanted in ("a.py:1:x = 2", "a.py:1:x = 1"):
            found = await client.call_tool("search_files", {"pattern": "x = "})
            assert found.content[0].text == wanted
            await client.call_tool("restore", {})
        _, picture = (await client.call_tool("read_file", {"path": "shot.png"})).content
        assert (picture.mime_type, base64.b64decode(picture.data)) == ("image/png", PNG)

    use(work, "--tools", "coding", "--overlay")
