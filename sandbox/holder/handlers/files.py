"""A client's file operations: each is audited, and its writes reach the host as a command's do."""

from fumehood.base.rpc.operations import FileOperations, FileStep
from fumehood.capabilities.commands.users import on_record
from fumehood.holder.sandbox import RunningSandbox

_WRITING = ("write", "unpack", "mkdir", "remove")


class FileHandler(FileOperations):
    def __init__(self, sandbox: RunningSandbox) -> None:
        self._sandbox, self._jobs = sandbox, sandbox.file_jobs

    async def file_start(
        self,
        *,
        verb: str,
        path: str,
        numbers: list[int],
        data: bytes,
        more: bool,
        user: str | None = None,
    ) -> FileStep:
        sandbox = self._sandbox
        sandbox.check_open()
        account = await sandbox.users.find(user)
        sandbox.audit("file", call=verb, path=path, **on_record(account))
        await sandbox.recorder.written()
        await sandbox.workspace.before_command()
        needs_sync = verb in _WRITING or sandbox.container.broker is not None
        on_end = sandbox.workspace.after_command if needs_sync else None
        return await self._jobs.start_for_client((verb, path, numbers), data, more, account, on_end)

    async def file_step(
        self, *, job: int, data: bytes | None = None, more: bool = False
    ) -> FileStep:
        return await self._jobs.file_step(job=job, data=data, more=more)

    async def file_cancel(self, *, job: int) -> None:
        await self._jobs.file_cancel(job=job)
