"""Explains the API server's refusals and a pod's status, with advice. No I/O."""

import re
from typing import Any

from fumehood.policies.escaping import one_line
from fumehood.runtimes.adapter import Cause, RuntimeUnavailableError

Pod = dict[str, Any]

POD_DELETED = Cause("the pod was deleted")
NO_PROCESS_LIMIT = Cause(
    "Kubernetes has no process limit for one pod", "set podPidsLimit on the nodes"
)
_MAX_DETAIL = 1500
_REFUSAL_FIXES = {
    "exceeded quota": "close other sandboxes, lower the policy's limits, or raise the quota",
    "failed quota": "set the limits that the quota names in the policy",
    "violates PodSecurity": 'use user = "default", or a namespace that allows more',
    "cannot ": "check FUMEHOOD_KUBERNETES_NAMESPACE, and grant the Role in docs/kubernetes.md",
    "RuntimeClass": "check FUMEHOOD_KUBERNETES_RUNTIME_CLASS_NAME",
    "namespaces ": "create the namespace, or check FUMEHOOD_KUBERNETES_NAMESPACE",
    "Unauthorized": "log in to the cluster again",
}
_CARRIER_FIX = "build and push the carrier, and set FUMEHOOD_KUBERNETES_CARRIER_IMAGE"
_PULL_FAILURES = ("ErrImage", "ImagePull", "InvalidImageName", "ImageInspect", "RegistryUnavail")
_FINAL_PULL_FAILURE = re.compile(
    "InvalidImageName|ErrImageNeverPull|not found|manifest unknown|name unknown|unauthorized"
    "|denied|forbidden|no such host|x509|no match for platform",
    re.I,
)
_ENDING_FIXES = {
    "Evicted": "give the node more room, or lower what the sandbox uses",
    "DeadlineExceeded": "raise FUMEHOOD_KUBERNETES_DEADLINE_SECONDS",
    "OOMKilled": "raise limits.memory",
}


class ClusterError(RuntimeUnavailableError):
    """The cluster refused or failed. `status` is HTTP's, or 0. A `transient` one may not recur."""

    def __init__(
        self, detail: str, fix: str = "", status: int = 0, transient: bool = False
    ) -> None:
        super().__init__("kubernetes", cause_of(detail, fix))
        self.args = (detail, fix, status, transient)  # so that it can be pickled
        self.status, self.transient = status, transient


def cause_of(detail: str, fix: str = "") -> Cause:
    """The detail is cut short and made printable, because a command may have written it."""
    return Cause(one_line(detail)[:_MAX_DETAIL].rstrip(".:"), fix)


def of_refusal(status: int, reason: str, message: str) -> ClusterError:
    """`reason` is the code in the API server's answer. The message only chooses the advice."""
    fix = next((fix for words, fix in _REFUSAL_FIXES.items() if words in message), "")
    # Pods that are created at once conflict over the namespace's quota.
    transient = reason == "Conflict" or status in (429, 500, 502, 503, 504)
    return ClusterError(f"the API server said {status}: {message}", fix, status, transient)


def container_states(pod: Pod, state: str) -> dict[str, Pod]:
    """The details of each container that is `waiting`, `running` or `terminated`."""
    status = pod.get("status", {})
    listed = (*status.get("initContainerStatuses", ()), *status.get("containerStatuses", ()))
    return {each["name"]: each["state"][state] for each in listed if state in each.get("state", {})}


def unschedulable(pod: Pod) -> Cause | None:
    if found := _condition(pod, "PodScheduled", "False"):
        fix = "check the node selector; if nodes are added on demand, raise "
        return cause_of(
            f"the pod is unschedulable: {found.get('message', '')}",
            fix + "FUMEHOOD_KUBERNETES_SCHEDULE_SECONDS",
        )
    return None


def stuck(pod: Pod, carrier: str, is_late: bool) -> Cause | None:
    """Why a container will not start. The kubelet tries a pull again, until it `is_late`."""
    spec = pod["spec"]
    images = {c["name"]: c["image"] for c in (*spec["initContainers"], *spec["containers"])}
    for name, state in container_states(pod, "waiting").items():
        reason, image = state.get("reason", ""), images.get(name)
        if reason.startswith(_PULL_FAILURES):
            if not (is_late or _FINAL_PULL_FAILURE.search(_said(state))):
                continue
            fix = "check its name, and FUMEHOOD_KUBERNETES_PULL_SECRETS"
            if image == images[carrier]:
                fix = _CARRIER_FIX
            return cause_of(f"the image {image} cannot be pulled: {_said(state)}", fix)
        if reason.endswith("Error"):
            return cause_of(f"the container {name} cannot be made: {_said(state)}")
    return None


def disruption(pod: Pod) -> Cause | None:
    """Why the cluster is ending the pod, whose containers may still run."""
    status = pod.get("status", {})
    if reason := status.get("reason") if status.get("phase") == "Failed" else None:
        return cause_of(f"the pod ended: {_said(status)}", _ENDING_FIXES.get(reason, ""))
    if found := _condition(pod, "DisruptionTarget", "True"):
        return cause_of(f"the pod was evicted: {_said(found)}")
    return POD_DELETED if "deletionTimestamp" in pod["metadata"] else None


def container_ending(pod: Pod, main: str) -> Cause | None:
    """Why a container has ended. `main` is looked at first, since its end causes the others'."""
    ended = container_states(pod, "terminated")
    for name in sorted(ended, key=lambda name: name != main):
        state = ended[name]
        if name == main or state.get("exitCode"):
            detail = f"the container {name} ended with code {state.get('exitCode')}: {_said(state)}"
            lacks_guest = state.get("reason") == "StartError" and name != main
            fix = _CARRIER_FIX if lacks_guest else _ENDING_FIXES.get(state.get("reason", ""), "")
            return cause_of(detail, fix)
    return None


def _said(state: Pod) -> str:
    return ": ".join(state[key] for key in ("reason", "message") if state.get(key))


def _condition(pod: Pod, kind: str, status: str) -> Pod | None:
    conditions = pod.get("status", {}).get("conditions", ())
    return next((c for c in conditions if (c["type"], c["status"]) == (kind, status)), None)
