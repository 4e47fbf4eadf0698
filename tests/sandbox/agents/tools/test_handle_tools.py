import asyncio
import json

import pytest

from fumehood import ProcessPlugin, ProcessRegistry, UsageError
from fumehood.agents.sessions.sync_session import SessionProcessAdmin


@pytest.fixture
def admin(sandbox):
    def may_cancel(request):
        return request.handle.process_id != "deploy" or f"{request.source}, {request.reason}"

    return SessionProcessAdmin(sandbox, "chat", env={"A": "1"}, may_cancel=may_cancel)


@pytest.fixture
def plugin(sandbox, admin):
    return ProcessPlugin.with_context(sandbox, groups=["handles"], admin=admin)


@pytest.fixture
def call(plugin, checked):
    return checked(plugin)


def told(directives):
    assert all(directive["type"] == "emit" for directive in directives)
    return [
        (d["event"]["type"], d["event"]["process_id"], d["event"]["status"]) for d in directives
    ]


def test_the_schemas(plugin):
    schemas = {tool.name: tool.input_schema for tool in plugin.tools()}
    listing, cancel = schemas["list_process_handles"], schemas["cancel_process"]
    assert listing["additionalProperties"] is cancel["additionalProperties"] is False
    assert (list(listing["properties"]), "required" in listing) == (
        ["status", "definition", "timeout_secs"],
        False,
    )
    assert listing["properties"]["status"] == {
        "type": "string",
        "enum": ["running", "completed", "failed", "cancelled", "any"],
        "default": "running",
    }
    assert listing["properties"]["definition"]["type"] == "object"
    assert list(cancel["properties"]) == ["process_id", "timeout_secs"]
    assert cancel["required"] == ["process_id"]


def test_one_registry_in_two_views(call, admin):
    admin.start("ci", external=True, label="build")
    call("run_command", command="sleep 30", wait=False, process_id="job")
    listed = call("list_process_handles")
    assert json.loads(listed.text) == listed.data["handles"]
    marked = {"__handle__": "process", "status": "running"}
    assert listed.data["handles"] == [
        {
            **marked,
            "id": "ci",
            "process_id": "ci",
            "descriptor": {"kind": "external", "label": "build"},
        },
        {
            **marked,
            "id": "job",
            "process_id": "job",
            "descriptor": {"kind": "command"},
            "definition": {"name": "run_command"},
        },
    ]
    assert [p["process_id"] for p in call("list_processes").data["processes"]] == ["ci", "job"]
    assert "cancel_process" in call("kill_process", process_id="ci").text
    cancelled = call("cancel_process", process_id=" job ")
    assert cancelled.data == {"process_id": "job", "status": "cancelled"}
    assert call("wait_for_process", process_id="job").data["reason"] == "cancelled"
    for given in ({"status": "cancelled"}, {"status": "any", "identity_kind": "command"}):
        assert [h["id"] for h in call("list_process_handles", **given).data["handles"]] == ["job"]


def test_a_command_in_the_foreground_is_a_handle_that_wakes_nobody(call, admin):
    assert call("run_command", command="cat; echo $A", stdin="in").data["stdout"] == "in1\n"
    assert call("run_command", command="sleep 30", timeout_secs=1, process_id="t").data["timed_out"]
    assert "already used" in call("run_command", command="true", process_id="t").text
    assert [handle.status for handle in admin.list_all_handles()] == ["completed", "failed"]
    assert admin.take_wakes() == []


def test_an_interrupted_call_kills_its_command(plugin, admin):
    async def main():
        started = asyncio.Event()
        given = {"command": "echo up; sleep 30"}
        task = asyncio.create_task(plugin.acall("run_command", given, lambda _: started.set()))
        await started.wait()
        task.cancel()
        await asyncio.wait([task])

    asyncio.run(main())
    assert [handle.status for handle in admin.list_all_handles()] == ["cancelled"]


@pytest.mark.parametrize(
    ("name", "given", "said"),
    [
        ("cancel_process", {}, "cancel_process requires `process_id`"),
        ("cancel_process", {"process_id": " "}, "cancel_process requires `process_id`"),
        ("cancel_process", {"process_id": 1}, "cancel_process requires `process_id`"),
        ("cancel_process", {"process_id": "x"}, "`x` is not live or visible in this session"),
        ("cancel_process", {"process_id": "deploy"}, "tool, requested by tool"),
        ("list_process_handles", {"colour": 1}, "processes.list unknown filter `colour`"),
        ("list_process_handles", {"status": "up"}, "`abandoned`, or `any`, got `up`"),
    ],
)
def test_refusals(call, admin, name, given, said):
    admin.start("deploy", external=True)
    result = call(name, **given)
    assert result.is_error
    assert said in result.text


def test_without_cancel_process(plugin):
    reduced = plugin.without_cancel_process()
    assert [t.name for t in plugin.tools() if t not in reduced.tools()] == ["cancel_process"]
    assert reduced.call("cancel_process").text.startswith("Unknown tool: cancel_process")


def test_an_admin_of_another_registry_is_refused(admin):
    with pytest.raises(UsageError, match="same sandbox or registry"):
        ProcessPlugin(ProcessRegistry(), admin=admin)


def test_each_ending_is_told_once_with_no_admin_given(sandbox):
    plugin = ProcessPlugin.with_context(sandbox)
    assert (plugin.name, plugin.before_run()) == ("fumehood-process", [])
    plugin.call("run_command", {"command": "sleep 30", "wait": False, "process_id": "server"})
    assert plugin.after_run() == []
    plugin.call("run_command", {"command": "exit 3", "wait": False, "process_id": "job"})
    sandbox.process("job").wait()
    assert plugin.on_event({"type": "token"}) == []
    (directive,) = asyncio.run(ProcessPlugin.with_context(sandbox).aon_user_message("hi"))
    assert directive["event"]["text"] == "Background process job ended (failed): exited with code 3"
    assert plugin.on_user_message("hi") == plugin.before_run() == []
    assert sandbox.process("server").status == "running"


@pytest.mark.parametrize("by", ["after_run", "kind", "action"])
def test_an_abort_cancels_that_runs_processes_alone(plugin, call, admin, sandbox, by):
    admin.start("earlier", "sleep 30")
    plugin.before_run()
    for name in ("deploy", "job", "given"):
        call("run_command", command="sleep 30", wait=False, process_id=name)
    call("run_command", command="sleep 30 &", process_id="left-a-child")
    admin.transfer_handles("other", ["given"])
    assert len(sandbox.processes()) == 5
    (stop,) = [route for route in plugin.signal_routes() if route["kind"] == "stop"]
    directives = (
        plugin.on_event({"type": stop[by]}) if by in stop else plugin.after_run(aborted=True)
    )
    assert told(directives) == [
        ("cancel_denied", "deploy", "running"),
        ("process_ended", "job", "cancelled"),
    ]
    assert [info.process_id for info in sandbox.processes()] == ["earlier", "deploy", "given"]


@pytest.mark.parametrize("groups", [[], ["handles"]])
def test_a_denied_background_command_is_not_said_to_run(open_builtin, checked, groups):
    box = open_builtin({"commands": {"deny": ["touch"]}})
    call = checked(ProcessPlugin.with_context(box, groups=groups))
    denied = call("run_command", command="touch x", wait=False)
    assert denied.is_error
    assert (denied.data["status"], denied.data["reason"]) == ("failed", "denied")
    assert "commands.deny" in denied.text
    assert call("run_command", command="sleep 30", wait=False).data["status"] == "running"
