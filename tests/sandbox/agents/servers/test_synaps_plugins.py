"""The two installed plugins, under a host that treats extensions as synaps 0.11.1 does."""

import asyncio
import json
import os
import re
import shutil
import stat
import threading
from pathlib import Path

import pytest

import fumehood.runtimes.host.managers as managers
from fumehood import Policy
from fumehood.agents.servers.synaps import judge, variables
from support.hosts import Sleeper

INHERITED = ("PATH", "HOME", "LANG", "TERM", "XDG_RUNTIME_DIR")


class OneAtATime:
    """Starts each plugin with five variables, and skips the hooks of one that is in a call."""

    def __init__(self, serve, plugins):
        self.plugins, self.hooks, self.busy = {}, {}, set()
        for path in sorted(plugins.glob("*/.synaps-plugin/plugin.json")):
            folder, extension = path.parents[1], json.loads(path.read_text())["extension"]
            self.hooks[folder.name] = extension["hooks"]
            self.plugins[folder.name] = plugin = serve(
                "synaps",
                command=[extension["command"], *extension["args"]],
                cwd=folder,
                env={name: os.environ[name] for name in INHERITED if name in os.environ},
            )
            config = {
                entry["key"]: os.environ[entry["secret_env"]]
                for entry in extension["config"]
                if entry.get("secret_env", "") in os.environ
            }
            plugin.write(plugin.request("initialize", {"plugin_id": folder.name, "config": config}))
        self.started = {name: plugin.read() for name, plugin in self.plugins.items()}

    def begin_long_call(self):
        tools, sleeper = self.plugins["fumehood"], Sleeper()
        given = {"command": sleeper.script, "timeout_secs": 100}
        tools.write(tools.request("tool.call", {"name": "run_command", "input": given}))
        sleeper.starts()
        self.busy.add("fumehood")

    def before(self, tool, **given):
        event = {"kind": "before_tool_call", "tool_runtime_name": tool, "tool_input": given}
        answers = [
            plugin.ask("hook.handle", event)
            for name, plugin in self.plugins.items()
            if name not in self.busy and any(h.get("tool", tool) == tool for h in self.hooks[name])
        ]
        assert len(answers) <= 1, "the user would be asked twice"
        return answers[0] if answers else {"action": "continue"}


@pytest.fixture
def plugins(tmp_path, monkeypatch):
    monkeypatch.setenv("SYNAPS_BASE_DIR", str(tmp_path / "synaps"))
    return tmp_path / "synaps/plugins"


def test_a_deny_holds_during_a_call_and_settings_arrive(
    serve, fumehood, plugins, rules, monkeypatch, tmp_path
):
    monkeypatch.setenv("MINE", "old")
    monkeypatch.setenv("MY_API_KEY", "secret")
    installed = fumehood("serve", "synaps", "--install", "-e", "MINE", "-e", "MY_API_KEY")
    assert "SYNAPS_EXTENSION_FUMEHOOD_ENV_MY_API_KEY" in installed.stderr
    path = plugins / "fumehood/.synaps-plugin/plugin.json"
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    monkeypatch.setenv("MINE", "new")
    monkeypatch.setenv("FUMEHOOD_POLICY", str(rules))

    host = OneAtATime(serve, plugins)
    assert host.started["fumehood-rules"]["result"]["capabilities"] == {}
    assert host.before("fumehood:run_command", command="mkdir a")["action"] == "confirm"
    assert host.plugins["fumehood"].run("mkdir a") == ""
    assert host.plugins["fumehood"].run("echo $MINE$MY_API_KEY") == "new\n"
    assert (tmp_path / "state").is_dir()
    host.begin_long_call()
    assert "commands.deny" in host.before("bash", command="touch x")["reason"]
    assert host.before("shell_start", command="mkdir x")["action"] == "confirm"
    assert host.before("subagent", task="x")["action"] == "confirm"
    assert host.before("bash", command="ls") == {"action": "continue"}

    shutil.rmtree(plugins / "fumehood-rules")
    alone = fumehood("serve", "synaps", "--manifest")
    assert "--install" in alone.stderr
    path.write_text(alone.stdout)
    host = OneAtATime(serve, plugins)
    host.plugins["fumehood"].ask("command.invoke", {"args": ["status"]})
    assert "fumehood-rules" in json.dumps(host.plugins["fumehood"].notified)
    assert host.before("bash", command="touch x")["action"] == "block"
    host.begin_long_call()
    assert host.before("bash", command="touch x") == {"action": "continue"}


def test_a_judge_with_no_policy_blocks_until_it_has_one(serve, tmp_path):
    policy = tmp_path / "later.toml"
    synaps = serve("synaps", "--rules-only", "--policy", str(policy))
    assert synaps.ask("initialize")["protocol_version"] == 1
    event = {"kind": "before_tool_call", "tool_name": "bash", "tool_input": {"command": "ls"}}
    assert "later.toml" in synaps.ask("hook.handle", event)["reason"]
    policy.write_text("version = 1\n")
    assert synaps.ask("hook.handle", event) == {"action": "continue"}
    assert synaps.ask("hook.handle", event | {"tool_name": "subagent"}) == {"action": "continue"}


def test_a_judgement_that_would_come_too_late_blocks(monkeypatch):
    monkeypatch.setattr(judge, "QUEUE_SECONDS", 0.01)
    may_load = threading.Event()
    slow = judge._Judge(lambda: may_load.wait() and Policy())

    async def main():
        try:
            return await slow.hook({"kind": "before_tool_call", "tool_name": "bash"})
        finally:
            may_load.set()

    assert "takes too long" in asyncio.run(main())["reason"]


def test_the_manifest_asks_for_each_variable_that_a_sandbox_reads():
    root = Path(managers.__file__).parents[2]
    folders = ("runtimes", "sandbox/base", "sandbox/capabilities", "sandbox/holder")
    source = "".join(p.read_text() for folder in folders for p in (root / folder).rglob("*.py"))
    read = set(re.findall(r'os\.environ(?:\.get\(|\[)"([A-Z_]+)"', source))
    read |= {*managers._ROOTS, *managers._CHOICES, *(v for v, _ in managers._COMPANIONS.values())}
    assert "DOCKER_HOST" in read
    assert read - {*INHERITED, *variables.of_settings()} == set()
