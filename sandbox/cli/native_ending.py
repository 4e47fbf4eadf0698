"""Explains how a command ended, for the native `fumehood exec`, which has just become Python."""

import os

from fumehood.api.process import process_of
from fumehood.base.hub.blocking import run_blocking
from fumehood.base.rpc.watchdog import stopped_error
from fumehood.cli.foreground import PASSED_ON, Foreground, handling, leave
from fumehood.policies.errors import SandboxClosedError
from fumehood.state.folder import default_store
from fumehood.state.registry import processes


def explain_ending(facts: str) -> int:
    """`facts` is `struct outcome` of runtimes/client/src/client.h. Return the exit code."""
    pid, output_errno, was_interrupted, stopped_keeper = map(int, facts.split(","))
    if stopped_keeper:
        raise stopped_error(stopped_keeper)
    store, foreground = default_store(), Foreground()
    if not (info := processes.find(store.db, None, pid)):
        raise SandboxClosedError("the sandbox's holder has gone; open a new one")
    foreground.got_interrupt = bool(was_interrupted)
    if output_errno:
        foreground.output.failure = OSError(output_errno, os.strerror(output_errno))
    with handling(PASSED_ON, leave):
        result = run_blocking(process_of(store, info).wait())
    return foreground.own_ending(foreground.conclude(result))
