import json
from dataclasses import replace

from fumehood.policies.oci import IdMaps, IdRange, Layout, to_config
from fumehood.policies.spec import Bind, Limits, Workspace
from support.containers import make_spec

IDS = IdMaps((IdRange(1000, 7),), (IdRange(1000, 8),))


def translate(layout=None, **changes):
    spec = replace(make_spec(), **changes)
    config = to_config(spec, spec.root, Layout("/guest", IDS, **(layout or {})))
    return config, {mount["destination"]: mount for mount in config["mounts"]}


def test_a_parent_is_mounted_before_what_lies_in_it():
    workspace = Workspace("/tmp/w", "read-write")
    mounts = translate(workspace=workspace, binds=(Bind("/x", "/tmp/w/a/x"),))[1]
    assert [path for path in mounts if path.startswith("/tmp")] == ["/tmp", "/tmp/w", "/tmp/w/a/x"]


def test_no_folder_of_the_host_is_mounted_writable():
    shown = {"workspace": Workspace("/w", "read-write"), "binds": (Bind("/x", "/x", True),)}
    mounts = translate(**shown)[1]
    for path in ("/w", "/x"):
        assert mounts[path]["source"] == path
        assert mounts[path]["options"] == ["rbind", "nosuid", "nodev", "ro"]
    mounts = translate({"copies": {"/w": "/state/copy", "/x": None}}, **shown)[1]
    assert (mounts["/w"]["source"], mounts["/x"]["source"]) == ("/state/copy", "scratch/copy-1")
    assert mounts["/w"]["options"] == ["rbind", "nosuid", "nodev", "rw"]


def test_an_overlay_workspace_is_never_bound():
    workspace = Workspace("/w", "overlay")
    mount = translate({"id_mapped": {"/w": IDS}}, workspace=workspace)[1]["/w"]
    assert mount["type"] == "overlay"
    assert mount["gidMappings"] == [{"containerID": 1000, "hostID": 8, "size": 1}]
    copied = translate({"copies": {"/w": None}}, workspace=workspace)[1]["/w"]
    assert copied["source"] == "scratch/copy-0"


def test_limits_include_swap_and_variables_stay_out():
    config, _ = translate(limits=Limits(4096, 0.5, 9, None), env={"TOKEN": "s3cret"})
    assert config["linux"]["resources"] == {
        "memory": {"limit": 4096, "swap": 4096},
        "cpu": {"quota": 50000, "period": 100000},
        "pids": {"limit": 9},
    }
    assert "s3cret" not in json.dumps(config)


def test_only_an_open_network_is_shared():
    for network, is_own in (("none", True), ("open", False)):
        namespaces = translate(network=network)[0]["linux"]["namespaces"]
        assert ({"type": "network"} in namespaces) == is_own
