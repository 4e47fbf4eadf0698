"""A local sandbox's volumes: what is saved, what is not, and who owns it in the next sandbox."""

import contextlib
import os
import time
from dataclasses import replace

import pytest

from fumehood.policies.disk import ROOT_VOLUME
from fumehood.policies.spec import Workspace
from fumehood.runtimes import select
from fumehood.runtimes.layers.reader import StackReader
from fumehood.runtimes.layers.store import LayerStore
from fumehood.runtimes.linux import leftovers
from fumehood.runtimes.linux.disk import forget_rescue, rescue
from support import eventually
from support.containers import make_spec, new_site, running, traces

NATIVE = [name for name in select.LOCAL_RUNTIMES if name != "runsc"]


@pytest.fixture
def store(tmp_path):
    return LayerStore(tmp_path / "state")


@pytest.fixture
def lease(store):
    with store.lease() as lease:
        yield lease


@pytest.fixture
def start(tmp_path):
    with contextlib.ExitStack() as stack:
        yield lambda spec, runtime="builtin": stack.enter_context(
            running(runtime, spec, new_site(tmp_path / "state"))
        )


def saved(box, lease):
    disk = box.container.disk
    with disk.frozen():
        return disk.start_state._replace(volumes=disk.save(lease))


def with_overlay(policy, folder):
    return replace(make_spec(policy, folder), workspace=Workspace(str(folder), "overlay"))


@pytest.mark.parametrize("policy", ["baseline", "restricted"])
def test_a_layer_has_what_commands_wrote_and_nothing_generated(start, store, lease, policy):
    box = start(make_spec(policy))
    assert box.container.disk.is_in_memory == (policy == "restricted")
    box.sh("echo a > /tmp/a; echo b > /dev/shm/b")
    files = StackReader(store, saved(box, lease).volumes[ROOT_VOLUME].stack)
    assert [entry.path for entry in files.walk() if entry.path] == ["tmp", "tmp/a"]


@pytest.mark.parametrize("runtime", select.LOCAL_RUNTIMES)
def test_what_root_prepared_in_a_workspace_is_the_next_users(start, lease, tmp_path, runtime):
    (work := tmp_path / "work").mkdir()
    (work / "old").write_text("old\n")
    box = start(with_overlay("privileged", work), runtime)
    box.sh("umask 077; echo new > new; echo tool > /usr/local/tool")
    fork = start(replace(with_overlay("baseline", work), disk=saved(box, lease)), runtime)
    assert fork.sh("echo more >> new; echo more >> old; cat old new").split() == [
        *("old", "more", "new", "more")
    ]
    assert fork.sh("cat /usr/local/tool") == "tool"
    assert "Read-only" in fork.sh("touch /usr/local/other")
    assert os.listdir(work) == ["old"]


def test_a_snapshots_edits_to_generated_files_are_kept(start, lease):
    box = start(make_spec("privileged"))
    box.sh("echo 10.9.8.7 db >> /etc/hosts; echo app:x:123:123::/:/bin/sh >> /etc/passwd")
    fork = start(replace(make_spec(), disk=saved(box, lease)))
    assert fork.sh("tail -1 /etc/hosts; id -u app; id -un").split() == [
        *("10.9.8.7", "db", "123", "sandbox")
    ]


def test_a_link_in_a_snapshot_leads_no_mount_astray(start, lease):
    box = start(make_spec("privileged"))
    assert box.sh("rm -r /var && ln -s /usr /var && echo linked") == "linked"
    fork = start(replace(make_spec(), disk=saved(box, lease)))
    assert fork.sh("touch /var/tmp/f; ls /var; ls /usr | grep -c tmp").split() == ["tmp", "0"]


@pytest.mark.parametrize("runtime", NATIVE)
def test_frozen_processes_stand_still_and_their_parents_do_not_notice(start, runtime):
    box = start(make_spec(), runtime)
    writer = "while :; do echo x >> /tmp/count; done"
    box.sh(f"bash -mc '({writer}) & wait $!; echo $? > /tmp/noticed' >/dev/null 2>&1 &")
    folder = f"{box.container.disk.folder}/upper-0/tmp"
    assert eventually(lambda: os.path.exists(f"{folder}/count"))
    with box.container.disk.frozen():
        size = os.path.getsize(f"{folder}/count")
        time.sleep(0.2)
        assert os.path.getsize(f"{folder}/count") == size
    assert eventually(lambda: os.path.getsize(f"{folder}/count") > size)
    assert os.listdir(folder) == ["count"]


def test_a_dead_holders_files_are_rescued(store, lease, tmp_path):
    site = new_site(tmp_path / "state")
    with running("builtin", make_spec(), site) as box:
        assert rescue(site, store, lease) is None
        box.container.disk.keep_for_rescue(box.container.disk.start_state)
        box.sh("echo work > ~/f; chmod 0 ~/f ~")
        state, is_whole = rescue(site, store, lease)
        leftovers.remove(site, search=True)
    forget_rescue(site, store)
    with StackReader(store, state.volumes[ROOT_VOLUME].stack).open("home/sandbox/f") as file:
        assert (file.read(), is_whole) == (b"work\n", True)
    assert (traces(site), store.refs()) == ([], [])


@pytest.mark.skipif(os.geteuid() != 0, reason="needs a memory cgroup")
def test_files_on_disk_are_not_the_sandboxs_memory(start):
    box = start(make_spec(memory=64 << 20))
    assert box.sh("head -c 128M /dev/zero > ~/big; wc -c < ~/big") == str(128 << 20)
    assert box.container.measure().memory_bytes < 16 << 20
