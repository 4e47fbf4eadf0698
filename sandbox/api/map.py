"""A list of commands, spread over several sandboxes."""

import contextlib
import inspect
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import TYPE_CHECKING

from fumehood.api import arguments
from fumehood.api.arguments import CommandLine, Environment, Folder
from fumehood.api.blocking import blocking_maker
from fumehood.base.results import Result
from fumehood.policies.errors import FumehoodError, SandboxClosedError, UsageError

if TYPE_CHECKING:
    from fumehood.api.pool import Lane
    from fumehood.base.settings.config import SandboxConfig
    from fumehood.runtimes.adapter import Runtime


async def amap_commands(
    commands: Iterable[CommandLine],
    config: "SandboxConfig | None" = None,
    *,
    sandboxes: int | None = None,
    timeout: float | None = None,
    cwd: Folder = None,
    env: Environment = None,
    progress: bool = True,
    on_result: Callable[[int, Result], object] | None = None,
    runtime: "str | Runtime | None" = None,
) -> list[Result]:
    """Run each command once, at most `sandboxes` at a time, and give the results in order.

    `timeout` is for each command. `on_result(index, result)` is called as each one ends.
    Interrupting the call kills what runs and removes every sandbox.
    """
    from fumehood.api.pool import Lanes, lane_count
    from fumehood.api.sync_context import SandboxContext

    checked = _checked(commands)
    count = lane_count("sandboxes", sandboxes)
    how = arguments.seconds(timeout), arguments.folder(cwd), arguments.environment(env)
    if not isinstance(progress, bool) or not (on_result is None or callable(on_result)):
        raise UsageError("progress must be True or False, and on_result a function")
    settled = SandboxContext(config).config  # read once, so that all sandboxes are alike

    def run(lane: "Lane", index: int) -> Result:
        try:
            return _run_once(lane, checked[index], *how)
        except FumehoodError as error:
            error.add_note(f"This stopped the run at commands[{index}].")
            raise

    async def tell(index: int, result: Result) -> None:
        if on_result and inspect.isawaitable(pending := on_result(index, result)):
            await pending

    open_box = partial(SandboxContext, settled, runtime=runtime)
    return await Lanes(range(len(checked)), run, open_box, count).run(tell, progress)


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
    lane: "Lane", command: CommandLine, timeout: float | None, cwd: Folder, env: Environment
) -> Result:
    def attempt() -> Result:
        result = lane.box.run_command(command, timeout=timeout, cwd=cwd, env=env)
        if result.reason == "sandbox_lost":
            lane.discard()
        return result

    # Raised only before a command is sent: a loss after that is a result, and is not retried.
    with contextlib.suppress(SandboxClosedError):
        return attempt()
    lane.discard()
    return attempt()
