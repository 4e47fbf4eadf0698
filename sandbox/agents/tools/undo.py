"""The tools that save a sandbox's files, and go back to them."""

from pydantic import Field

from fumehood.agents.tools.context import ToolContext
from fumehood.agents.tools.definition import Arguments, Reply, tool
from fumehood.policies.errors import UsageError
from fumehood.policies.escaping import short_list

MAX_SNAPSHOTS = 100
_LONGEST_NAME = 100


class TakeSnapshot(Arguments):
    name: str = Field(default="latest", min_length=1, max_length=_LONGEST_NAME)


class Restore(Arguments):
    name: str | None = Field(default=None, description="By default, the newest snapshot.")


class SnapshotReply(Reply):
    name: str
    id: str = Field(description="As `fumehood snapshot ls` shows it to the user.")
    hint: str

    def as_text(self) -> str:
        return self.hint


@tool("Save all the sandbox's files under a name, before a change that you may want to undo.")
async def snapshot(context: ToolContext, arguments: TakeSnapshot) -> SnapshotReply:
    saved, name = context.memory.snapshots, arguments.name
    async with context.memory.writing.held():
        if name not in saved and len(saved) >= MAX_SNAPSHOTS:
            raise UsageError(f"there are {MAX_SNAPSHOTS} snapshots; use one of their names again")
        taken = await context.box.snapshot()
        earlier = saved.pop(name, None)
        saved[name] = taken
        if earlier:
            await earlier.remove()
    instead = ", in place of the earlier one" if earlier else ""
    hint = f"saved the files as {name!r}{instead}. Go back to them with restore(name={name!r})."
    return SnapshotReply(name=name, id=taken.id, hint=hint)


@tool(
    "Undo: put a snapshot's files back. Later changes are lost, and all processes and shells end.",
    destructive=True,
)
async def restore(context: ToolContext, arguments: Restore) -> SnapshotReply:
    saved = context.memory.snapshots
    async with context.memory.writing.held():
        if not saved:
            raise UsageError("there is no snapshot to go back to; call snapshot before a change")
        name = arguments.name or list(saved)[-1]
        if name not in saved:
            known = short_list(list(saved), MAX_SNAPSHOTS)
            raise UsageError(f"there is no snapshot {name!r:.100}; choose from {known}")
        shell = context.memory.default_shell
        running = [
            "the shell" if shell and info.pid == shell.pid else ascii(info.process_id)
            for info in await context.box.processes()
        ]
        await context.box.restore(saved[name])
    names = short_list(running, quoted=False)
    ended = f" This ended {names}; start again what you need." if running else ""
    hint = f"the files are back as they were at {name!r}.{ended}"
    return SnapshotReply(name=name, id=saved[name].id, hint=hint)


TOOLS = (snapshot, restore)
