import os
import signal
from pathlib import Path

import pytest

from fumehood.policies.spec import Limits
from fumehood.runtimes import select
from fumehood.runtimes.adapter import Cause
from fumehood.runtimes.controls import Reading
from fumehood.runtimes.linux import cgroup_parents, cgroups, leftovers
from fumehood.runtimes.linux.cgroup_parents import Place, parse_hierarchies, places_of
from support.containers import make_spec, new_site, running

as_root = pytest.mark.skipif(os.geteuid() != 0, reason="needs root")
HYBRID = """\
1 0 0:1 / /cg/cpu,cpuacct rw - cgroup cgroup rw,cpu,cpuacct
2 0 0:2 /outer /cg/my\\040memory rw shared:1 - cgroup cgroup rw,memory
3 0 0:3 / /cg/unified rw - cgroup2 cgroup2 rw
4 0 0:4 / /tmp rw - tmpfs cgroup rw
"""


def test_each_controller_is_found_in_its_own_hierarchy():
    membership = "2:memory:/outer/a:b\n1:cpu,cpuacct:/\n3:name=systemd:/x\n0::/u\n"
    assert places_of(membership, tuple(parse_hierarchies(HYBRID))) == {
        "memory": Place(Path("/cg/my memory/a:b"), 1),
        "cpu": Place(Path("/cg/cpu,cpuacct"), 1),
        "cpuacct": Place(Path("/cg/cpu,cpuacct"), 1),
        "pids": Place(Path("/cg/unified/u"), 2),
    }


def test_a_cgroup_outside_what_is_mounted_is_not_used():
    assert places_of("2:memory:/other\n0::/../u\n", tuple(parse_hierarchies(HYBRID))) == {}


def v2_folder(path, processes="", enabled="", kind="domain"):
    path.mkdir()
    files = {"controllers": "cpu io memory pids", "subtree_control": enabled, "procs": processes}
    for name, text in (files | ({"type": kind} if kind else {})).items():
        (path / f"cgroup.{name}").write_text(text)
    return path


def test_v2_parent_obeys_the_rule_against_internal_processes(tmp_path):
    root = v2_folder(tmp_path / "root", "1 2", kind=None)
    assert cgroup_parents._v2_parent(root) == root
    assert (root / "cgroup.subtree_control").read_text() == "+cpu +memory +pids"
    shared = v2_folder(root / "shared", f"7 {os.getpid()}")
    assert cgroup_parents._v2_parent(shared) == root
    assert (shared / "cgroup.subtree_control").read_text() == ""
    assert cgroup_parents._v2_parent(v2_folder(tmp_path / "undelegated", "7 8")) is None
    alone = v2_folder(tmp_path / "alone", str(os.getpid()))
    cgroup_parents._v2_parent(alone)
    assert (alone / "fumehood-holder/cgroup.procs").read_text() == "0"
    (alone / "cgroup.procs").write_text("")  # as the kernel would
    assert cgroup_parents._v2_parent(alone / "fumehood-holder") == alone


def test_v2_limits_are_written_and_read_back(tmp_path, monkeypatch):
    places = dict.fromkeys(("memory", "cpu", "pids"), Place(tmp_path, 2))
    monkeypatch.setattr(cgroups, "places_of_process", lambda pid: places)
    for name in ("memory.max", "memory.swap.max", "cpu.max"):
        (tmp_path / name).touch()
    (tmp_path / "pids.max").symlink_to("/dev/null")
    (tmp_path / "memory.events").write_text("oom 9\noom_kill 2\noom_group_kill 0\n")
    (tmp_path / "cpu.stat").write_text("usage_usec 1500000\nuser_usec 1\n")
    group = cgroups.Cgroups(places)
    found = group.enforce(Limits((64 << 20) + 1, 0.5, 9, None), 0)
    assert [type(each) for each in found.values()] == [Reading, Reading, Cause]
    assert "pids.max = 9" in found["limits.processes"].detail
    written = [(tmp_path / n).read_text() for n in ("memory.max", "memory.swap.max", "cpu.max")]
    assert written == [str(64 << 20), "0", "50000 100000"]
    assert (group.oom_kills(), group.measure().cpu_seconds) == (2, 1.5)


@as_root
@pytest.mark.parametrize("runtime", ["builtin", "runc", "crun"])
def test_a_container_is_born_in_a_real_v2_cgroup(runtime, tmp_path, monkeypatch):
    line = Path("/proc/self/cgroup").read_text().splitlines()[-1]
    own = places_of(line, cgroup_parents.hierarchies()).get("pids")
    if own is None or own.version != 2:
        pytest.skip("no cgroup v2 hierarchy is mounted")
    monkeypatch.setattr(cgroups, "usable_parents", lambda _: {"memory": own})
    site = new_site(tmp_path)
    folder = own.folder / cgroups.cgroup_name(site.sandbox_id)
    with running(runtime, make_spec(memory=None), site) as box:
        assert (folder / "cgroup.procs").read_text() == f"{leftovers.marked(site)[-1].pid}\n"
        assert box.container.measure().cpu_seconds > 0
        (folder / "cgroup.max.depth").write_text("7")  # tells this cgroup from all others
        assert box.sh("cat /sys/fs/cgroup/cgroup.max.depth") == "7"
        assert "Read-only" in box.sh("mkdir /sys/fs/cgroup/child")
    assert not folder.exists()


@as_root
@pytest.mark.parametrize("runtime", select.LOCAL_RUNTIMES)
def test_a_memory_hog_is_killed_and_counted(runtime, tmp_path):
    with running(runtime, make_spec(memory=128 << 20), new_site(tmp_path)) as box:
        assert box.container.report["limits.memory"].enforced
        hog = "dd if=/dev/zero of=/dev/null count=1 status=none bs={} && echo alive"
        assert (box.sh(hog.format("16M")), box.container.oom_kills()) == ("alive", 0)
        assert "alive" not in box.sh(hog.format("256M"))
        for process in leftovers.marked(box.container._site):
            process.wait(10, signal.SIGKILL)
        assert box.container.oom_kills() >= 1
        assert "memory limit" in box.container.diagnose()


@pytest.mark.parametrize("runtime", select.LOCAL_RUNTIMES)
@pytest.mark.parametrize(("limit", "fits"), [(16, False), (64, True)])
def test_the_process_limit_holds(runtime, limit, fits, tmp_path):
    with running(runtime, make_spec(processes=limit), new_site(tmp_path)) as box:
        assert box.container.report["limits.processes"].enforced
        assert (box.sh("for n in $(seq 20); do sleep 60 & done; echo all") == "all") == fits


@pytest.mark.parametrize(("cpus", "has_scope"), [(2, True), (None, False)])
def test_a_users_session_is_asked_to_turn_the_cpu_controller_on(
    tmp_path, monkeypatch, cpus, has_scope
):
    own = dict.fromkeys(("memory", "cpu", "pids"), Place(tmp_path, 2))
    monkeypatch.setattr(cgroups, "places_of_process", lambda pid: own)
    monkeypatch.setattr(cgroups, "usable_parents", lambda _: {"memory": own["memory"]})
    monkeypatch.setattr(cgroups, "_scope_command", lambda: ("systemd-run", "--user"))
    monkeypatch.setattr(os, "geteuid", lambda: 1000)
    chosen = cgroups.Cgroups.choose("id", Limits(1 << 30, cpus, 9, None))
    assert ("--property=CPUQuota=200.0%" in chosen.prefix) == has_scope
