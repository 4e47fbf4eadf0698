"""The cluster that scripts/kubernetes-cluster starts, as its administrator sees it."""

import os
import re
import secrets
import textwrap
from pathlib import Path

import pytest

from support import eventually

PROJECT = Path(__file__).parents[2]
CARRIER = "test.invalid/carrier:test"
RBAC = "/apis/rbac.authorization.k8s.io/v1"

# Conformance tests, or whole files, by why a pod must fail them or lacks what they need.
DIFFERS = {
    "no process limit for one pod": [
        "test_a_command_still_starts_when_the_process_table_is_full",
        "test_a_full_process_table",
        "test_a_fork_bomb_dies_with_its_timeout",
    ],
    "the kubelet has the whole container killed": [
        "test_the_next_command_works_after_a_memory_kill"
    ],
    "the sandbox's totals are unknown": ["test_cpu"],
}
NOT_ON = {
    "no folder of the host is mounted": [
        "test_the_callers_home_cannot_be_read",
        "test_writes_stay_in_the_workspace_and_scratch",
    ],
}


def declare(item):
    """Mark a conformance test with the tables above."""
    for mark, table in ((pytest.mark.differs, DIFFERS), (pytest.mark.not_on, NOT_ON)):
        for reason, names in table.items():
            if {item.originalname, item.path.stem} & set(names):
                item.add_marker(mark("kubernetes", reason=reason))


def image(name):
    return f"test.invalid/{name}:test"


def documented_role():
    import yaml

    page = (PROJECT / "docs/kubernetes.md").read_text()
    return yaml.safe_load(textwrap.dedent(re.search(r"```yaml\n(.*?) *```", page, re.S)[1]))


class Namespace:
    """A new one, where the user `tester` has the documented Role and nothing more."""

    def __init__(self, folder, level="restricted", role=None):
        from kubernetes import config

        self._client = config.new_client_from_config(f"{folder}/admin")
        self.name = f"test-{secrets.token_hex(4)}"
        self.settings = {
            "kubeconfig": f"{folder}/tester",
            "namespace": self.name,
            "carrier_image": CARRIER,
            "start_seconds": "900",  # the node is emulated
        }
        labels = {"pod-security.kubernetes.io/enforce": level}
        self.call("POST", "/api/v1/namespaces", {"metadata": {"name": self.name, "labels": labels}})
        self.call("POST", "serviceaccounts", {"metadata": {"name": "default"}})
        self._grant(role or documented_role())

    def call(self, method, path, body=None):
        """A relative path is within the namespace."""
        path = path if path.startswith("/") else f"/api/v1/namespaces/{self.name}/{path}"
        kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
        request = self._client.param_serialize(
            method, path, header_params={"Content-Type": kind}, auth_settings=["BearerToken"]
        )
        answer = self._client.call_api(*request[:3], body).response
        assert answer.status < 300, answer.json()["message"]
        return answer.json()

    def pods(self):
        return self.call("GET", "pods")["items"]

    def pod_name(self):
        (pod,) = eventually(self.pods)
        return pod["metadata"]["name"]

    def evict(self):
        name = self.pod_name()
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}}
        self.call("POST", f"pods/{name}/eviction", eviction)

    def _grant(self, role):
        self.call("POST", f"{RBAC}/namespaces/{self.name}/roles", role)
        binding = {
            "metadata": {"name": "tester"},
            "subjects": [{"kind": "User", "name": "tester"}],
            "roleRef": {"kind": "Role", "name": role["metadata"]["name"]},
        }
        self.call("POST", f"{RBAC}/namespaces/{self.name}/rolebindings", binding)
        verb = role["rules"][0]["verbs"][0]
        act = {"namespace": self.name, "resource": "pods", "verb": verb}
        review = {"spec": {"user": "tester", "resourceAttributes": act}}
        reviews = "/apis/authorization.k8s.io/v1/subjectaccessreviews"
        eventually(lambda: self.call("POST", reviews, review)["status"]["allowed"])


def settings(request):
    """The SandboxConfig arguments of a conformance target; the rest go in the environment."""
    if not os.environ.get("FUMEHOOD_TEST_NODE"):
        pytest.skip("needs a node: run the tests under `scripts/kubernetes-cluster --node`")
    # Not `restricted`, since some tests are root inside.
    namespace = Namespace(os.environ["FUMEHOOD_TEST_KUBERNETES"], "baseline")
    patch = pytest.MonkeyPatch()
    request.addfinalizer(patch.undo)
    for key, value in namespace.settings.items():
        patch.setenv(f"FUMEHOOD_KUBERNETES_{key.upper()}", value)
    name = request.getfixturevalue("target").partition("-")[2]
    return {"runtime": "kubernetes", "image": image(name)}
