"""Start, destroy and clear, on every local runtime."""

import os
import pickle
import signal
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import psutil
import pytest

from fumehood.policies.errors import EnforcementError, StartError, UsageError
from fumehood.policies.model import Policy
from fumehood.policies.spec import Bind
from fumehood.runtimes import select
from fumehood.runtimes.linux import leftovers
from support.containers import CGROUP_LIMITS, children, make_spec, new_site, running, traces

every_runtime = pytest.mark.parametrize("runtime", select.LOCAL_RUNTIMES)


@pytest.fixture
def site(tmp_path):
    """Fails the test that leaves anything behind."""
    site = new_site(tmp_path / "state")
    before = children(), set(os.listdir("/proc/self/fd"))
    yield site
    assert traces(site) == []
    assert children() <= before[0]
    assert set(os.listdir("/proc/self/fd")) <= before[1]


@every_runtime
def test_only_the_container_stays_running_and_destroy_ends_it(runtime, site):
    before = children()
    with running(runtime, make_spec(), site) as box:
        started = [psutil.Process(pid) for pid in children() - before]
        if runtime != "runsc":
            assert [process.name() for process in started] == ["guest"]
        assert box.container.report.runtime == runtime
        assert site.folder in traces(site)
        assert site.sandbox_id not in Path("/proc/self/mountinfo").read_text()
        assert box.sh("setsid sleep 60 & echo up") == "up"
    assert started
    assert not any(process.is_running() for process in started)
    box.container.destroy()


@every_runtime
def test_signals_from_inside_do_not_stop_the_guest(runtime, site):
    with running(runtime, make_spec(), site) as box:
        box.container.stream.settimeout(20)
        assert box.sh("exec 2>&-; kill -STOP 1; kill -KILL 1; sleep .1; echo on") == "on"


@every_runtime
def test_a_start_that_fails_halfway_leaves_nothing(runtime, site, tmp_path):
    workspace = tmp_path / "work"
    workspace.mkdir()
    spec = make_spec(Policy(filesystem={"workspace": "read-only"}), workspace)
    spec = replace(spec, binds=(Bind("/usr", f"{workspace}/absent"),))
    with pytest.raises(StartError, match=r"does not exist.*absent.*Fix: "):
        select.start(runtime, spec, site)
    assert os.listdir(workspace) == []


@pytest.mark.parametrize(
    ("script", "said"),
    [("echo cannot run >&2; exit 1", "cannot run"), ("exit 0", "killed, or hung")],
)
def test_a_broken_runtime_is_quoted_and_never_replaced(site, tmp_path, monkeypatch, script, said):
    spec = make_spec()
    (tmp_path / "crun").write_text(f"#!/bin/sh\n{script}\n")
    (tmp_path / "crun").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    with pytest.raises(StartError, match=f"crun cannot start: .*{said}"):
        select.start("crun", spec, site)


def test_auto_passes_over_a_broken_runtime_once(site, tmp_path, monkeypatch):
    spec = make_spec()
    (tmp_path / "crun").write_text(f"#!/bin/sh\necho try >> {tmp_path}/tries; exit 1\n")
    (tmp_path / "crun").chmod(0o755)
    monkeypatch.setattr(select, "_passed_over", set())
    with running("auto", spec, site) as box:
        assert box.container.report.runtime == "builtin"
    monkeypatch.setattr(select, "AUTO_ORDER", select.AUTO_ORDER[1:])
    with running("auto", spec, site) as box:
        assert box.container.report.runtime == "crun"
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    for _ in range(2):
        with running("auto", spec, site) as box:
            assert box.container.report.runtime == "runc"
    assert (tmp_path / "tries").read_text() == "try\n"


def test_a_required_control_is_refused_by_name_and_an_optional_one_reported(site, tmp_path):
    (tmp_path / "work").mkdir()
    lax = {"defaultAction": "SCMP_ACT_ALLOW"}
    spec = replace(make_spec(workspace=tmp_path / "work"), seccomp=lax, optional=CGROUP_LIMITS)
    with pytest.raises(EnforcementError, match="seccomp: "):
        select.start("builtin", spec, site)
    spec = replace(spec, optional=spec.optional | {"seccomp"})
    with running("builtin", spec, site) as box:
        assert not box.container.report["seccomp"].enforced
        assert box.container.report["filesystem.setuid"].enforced


def test_an_unknown_name_is_refused(site):
    with pytest.raises(UsageError, match="no runtime named 'lxc'"):
        select.start("lxc", make_spec(), site)


HOLDER = """
import pickle, sys, time
from fumehood.runtimes import select
runtime, spec, site = pickle.load(sys.stdin.buffer)
select.named(runtime)
print("starting", flush=True)
container = select.start(runtime, spec, site)
print("started", flush=True)
time.sleep(60)
"""


def hold(runtime, site):
    holder = subprocess.Popen(
        [sys.executable, "-c", HOLDER], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    )
    holder.stdin.write(pickle.dumps((runtime, make_spec(), site)))
    holder.stdin.flush()
    assert holder.stdout.readline() == b"starting\n"
    return holder


def is_alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@every_runtime
def test_clear_ends_even_a_stopped_container_of_a_dead_holder(runtime, site):
    with hold(runtime, site) as holder:
        assert holder.stdout.readline() == b"started\n"
        inside = psutil.Process(holder.pid).children(recursive=True)
        for process in inside:
            process.send_signal(signal.SIGSTOP)
        holder.kill()
    assert inside
    assert all(map(is_alive, inside))
    select.clear(site)
    assert not any(map(is_alive, inside))


@every_runtime
def test_clear_copes_with_a_holder_killed_during_the_start(runtime, site):
    for delay in (0, 0.004, 0.015):
        with hold(runtime, site) as holder:
            while not (site.folder / leftovers.MARKS).exists():
                assert holder.poll() is None
                time.sleep(0.0005)
            time.sleep(delay)
            seen = psutil.Process(holder.pid).children(recursive=True)
            holder.kill()
        assert traces(site)
        select.clear(site)
        assert traces(site) == []
        assert not any(map(is_alive, seen))


def test_clear_spares_a_process_that_got_a_recorded_id(site):
    with subprocess.Popen(["sleep", "60"]) as bystander:
        leftovers.prepare_folder(site, [])
        leftovers.adopt(site, bystander.pid)
        marks = site.folder / leftovers.MARKS
        right = marks.read_text()
        started = leftovers.marked(site)[0].started
        marks.write_text(right.replace(f" {started} ", f" {started - 1} "))
        leftovers.end(site, search=True)
        assert bystander.poll() is None
        marks.write_text(right)
        select.clear(site)
        assert not psutil.pid_exists(bystander.pid)


@pytest.mark.parametrize("record", [None, "", '{"version": 1, "bo'])
def test_clear_copes_with_a_record_cut_short(site, record):
    select.clear(site)
    site.folder.mkdir(parents=True)
    if record is not None:
        (site.folder / leftovers.RECORD).write_text(record)
    select.clear(site)
    assert not site.folder.exists()
