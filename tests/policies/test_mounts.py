"""The mount plan, and the OCI config that is rendered from it."""

import json
from dataclasses import replace

from fumehood.policies.mounts import (
    DiskCopy,
    HostBind,
    IdMaps,
    IdRange,
    KernelMount,
    Overlay,
    Placement,
    Scratch,
    plan_mounts,
)
from fumehood.policies.oci import FirstProcess, to_config
from fumehood.policies.spec import Bind, Workspace
from support.containers import make_spec

IDS = IdMaps((IdRange(1000, 7),), (IdRange(1000, 8),))


def planned(placement=None, **changes):
    return plan_mounts(replace(make_spec(), **changes), Placement(**(placement or {})))


def config_of(**changes):
    spec = replace(make_spec(), **changes)
    plan = plan_mounts(spec, Placement(system_mounts=(KernelMount("/sys", "sysfs"),)))
    return to_config(spec, plan, FirstProcess(("/guest",), 1, 1, (), IDS, spec.seccomp), "root")


def test_a_parent_is_mounted_before_what_lies_in_it():
    plan = planned(workspace=Workspace("/tmp/w", "read-write"), binds=(Bind("/x", "/tmp/w/a/x"),))
    targets = [mount.target for mount in plan.mounts if mount.target.startswith("/tmp")]
    assert targets == ["/tmp", "/tmp/w", "/tmp/w/a/x"]
    assert [plan.mount_at(path).target for path in ("/tmp/w/a", "/tmp/w/a/x/y")] == targets[1:]
    assert plan.mount_at("/tmpfile") is None


def test_of_two_mounts_at_one_path_only_the_later_is_made():
    mounts = planned(binds=(Bind("/x", "/tmp"),)).mounts
    assert [mount for mount in mounts if mount.target == "/tmp"] == [HostBind("/tmp", "/x")]


def test_no_folder_of_the_host_is_mounted_writable():
    shown = {"workspace": Workspace("/w", "read-write"), "binds": (Bind("/x", "/x", True),)}
    plan = planned(**shown)
    assert {HostBind("/w", "/w"), HostBind("/x", "/x")} <= set(plan.mounts)
    assert plan.workspace_access == "bind"
    plan = planned({"copies": {"/w": "/state/copy", "/x": None}}, **shown)
    assert {DiskCopy("/w", "/state/copy"), Scratch("/x", "copy-1", True)} <= set(plan.mounts)
    assert plan.workspace_access == "disk copy"


def test_an_overlay_workspace_is_never_bound():
    workspace = Workspace("/w", "overlay")
    plan = planned(workspace=workspace)
    assert plan.mount_at("/w") == Overlay("/w")
    assert plan.workspace_access == "overlayfs"
    assert planned({"copies": {"/w": None}}, workspace=workspace).workspace_access == "copy"


def test_id_maps_can_be_chained_and_reversed():
    first = IdMaps((IdRange(0, 100, 10), IdRange(10, 0, 1)), (IdRange(0, 5, 3),))
    second = IdMaps((IdRange(105, 1000, 50),), (IdRange(0, 70, 7),))
    both = first.then(second)
    assert both == IdMaps((IdRange(5, 1000, 5),), (IdRange(0, 75, 2),))
    assert [both.outside(9, 1), both.outside(10, 2)] == [(1004, 76), (None, None)]
    assert both.reversed().outside(1004, 76) == (9, 1)


def test_a_config_has_the_kernels_mounts_and_no_variables():
    config = config_of(env={"TOKEN": "s3cret"})
    assert [(m["type"], m["options"][-1]) for m in config["mounts"]] == [("sysfs", "ro")]
    assert config["linux"]["gidMappings"] == [{"containerID": 1000, "hostID": 8, "size": 1}]
    assert "s3cret" not in json.dumps(config, default=dict)


def test_only_an_open_network_is_shared():
    for network, is_own in (("none", True), ("open", False)):
        namespaces = config_of(network=network)["linux"]["namespaces"]
        assert ({"type": "network"} in namespaces) == is_own
