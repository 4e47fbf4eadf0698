"""Service for code that is on the hub already, in the sandbox's own holder."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from fumehood.holder.sandbox import HeldSandbox


class OwnService:
    is_remote = False

    def __init__(self, sandbox: "HeldSandbox") -> None:
        self._sandbox, self.sandbox_id = sandbox, sandbox.id

    async def call(self, operation: str, /, **arguments: Any) -> Any:
        from fumehood.capabilities.files.operations import start_job  # these import the holder
        from fumehood.holder.catalogue import find_operation

        perform = start_job if operation == "file_start" else find_operation(operation)
        return await perform(self._sandbox, **arguments)

    finish = call
