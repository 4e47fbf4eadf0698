"""A list of commands, spread over several sandboxes."""

import contextlib
import inspect
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING

from fumehood.api import arguments
from fumehood.api.arguments import CommandLine, Environment, Folder
from fumehood.api.blocking import blocking_maker
from fumehood.api.client import Client, checked_config
from fumehood.api.registry import ProcessRegistry
from fumehood.api.snapshots import with_snapshot_pinned
from fumehood.base.descriptors import reports_shortage
from fumehood.base.hub.blocking import run_blocking
from fumehood.base.results import Result
from fumehood.policies.errors import FumehoodError, SandboxClosedError, UsageError

if TYPE_CHECKING:
    from fumehood.api.pool import Worker
    from fumehood.base.settings.config import SandboxConfig
    from fumehood.runtimes.adapter import Runtime


@reports_shortage
async def amap_commands(
    commands: Iterable[CommandLine],
    config: "SandboxConfig | None" = None,
    *,
    sandboxes: int | None = None,
    timeout: float | None = None,
    cwd: Folder = None,
    env: Environment = None,
    reuse: bool = False,
    progress: bool = True,
    on_result: Callable[[int, Result], object] | None = None,
    runtime: "str | Runtime | None" = None,
) -> list[Result]:
    """Run many commands side by side, each in a new sandbox, much as `Pool.map` does.

    Interrupting the call kills what runs, and removes every sandbox.

    Args:
        commands: Each a script for the shell, or a list of a program and its arguments.
        config: The settings of every sandbox. The default is `SandboxConfig()`.
        sandboxes: How many run at once, from 1 to 256. The default is the CPUs' count, up to 8.
        timeout: The seconds after which a command is killed, as for `run_command`.
        cwd: The folder that each runs in.
        env: Variables to add for each.
        reuse: Whether a sandbox goes on to further commands. That saves a start for each, but a
            command may then find an earlier one's files and background processes.
        progress: Whether to draw a bar on stderr, if that is a terminal.
        on_result: Called with `(index, result)` as each command ends.
        runtime: A runtime's name or an adapter, in place of the config's.

    Returns:
        One result for each command, in the commands' order.

    Raises:
        UsageError: An argument or a command is wrong.
        PolicyError: `timeout` is above `limits.max_timeout`.
        StartError: A sandbox could not start. The run stops there.
    """
    # Imported late, so that a client of a detached sandbox does not load asyncio.
    from fumehood.api.pool import Pool, worker_count  # noqa: PLC0415

    checked = _checked(commands)
    count = worker_count("sandboxes", sandboxes)
    how = arguments.command_timeout(timeout), arguments.folder(cwd), arguments.environment(env)
    if not isinstance(progress, bool) or not isinstance(reuse, bool):
        raise UsageError("progress and reuse must each be True or False")
    if not (on_result is None or callable(on_result)):
        raise UsageError("on_result must be a function of an index and a result")
    shared_config = checked_config(config)  # read once, so that all sandboxes are alike

    def run(worker: "Worker[Client]", index: int) -> Result:
        try:
            return _run_once(worker, checked[index], *how)
        except FumehoodError as error:
            error.add_note(f"This stopped the run at commands[{index}].")
            raise
        finally:
            if not reuse:
                worker.discard()

    async def report_result(index: int, result: Result) -> None:
        if on_result and inspect.isawaitable(pending := on_result(index, result)):
            await pending

    def open_box() -> Client:
        return Client.starting(settings, runtime, ProcessRegistry())

    with with_snapshot_pinned(shared_config) as settings:
        return await Pool(range(len(checked)), run, open_box, count).run(report_result, progress)


map_commands = blocking_maker(lambda results: results, amap_commands)
map_commands.__name__ = map_commands.__qualname__ = "map_commands"


def _checked(commands: Iterable[CommandLine]) -> list[str | list[str]]:
    if isinstance(commands, str | bytes | Mapping) or not isinstance(commands, Iterable):
        raise UsageError(f"commands must be a list of commands, not {type(commands).__name__}")
    checked = []
    for index, command in enumerate(commands):
        try:
            checked.append(arguments.command_line(command))
        except UsageError as error:
            raise UsageError(f"commands[{index}]: {error}") from None
    return checked


def _run_once(
    worker: "Worker[Client]",
    command: CommandLine,
    timeout: float | None,
    cwd: Folder,
    env: Environment,
) -> Result:
    def attempt() -> Result:
        request = worker.box.request(command, timeout=timeout, cwd=cwd, env=env)
        result = run_blocking(worker.box.run(request))
        if result.reason == "sandbox_lost":
            worker.discard()
        return result

    # SandboxClosedError means that the command was never sent, so a retry is safe. A sandbox that
    # is lost later gives a result instead.
    with contextlib.suppress(SandboxClosedError):
        return attempt()
    worker.discard()
    return attempt()
