"""Keepers outlive upgrades, so what version 1 of the protocol sends must stay."""

import inspect

import pytest

from fumehood.base.rpc import operations
from fumehood.holder.dispatch import handlers_of
from fumehood.holder.sandbox import own_sandboxes

COMMAND = (
    "scope command process_id cwd env stdin keep_stdin timeout "
    "bounded follow terminal reserved approved"
)
VERSION_1 = {
    "relay_events": "pid",
    "file_start": "verb path numbers data more",
    "file_step": "job data more",
    "file_cancel": "job",
    "describe": "",
    "settings": "",
    "time_limit": "",
    "totals": "",
    "close": "",
    "spawn": COMMAND,
    "run": COMMAND,
    "wait": "pid timeout",
    "await_output": "pid seen timeout",
    "take": "pid timeout",
    "write": "pid data",
    "close_stdin": "pid",
    "resize": "pid rows columns",
    "kill": "pid number",
    "cancel": "pid",
    "measure": "pid",
    "lingering": "",
    "needs_consent": "command",
    "open_shell": "scope shell size cwd env process_id",
    "shell_run": "pid command timeout approved",
    "shell_send": "pid data timeout",
    "shell_wait": "pid timeout",
    "shell_write": "pid data approved",
    "shell_press": "pid keys",
    "shell_signal": "pid number",
    "shell_look": "pid timeout wanted output_beyond",
    "shell_consume": "pid offset",
    "open_forward": "port host_port",
    "close_forward": "number",
    "changes_find": "",
    "changes_settle": "",  # its argument follows from what `changes_find` answered
}


@pytest.mark.parametrize("name", VERSION_1)
def test_an_operation_keeps_its_name_and_arguments(name):
    parameters = inspect.signature(getattr(operations.Holder, name)).parameters
    known = operations.CommandRequest.__annotations__ if "request" in parameters else parameters
    assert set(VERSION_1[name].split()) <= set(known)


def test_a_holder_handles_every_operation(open_builtin):
    box = open_builtin()
    sandbox_id = box.process(box.run_command("true").pid).info.sandbox_id
    assert handlers_of(own_sandboxes[sandbox_id]).keys() == operations.NAMES
