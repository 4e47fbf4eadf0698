"""The `coding` group: its size, and a day's work with it."""

import json
import re
import urllib.request

import pytest

from fumehood import ProcessPlugin, SandboxConfig, SandboxContext
from fumehood.agents.plugin.groups import GROUPS

OVERLAY = {"filesystem": {"workspace": "overlay"}}


def plugin_for(groups, **config):
    return ProcessPlugin.with_context(SandboxContext(SandboxConfig(**config)), groups=groups)


def names(plugin):
    return {tool.name for tool in plugin.tools()}


@pytest.fixture
def code(sandbox, checked):
    return checked(ProcessPlugin.with_context(sandbox, groups="coding"))


def test_the_group_is_small_and_speaks_only_of_its_own_tools():
    coding, everything = (plugin_for(groups, policy=OVERLAY) for groups in ("coding", GROUPS))
    assert len(coding.tools()) == 14
    for exported in (coding.anthropic_tools(), coding.openai_tools()):
        assert len(json.dumps(exported)) <= 9000
    words = set(re.findall(r"\w+", json.dumps(coding.anthropic_tools())))
    assert words & names(everything) == names(coding)


def test_undo_is_offered_only_where_it_can_work():
    assert names(plugin_for("coding", policy=OVERLAY)) - names(plugin_for("coding")) == {
        "snapshot",
        "restore",
    }
    assert "restore" not in names(plugin_for("coding", policy=OVERLAY, fresh_per_command=True))


def test_another_group_adds_its_full_tools():
    tools = {tool.name: tool for tool in plugin_for("coding,shell").tools()}
    assert {"open_shell", "shell_screen", "edit_file"} <= tools.keys()
    assert "session_id" in tools["shell_run"].input_schema["properties"]


def test_every_tool_takes_timeout_secs(call):
    for groups in ("coding", GROUPS):
        for tool in plugin_for(groups, policy=OVERLAY).tools():
            assert "timeout_secs" in tool.input_schema["properties"], tool.name
    assert not call("list_process_handles", timeout_secs=60).is_error
    assert not call("write_file", path="a", content="x", timeout_secs=60).is_error
    late = call("read_file", path="a", timeout_secs=1e-9)
    assert late.text == "read_file did not finish in 1e-09 s. Give a larger timeout_secs."
    assert call("read_file", path="a", timeout_secs=60).text == "x"


def test_a_crashed_server_tells_why_and_gives_up_its_name(code):
    crash = "echo 'port in use' >&2; exit 3"
    first = code("run_command", command=crash, wait=False, process_id="web").data["pid"]
    waited = code("wait_for_process", process_id="web", timeout_secs=60)
    assert waited.text == "exited with code 3\n[stderr]\nport in use\n"
    page = code("read_process_output", process_id="web")
    assert page.text == "[exited with code 3]\n[stderr]\nport in use\n"
    assert (page.data["exit_code"], page.data["stderr_tail"]) == (3, "port in use\n")

    code("run_command", command="echo up >&2; sleep 600", wait=False, process_id="web")
    page = code("read_process_output", process_id="web", timeout_secs=60)
    assert page.text == (
        "[still running; read on with offset=0]\n"
        '[read on in stderr with stream="stderr", offset=3]\n[stderr]\nup\n'
    )
    assert "kill_process" in code("run_command", command="true", process_id="web").text
    assert "Wait again" in code("wait_for_process", process_id="web", timeout_secs=0.01).text
    code("kill_process", process_id="web")
    assert code("run_command", command="true", process_id="web").data["ok"]
    assert code("read_process_output", process_id="web").text == "[exited with code 0]"
    assert "port in use" in code("read_process_output", pid=first).text
    code("run_command", command="echo a; echo b >&2", process_id="web")
    assert "stderr has 2 bytes" in code("read_process_output", process_id="web").text


def test_the_list_tells_once_of_a_job_that_has_failed(code, sandbox):
    for name, command in (("fine", "true"), ("web", "exit 3")):
        pid = code("run_command", command=command, wait=False, process_id=name).data["pid"]
        sandbox.process(pid).wait()
    hint = f"'web' has ended: exited with code 3. See read_process_output(pid={pid})"
    assert code("list_processes").text == f"[]\n[{hint}]"
    assert code("list_processes").text == "[]"


def test_the_default_shell_keeps_its_state_takes_answers_and_comes_back(code):
    asked = code("shell_run", command="cd /usr; read -p 'name? ' name")
    assert "shell_send" in asked.data["hint"]
    assert f"kill_process(pid={asked.data['pid']})" in code("shell_run", command="true").text
    assert code("shell_send", input="Ada\n").data["ok"]
    assert code("shell_run", command="echo $name $PWD").data["output"] == "Ada /usr\n"
    code("shell_run", command="cat")
    assert code("shell_send", input="\x03").data["exit_code"] == 130
    assert "starts a new one" in code("shell_run", command="exit").data["hint"]
    again = code("shell_run", command="echo $name").data
    assert again["output"] == "\n"
    code("kill_process", pid=again["pid"])
    assert code("shell_run", command="true").data["ok"]


def test_a_server_is_forwarded_once_it_listens(code):
    early = code("forward_port", port=8123, timeout_secs=0).data
    assert early["listening"] is False
    assert "run_command" in early["hint"]
    code("write_file", path="index.html", content="hello")
    code("run_command", command="python3 -m http.server -b 127.0.0.1 8123", wait=False)
    ready = code("forward_port", port=8123, timeout_secs=60).data
    assert (ready["listening"], ready["url"]) == (True, early["url"])
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(ready["url"]) as page:
        assert page.read() == b"hello"


def test_undo_reaches_only_the_agents_own_snapshots(open_builtin, checked, tmp_path):
    (tmp_path / "a").write_text("one")
    box = open_builtin(OVERLAY, workspace=tmp_path)
    code = checked(ProcessPlugin.with_context(box, groups="coding"))
    assert "call snapshot" in code("restore").text
    code("snapshot", name="start")
    code("edit_file", path="a", old="one", new="two")
    code("snapshot")
    code("run_command", command="rm a; sleep 600", wait=False, process_id="job")
    code("shell_run", command="true")
    assert "This ended 'job', the shell;" in code("restore").text
    assert code("read_file", path="a").text == "two"

    users = box.snapshot()
    assert "choose from 'start', 'latest'" in code("restore", name=users.id).text
    code("restore", name="start")
    assert code("read_file", path="a").text == "one"
    code("write_file", path="a", content="three")
    assert "in place of" in code("snapshot", name="start").text
    code("restore", name="start")
    assert code("read_file", path="a").text == "three"
    assert (tmp_path / "a").read_text() == "one"
