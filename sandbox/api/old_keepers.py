"""Reviews a detached sandbox whose keeper was started by fumehood 0.1, which has no layers.

Such a keeper names the paths that may have changed. Here they are fetched and laid on the host's
folder, which gives the stacks that a review compares.
"""

from collections.abc import Awaitable, Callable
from typing import Any

from fumehood.base.hub.bridge import off_loop
from fumehood.base.rpc.operations import Holder
from fumehood.base.rpc.stub import unless_closed
from fumehood.capabilities.files.beneath import Beneath
from fumehood.capabilities.files.entries import Entry, host_name
from fumehood.capabilities.workspace.host_files.stamps import is_unchanged
from fumehood.capabilities.workspace.protection.roles import in_git_data
from fumehood.capabilities.workspace.review.comparing import Stacks
from fumehood.capabilities.workspace.review.fetching import fetch
from fumehood.capabilities.workspace.review.overlay import OverlayReview
from fumehood.capabilities.workspace.review.special_paths import SpecialPaths
from fumehood.capabilities.workspace.review.stored import add_layer
from fumehood.capabilities.workspace.review.versions import Version
from fumehood.policies.errors import UsageError
from fumehood.runtimes.layers.host_folders import host_folder_stack
from fumehood.runtimes.layers.store import Lease
from fumehood.state.folder import StateFolder


async def refuse_folders(holder: Holder) -> None:
    if holder.is_remote and "snapshot" not in await holder.settings():
        raise UsageError(
            "an older fumehood started this sandbox, and it knows neither since nor path; "
            "create the sandbox anew"
        )


async def review(
    state: StateFolder, lease: Lease, holder: Holder, found: dict[str, Any]
) -> tuple[OverlayReview, Callable[[str], Awaitable[None]] | None]:
    """The review, and for an overlay the function to call after an apply."""
    special, originals, layers = SpecialPaths(*found["places"]), found["originals"], state.layers
    suspects = {
        host_name(name): (Entry.parse(inside), Entry.parse(agreed))
        for name, inside, agreed in found["suspects"]
        if not (originals and in_git_data(name))
    }
    present = [name for name, (inside, _) in suspects.items() if inside]
    fetched = await fetch(holder, special.root, present, state.path)

    def original(entry: Entry | None) -> Version | None:
        if not entry:
            return None
        return Version(entry, lambda: open(f"{originals}/{entry.inode}-{entry.changed_ns}", "rb"))

    def on_host(names: list[str]) -> dict[str, Entry | None]:
        with Beneath(special.root) as tree:
            return {name: tree.entry(name) for name in names}

    def compare() -> OverlayReview:
        host = host_folder_stack(layers, lease, special.root, special.hidden, None)
        before = host
        if originals:
            olds = {name: original(old) for name, (_, old) in suspects.items()}
            before = add_layer(layers, lease, olds, host)
        after = add_layer(layers, lease, {name: fetched.get(name) for name in suspects}, host)
        now = on_host(list(suspects))
        stale = [name for name, (_, old) in suspects.items() if not is_unchanged(now[name], old)]
        return OverlayReview(state, lease, special, Stacks(before, before, after), stale)

    made = await off_loop(compare)

    async def settle(layer: str) -> None:
        now = await off_loop(lambda: on_host([name for name in made.landed if name in suspects]))
        old_operation: Any = holder.changes_settle
        paths = [(name, suspects[name][0], entry) for name, entry in now.items()]
        await unless_closed(old_operation(paths=paths))

    return made, None if originals else settle
