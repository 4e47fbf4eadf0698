"""Operations that record what commands miss."""

import os
from typing import TYPE_CHECKING

from fumehood.base.hub.loop import in_worker
from fumehood.base.rpc.local import LocalStub, handlers_in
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
        self._recording = self._recording or await in_worker(self._make_recording)
        self._sandbox.launcher.next_tracer = self._recording.next_tracer

    def _make_recording(self) -> "Recording":
        # Imported late, because only `policy learn` records.
        from fumehood.capabilities.refusals.layout import Layout  # noqa: PLC0415
        from fumehood.capabilities.refusals.recording import Recording  # noqa: PLC0415

        sandbox = self._sandbox
        state_dir = os.path.realpath(sandbox.started.site.state_dir)
        layout = Layout(sandbox.started.spec, sandbox.policy.filesystem.hide, state_dir)
        return Recording(layout, LocalStub(sandbox.id, handlers_in(sandbox.file_jobs)).holder)

    async def recorded_misses(self) -> MissesData:
        if not self._recording:
            raise UsageError("this sandbox records nothing; call start_recording first")
        return await self._recording.read()
