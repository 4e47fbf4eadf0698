"""Operations that record what commands miss."""

from typing import TYPE_CHECKING

from fumehood.base.rpc.operations import MissesData, RecordingOperations
from fumehood.holder.sandbox import RunningSandbox
from fumehood.policies.errors import UsageError

if TYPE_CHECKING:
    from fumehood.capabilities.refusals.recording import Recording


class RecordingHandler(RecordingOperations):
    def __init__(self, sandbox: RunningSandbox) -> None:
        self._sandbox = sandbox
        self._recording: Recording | None = None

    async def start_recording(self) -> None:
        self._recording = self._recording or await self._sandbox.refusals.new_recording()
        self._sandbox.launcher.next_tracer = self._recording.next_tracer

    async def recorded_misses(self) -> MissesData:
        if not self._recording:
            raise UsageError("this sandbox records nothing; call start_recording first")
        return await self._recording.read()
