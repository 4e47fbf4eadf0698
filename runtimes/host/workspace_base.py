"""The layers that an overlay workspace starts from."""

from fumehood.policies.disk import Volume
from fumehood.policies.spec import ContainerSpec
from fumehood.runtimes.layers.host_folders import host_folder_stack
from fumehood.runtimes.layers.owners import Owners
from fumehood.runtimes.layers.store import LayerStore, Lease


def workspace_volume(
    spec: ContainerSpec, store: LayerStore, lease: Lease, owners: Owners | None
) -> Volume:
    """The snapshot's workspace if the spec has one, and otherwise the host's folder as it is."""
    assert spec.workspace
    if spec.disk.workspace:
        return spec.disk.volumes[spec.disk.workspace]
    top = f"{spec.workspace.path}/"
    covered = (*spec.hidden, *spec.scratch, *(bind.target for bind in spec.binds))
    leave_out = sorted({path.removeprefix(top) for path in covered if path.startswith(top)})
    return Volume(host_folder_stack(store, lease, spec.workspace.path, leave_out, owners))
