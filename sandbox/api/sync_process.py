"""The blocking form of a process."""

from fumehood.api.blocking import Blocking, blocking
from fumehood.api.process import AsyncProcess
from fumehood.base.results import ProcessInfo, Status


class Process(Blocking[AsyncProcess]):
    """A command that runs, or ran, in a sandbox: much as `subprocess.Popen`.

    Its output is stored as it comes, so it can be read at any time, also after the sandbox has
    closed. Get one from `SandboxContext.spawn` or `SandboxContext.process`.

    Attributes:
        pid: Its number in the registry. This is not its pid in the sandbox or on the host.
        process_id: The name that it was given, or `process-PID`.
    """

    def __init__(self, aio: AsyncProcess) -> None:
        super().__init__(aio)
        self.pid, self.process_id = aio.pid, aio.process_id

    @property
    def info(self) -> ProcessInfo:
        """Its record in the registry, as of now.

        Raises:
            UnknownProcessError: The record has been pruned.
        """
        return self.aio.info

    @property
    def status(self) -> Status:
        """`running`, `completed`, `failed`, `cancelled`, or `abandoned` if its holder died."""
        return self.aio.status

    wait = blocking(AsyncProcess.wait)
    read = blocking(AsyncProcess.read)
    wait_for_output = blocking(AsyncProcess.wait_for_output)
    write = blocking(AsyncProcess.write)
    close_stdin = blocking(AsyncProcess.close_stdin)
    resize = blocking(AsyncProcess.resize)
    kill = blocking(AsyncProcess.kill)
    stats = blocking(AsyncProcess.stats)
