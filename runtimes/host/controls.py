"""What a sandbox enforces for the host's files, given how they are shown. Alike on all runtimes."""

from collections.abc import Iterator

from fumehood.policies.report import Control
from fumehood.policies.spec import ContainerSpec
from fumehood.runtimes.adapter import WorkspaceAccess

SYNC_SECONDS = 1  # the least time between two exchanges while a command runs

_ACCESS = {
    "bind": "a bind mount",
    "overlayfs": "overlayfs",
    "copy": "a copy in scratch",
    "disk copy": "a copy on disk",
}
_AT_ONCE = "a broker makes the writes, and edits cross at once"
_IN_TURNS = (
    f"edits cross before and after each command, and every {SYNC_SECONDS} s while one runs "
    "(less often in a large folder)"
)


def file_controls(
    spec: ContainerSpec, access: WorkspaceAccess, is_brokered: bool
) -> Iterator[Control]:
    crossing = _AT_ONCE if is_brokered else _IN_TURNS
    if workspace := spec.workspace:
        detail = f"{workspace.mode}, by {_ACCESS[access]}"
        detail += f": {crossing}" * (workspace.mode == "read-write")
        yield Control("filesystem.workspace", True, detail)
    if spec.writable:
        detail = "a command's version is held until it is applied"
        if not workspace or workspace.mode != "read-write":
            detail += f"; in filesystem.write, {crossing}"
        yield Control("filesystem.protected", True, detail)
    elif workspace and workspace.mode == "overlay":
        yield Control("filesystem.protected", True, "writes stay inside, and apply() refuses them")
    if spec.hidden:
        detail = f"the paths that exist at the start ({len(spec.hidden)}) are covered by mounts"
        detail += ", or left out of a copy" * ("copy" in access)
        yield Control("filesystem.hide", True, detail)
    detail = "no folder of the host is writable"
    if spec.writable:
        detail = "these bits are left off every file that reaches the host"
    yield Control("filesystem.setuid", True, detail)
