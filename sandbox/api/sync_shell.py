"""The blocking form of a shell."""

from typing import Self

from fumehood.api.blocking import Blocking, blocking
from fumehood.api.shell import AsyncShell
from fumehood.base.results import ShellState


class Shell(Blocking[AsyncShell]):
    """A bash or sh on a terminal, whose folder, variables and jobs last between commands.

    Use `run` to get one command's output and exit code, or `write`, `press`, `read` and `expect`
    to work the terminal as a person would. Get one from `SandboxContext.open_shell`.

    Attributes:
        pid: Its number in the registry.
        process_id: The name that it was given, or `process-PID`.
    """

    def __init__(self, aio: AsyncShell) -> None:
        super().__init__(aio)
        self.pid, self.process_id = aio.pid, aio.process_id

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    @property
    def state(self) -> ShellState:
        """`idle`, `running`, `waiting_for_input` or `exited`."""
        return self.aio.state

    @property
    def cwd(self) -> str:
        """Its directory, as of the end of the last `run`."""
        return self.aio.cwd

    probe = blocking(AsyncShell.probe)
    run = blocking(AsyncShell.run)
    send = blocking(AsyncShell.send)
    wait = blocking(AsyncShell.wait)
    write = blocking(AsyncShell.write)
    press = blocking(AsyncShell.press)
    signal = blocking(AsyncShell.signal)
    resize = blocking(AsyncShell.resize)
    read = blocking(AsyncShell.read)
    expect = blocking(AsyncShell.expect)
    screen = blocking(AsyncShell.screen)
    close = blocking(AsyncShell.close)
