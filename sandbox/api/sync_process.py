"""The blocking face of a process."""

from fumehood.api.blocking import Blocking, blocking
from fumehood.api.process import AsyncProcess
from fumehood.base.results import ProcessInfo, Status


class Process(Blocking[AsyncProcess]):
    """Get one from `spawn`, or from `process` by its pid or process_id."""

    def __init__(self, inner: AsyncProcess) -> None:
        super().__init__(inner)
        self.pid, self.process_id = inner.pid, inner.process_id

    @property
    def info(self) -> ProcessInfo:
        return self._inner.info

    @property
    def status(self) -> Status:
        return self._inner.status

    wait = blocking(AsyncProcess.wait)
    read = blocking(AsyncProcess.read)
    wait_for_output = blocking(AsyncProcess.wait_for_output)
    write = blocking(AsyncProcess.write)
    close_stdin = blocking(AsyncProcess.close_stdin)
    resize = blocking(AsyncProcess.resize)
    kill = blocking(AsyncProcess.kill)
    stats = blocking(AsyncProcess.stats)
