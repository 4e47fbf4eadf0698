"""Programs that size themselves by the machine find the sandbox's limits instead."""

import os
import subprocess
from dataclasses import replace

import pytest

from fumehood.policies.spec import Bind
from fumehood.runtimes import select
from support.containers import make_spec, new_site, running

MEMORY = 512 << 20

# Each keeps 64 MiB alive, and makes more garbage than the limit.
JAVA = """
public class Churn {
    public static void main(String[] arguments) {
        byte[][] live = new byte[1024][];
        for (int i = 0; i < 32768; i++) live[i % live.length] = new byte[65536];
        Runtime own = Runtime.getRuntime();
        System.out.println(own.maxMemory() + " " + own.availableProcessors());
    }
}
"""
NODE = """
const live = [];
for (let i = 0; i < 10240; i++) live[i % 1024] = new Array(8192).fill(i);
console.log(require("v8").getHeapStatistics().heap_size_limit);
"""


@pytest.fixture(scope="module")
def java_classes(tmp_path_factory):
    folder = tmp_path_factory.mktemp("java")
    (folder / "Churn.java").write_text(JAVA)
    subprocess.run(["javac", "Churn.java"], cwd=folder, check=True)
    return str(folder.resolve())


@pytest.mark.parametrize(
    ("runtime", "network"),
    [*((name, "none") for name in select.LOCAL_RUNTIMES), ("builtin", "open")],
)
def test_java_sizes_its_heap_by_the_limit(runtime, network, java_classes, tmp_path):
    spec = replace(
        make_spec(memory=MEMORY, cpus=1), binds=(Bind(java_classes, "/classes"),), network=network
    )
    with running(runtime, spec, new_site(tmp_path)) as box:
        heap, cpus = map(int, box.sh("java -cp /classes Churn").split())
    assert (heap < MEMORY, cpus) == (True, 1)


def test_node_sizes_its_heap_by_the_limit(tmp_path):
    with running("builtin", make_spec(memory=MEMORY), new_site(tmp_path)) as box:
        assert int(box.sh(f"node -e '{NODE}'")) < MEMORY


def test_go_runs_as_many_threads_as_the_cpu_limit_needs(tmp_path):
    with running("builtin", make_spec(cpus=1), new_site(tmp_path)) as box:
        assert "gomaxprocs=1 " in box.sh("GODEBUG=schedtrace=1 go env GOOS")


@pytest.mark.parametrize("runtime", ["builtin", "crun", "runc"])
@pytest.mark.parametrize("network", ["none", "open"])
def test_only_the_sandboxs_own_cgroups_are_shown(runtime, network, tmp_path):
    spec = replace(make_spec(), network=network)
    with running(runtime, spec, new_site(tmp_path)) as box:
        folders = box.sh("find /sys/fs/cgroup -name cgroup.procs").split()
        assert folders
        assert all(path.count("/") <= 5 for path in folders)
        # Only a hierarchy's root has this file. The caller's own cgroup would have children.
        assert box.sh("find /sys/fs/cgroup -name release_agent -o -name 'fumehood-*'") == ""


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="needs two CPUs")
def test_sandboxes_with_a_cpu_limit_get_different_cpus(tmp_path):
    spec, cpus = make_spec(cpus=1), "grep Cpus_allowed_list /proc/self/status"
    with running("builtin", spec, new_site(tmp_path)) as first:
        taken = []
        for _ in range(2):  # a closed sandbox's CPU is free again
            with running("builtin", spec, new_site(tmp_path)) as other:
                taken.append(other.sh(cpus))
        assert first.sh(cpus) != taken[0] == taken[1]
