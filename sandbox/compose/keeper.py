"""A project that outlives its creator: one process holds all of its services."""

import os
import signal
import time
from typing import Any

from fumehood.api import ending
from fumehood.base.rpc import protocol
from fumehood.base.settings.resolved import Settings
from fumehood.building.cancelling import Cancellation
from fumehood.compose.model import Project
from fumehood.compose.project import RunningProject
from fumehood.holder.keeper.launch import run_keeper
from fumehood.holder.keeper.main import take_task, tell_creator
from fumehood.state.folder import StateFolder, open_store
from fumehood.state.registry import sandboxes
from fumehood.state.registry.identity import is_dead, live_pid
from fumehood.state.registry.sandboxes import SandboxRecord

_CHECK_SECONDS = 0.5


def start(project: Project, settings: Settings) -> list[dict[str, Any]]:
    """Return once the project is up, with what is known of each service."""
    try:
        started: list[dict[str, Any]] = run_keeper(__name__, project.name, (project, settings))
    except KeyboardInterrupt:
        end(open_store(settings.state_dir), project.name)
        raise
    return started


def rows_of(store: StateFolder, name: str) -> list[SandboxRecord]:
    named = sandboxes.select(store.db, "name NOT NULL")
    return [row for row in named if row.details.get("project") == name]


def end(store: StateFolder, name: str) -> list[SandboxRecord]:
    """End a project's services, and return them. A keeper gives each its grace period."""
    rows = rows_of(store, name)
    for holder in {row.holder for row in rows if row.details.get("has_keeper")}:
        if pid := live_pid(holder):
            os.kill(pid, signal.SIGTERM)
            os.kill(pid, signal.SIGCONT)
            while not is_dead(holder):
                time.sleep(0.005)
    for row in rows_of(store, name):
        ending.remove_if_there(store, row.id, discard=False)
    return rows


def main() -> None:
    project, settings = take_task()
    cancellation = Cancellation()
    for number in (signal.SIGTERM, signal.SIGHUP, signal.SIGINT):
        signal.signal(number, lambda *_: cancellation.cancel())
    try:
        running = RunningProject(project, settings, has_keeper=True)
        running.up(cancellation)
        described = _described(running)
    except Exception as error:
        tell_creator(protocol.failure(error))
        return
    os.chdir("/")
    tell_creator({"value": described})
    database = open_store(settings.state_dir).db
    while not (cancellation.wait(_CHECK_SECONDS) or database.is_replaced()):
        if not any(service.is_open for service in running.services.values()):
            break
    running.down()


def _described(running: RunningProject) -> list[dict[str, Any]]:
    return [
        {
            "service": name,
            "sandbox": each.name,
            "pid": each.process and each.process.pid,
            "ports": [forward.to_dict() for forward in each.box.forwards()],
            "not_enforced": [control.name for control in each.box.enforcement.not_enforced],
        }
        for name, each in running.services.items()
    ]
