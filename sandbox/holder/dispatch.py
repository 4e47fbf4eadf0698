"""Says which object carries out each group of operations for a sandbox."""

from fumehood.base.rpc.local import Handlers, handlers_in
from fumehood.holder.handlers.commands import CommandHandler
from fumehood.holder.handlers.files import FileHandler
from fumehood.holder.handlers.network import NetworkHandler
from fumehood.holder.handlers.recording import RecordingHandler
from fumehood.holder.handlers.sandbox import SandboxHandler
from fumehood.holder.handlers.shells import ShellHandler
from fumehood.holder.handlers.snapshots import SnapshotHandler
from fumehood.holder.sandbox import RunningSandbox


def handlers_of(sandbox: RunningSandbox) -> Handlers:
    return handlers_in(
        SandboxHandler(sandbox),
        CommandHandler(sandbox),
        ShellHandler(sandbox),
        FileHandler(sandbox),
        SnapshotHandler(sandbox),
        RecordingHandler(sandbox),
        NetworkHandler(sandbox),
        sandbox.change_tracker,
        sandbox.questions,
    )
