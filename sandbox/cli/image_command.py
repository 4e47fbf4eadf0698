"""What `run` starts when it is given no command: the image's own ENTRYPOINT and CMD."""

from fumehood.api.sync_context import SandboxContext
from fumehood.base.hub.blocking import run_blocking
from fumehood.compose import image_settings
from fumehood.policies.errors import UsageError


def image_command(box: SandboxContext) -> tuple[list[str], str]:
    """The command, and the folder in which the image expects it to start."""
    holder = run_blocking(box.aio.client.holder())
    settings = image_settings.checked(run_blocking(holder.image_settings()))
    if not (command := [*settings.get("Entrypoint", ()), *settings.get("Cmd", ())]):
        raise UsageError(
            "the image has no ENTRYPOINT or CMD that fumehood can read; give a command after --"
        )
    return command, settings.get("WorkingDir") or "/"
