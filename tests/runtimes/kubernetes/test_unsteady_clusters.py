"""What a start outlasts, on a mock API server on loopback."""

import http.server
import json
import threading
from types import SimpleNamespace

import pytest

from fumehood.runtimes.kubernetes import causes
from fumehood.runtimes.kubernetes import cluster as clusters
from fumehood.runtimes.kubernetes.causes import ClusterError
from fumehood.runtimes.kubernetes.container import PodContainer
from fumehood.runtimes.kubernetes.manifest import INSTALL, RELAY, SANDBOX
from fumehood.runtimes.kubernetes.watcher import PodWatcher
from support.web import ADDRESS, serving

POD = {
    "metadata": {"name": "one"},
    "spec": {"initContainers": [{"name": INSTALL, "image": "carrier"}], "containers": []},
}


def with_state(state):
    statuses = [{"name": name, "state": state} for name in (SANDBOX, RELAY)]
    return {**POD, "status": {"containerStatuses": statuses}}


class ApiServer(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.rfile.read(int(self.headers["Content-Length"] or 0))
        if answer := self.server.answer(self):  # with none it hangs up
            body = json.dumps(answer[1]).encode()
            self.send_response(answer[0])
            self.send_header("Content-Length", len(body))
            self.end_headers()
            self.wfile.write(body)

    do_POST = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture
def mock(tmp_path):
    with serving(ApiServer) as server:
        config = {
            "current-context": "c",
            "contexts": [{"name": "c", "context": {"cluster": "c"}}],
            "clusters": [{"name": "c", "cluster": {"server": f"http://{ADDRESS}:{server.port}"}}],
        }
        (tmp_path / "config").write_text(json.dumps(config))
        server.cluster = clusters.Cluster(clusters.Address(str(tmp_path / "config"), None, None))
        yield server


def listed(pod):
    return 200, {"items": [pod], "metadata": {"resourceVersion": "1"}}


def test_a_pod_that_was_stored_despite_a_504_is_used(mock):
    answers = [(504, {"message": "timeout"}), (409, {"message": "m", "reason": "AlreadyExists"})]
    mock.answer = lambda request: answers.pop(0) if request.command == "POST" else listed(POD)
    assert mock.cluster.create(POD) == POD


def test_a_start_outlasts_a_cut_watch_and_a_throttled_pull(mock, monkeypatch):
    monkeypatch.setattr("fumehood.runtimes.kubernetes.watcher._RETRY_SECONDS", 0.1)
    throttled = {"waiting": {"reason": "ErrImagePull", "message": "pull QPS exceeded"}}
    states = [with_state({"running": {}}), with_state(throttled)]
    mock.answer = lambda request: (
        None if "watch" in request.path else listed(states.pop() if states[1:] else states[0])
    )
    container = PodContainer.__new__(PodContainer)
    container._watcher = PodWatcher(mock.cluster, POD, lambda: None)
    try:
        container._await_running(SimpleNamespace(schedule_seconds=60, start_seconds=60))
    finally:
        container._watcher.stop()
    assert len(causes.container_states(container._watcher.pod, "running")) == 2


@pytest.mark.parametrize(
    ("message", "is_late", "is_final"),
    [("pull QPS exceeded", False, False), ("503", True, True), ("app:9: not found", False, True)],
)
def test_which_failed_pulls_end_a_start(message, is_late, is_final):
    pod = with_state({"waiting": {"reason": "ErrImagePull", "message": message}})
    assert bool(causes.stuck(pod, INSTALL, is_late)) == is_final


def test_an_exec_that_is_never_answered_ends(mock, monkeypatch):
    monkeypatch.setattr(clusters, "_ANSWER_SECONDS", 0.2)
    mock.answer = lambda _: over.wait(60) and None
    over = threading.Event()
    try:
        with pytest.raises(ClusterError, match="exec got no answer"):
            mock.cluster.execute("one", SANDBOX, ["true"])
    finally:
        over.set()
