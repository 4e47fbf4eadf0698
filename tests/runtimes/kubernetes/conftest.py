import ctypes
import os
import subprocess

import pytest

from support import cluster

# These need a kubelet, which only `scripts/kubernetes-cluster --node` gives.
collect_ignore = [] if os.environ.get("FUMEHOOD_TEST_NODE") else ["test_on_a_node.py"]


def _enter_network(namespace):
    assert ctypes.CDLL(None).setns(namespace.fileno(), 0) == 0


@pytest.fixture(scope="module")
def api_server():
    """The folder of a cluster with no node. This thread, and new ones, join its network."""
    script = cluster.PROJECT / "scripts/kubernetes-cluster"
    command = [script, "sh", "-c", 'echo "$FUMEHOOD_TEST_KUBERNETES"; cat']
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as server:
        folder = server.stdout.readline().decode().strip()
        assert folder, "the cluster did not start"
        with open("/proc/thread-self/ns/net") as ours, open(f"/proc/{server.pid}/ns/net") as its:
            _enter_network(its)
            yield folder
            _enter_network(ours)
