"""The blocking form of a session's admin."""

from fumehood.agents.sessions.session import AsyncSessionProcessAdmin, MayCancel
from fumehood.api.arguments import Environment
from fumehood.api.blocking import Blocking, blocking
from fumehood.api.context import AsyncSandboxContext
from fumehood.api.registry import ProcessRegistry
from fumehood.api.sync_context import SandboxContext


class SessionProcessAdmin(Blocking[AsyncSessionProcessAdmin]):
    """Starts and manages the background work of one frame of a session.

    Handles are rows of the process registry. Another program that gives the same registry, session
    and frame finds them again. Threads may share one. `AsyncSessionProcessAdmin` is the async form.

    Args:
        source: The sandbox to run work in. With only a registry, the admin cannot start commands or
            tool calls.
        session: The session's name.
        frame: The name of a part of the session that holds handles of its own.
        env: The variables that all it starts gets.
        may_cancel: Asked before each cancel. True allows it, and a string is the reason for
            refusing.

    Raises:
        UsageError: An argument has the wrong type, or a name is empty, too long or not printable.
    """

    def __init__(
        self,
        source: SandboxContext | AsyncSandboxContext | ProcessRegistry,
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
