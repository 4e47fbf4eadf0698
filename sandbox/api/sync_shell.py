"""The blocking face of a shell."""

from typing import Self

from fumehood.api.blocking import Blocking, blocking
from fumehood.api.shell import AsyncShell
from fumehood.base.results import ShellState


class Shell(Blocking[AsyncShell]):
    """Get one from `open_shell`. Its directory, variables and functions last until it ends."""

    def __init__(self, inner: AsyncShell) -> None:
        super().__init__(inner)
        self.pid, self.process_id = inner.pid, inner.process_id

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    @property
    def state(self) -> ShellState:
        """`idle`, `running`, `waiting_for_input` or `exited`."""
        return self._inner.state

    @property
    def cwd(self) -> str:
        """Its directory, as of the end of the last `run`."""
        return self._inner.cwd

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
