"""The blocking face of a session's admin."""

from fumehood.agents.sessions.session import AsyncSessionProcessAdmin, MayCancel, Source
from fumehood.api.arguments import Environment
from fumehood.api.blocking import Blocking, blocking


class SessionProcessAdmin(Blocking[AsyncSessionProcessAdmin]):
    """Starts and manages the processes of one frame of a session. Safe to share between threads.

    `env` is the default environment of what it starts. `may_cancel` is asked before each cancel,
    and allows it by returning True; a string is its reason for refusing.
    """

    def __init__(
        self,
        source: Source,
        session: str,
        *,
        frame: str | None = None,
        env: Environment = None,
        may_cancel: MayCancel | None = None,
    ) -> None:
        self.aio = AsyncSessionProcessAdmin(
            source, session, frame=frame, env=env, may_cancel=may_cancel
        )

    start = blocking(AsyncSessionProcessAdmin.start)
    complete_external = blocking(AsyncSessionProcessAdmin.complete_external)
    await_process = blocking(AsyncSessionProcessAdmin.await_process)
    take_wakes = blocking(AsyncSessionProcessAdmin.take_wakes)
    list_handles = blocking(AsyncSessionProcessAdmin.list_handles)
    list_all_handles = blocking(AsyncSessionProcessAdmin.list_all_handles)
    list_handles_filtered = blocking(AsyncSessionProcessAdmin.list_handles_filtered)
    validate_handles = blocking(AsyncSessionProcessAdmin.validate_handles)
    signal = blocking(AsyncSessionProcessAdmin.signal)
    events = blocking(AsyncSessionProcessAdmin.events)
    cancel = blocking(AsyncSessionProcessAdmin.cancel)
    cancel_all = blocking(AsyncSessionProcessAdmin.cancel_all)
    transfer_handles = blocking(AsyncSessionProcessAdmin.transfer_handles)
    transfer_handles_to_frame = blocking(AsyncSessionProcessAdmin.transfer_handles_to_frame)
    cancel_unreferenced_handles = blocking(AsyncSessionProcessAdmin.cancel_unreferenced_handles)
