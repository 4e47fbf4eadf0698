"""One namespace's pods, through the official client.

Bodies stay plain JSON: loading the client's typed models takes seconds.
"""

import contextlib
import json
import re
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, wait
from typing import Any, NamedTuple
from urllib.parse import quote, urlencode

import tenacity
import urllib3
import websocket
from kubernetes import client, config
from kubernetes.client.exceptions import ApiException
from kubernetes.stream import ws_client

from fumehood.runtimes.kubernetes.causes import ClusterError, Pod, of_refusal

_CONNECT_SECONDS = 5
_ANSWER_SECONDS = 40  # an admission webhook may take 30
_WATCH_SECONDS = 30
_OWN_NAMESPACE = "/var/run/secrets/kubernetes.io/serviceaccount/namespace"


class Address(NamedTuple):
    kubeconfig: str | None  # paths, as in KUBECONFIG; None is the cluster that we run in
    context: str | None
    namespace: str | None


def _is_transient(error: BaseException) -> bool:
    return isinstance(error, ClusterError) and error.transient


_with_retries = tenacity.retry(
    retry=tenacity.retry_if_exception(_is_transient),
    wait=tenacity.wait_random_exponential(0.2, max=2),
    stop=tenacity.stop_after_attempt(5),
    reraise=True,
)


def _log_in(wanted: Address, configuration: client.Configuration) -> Address:
    """Log in. The address is returned in full, so it holds when the current context changes."""
    loaders: Any = config
    if wanted.kubeconfig is None:
        loaders.load_incluster_config(configuration)
        with open(_OWN_NAMESPACE) as own:
            return Address(None, None, wanted.namespace or own.read().strip())
    loaders.load_kube_config(wanted.kubeconfig, wanted.context, configuration, False)
    contexts = loaders.kube_config.KubeConfigMerger(wanted.kubeconfig).config
    name = wanted.context or contexts["current-context"]
    context = contexts["contexts"].get_with_name(name)["context"]
    namespace = wanted.namespace or context.safe_get("namespace") or "default"
    return Address(wanted.kubeconfig, name, namespace)


class Cluster:
    def __init__(self, wanted: Address) -> None:
        self._configuration = client.Configuration()
        self._configuration.retries = 0
        try:
            self.address = _log_in(wanted, self._configuration)
            self._client = client.ApiClient(self._configuration)
        except Exception as error:  # the loaders let YAML's, and any other, errors through
            raise ClusterError(
                f"{wanted.kubeconfig or 'the service account'} cannot be used: {error}",
                "name a cluster with FUMEHOOD_KUBERNETES_KUBECONFIG or KUBECONFIG, and "
                "FUMEHOOD_KUBERNETES_CONTEXT",
            ) from None
        self._pods = f"/api/v1/namespaces/{quote(str(self.address.namespace), safe='')}/pods"

    @_with_retries
    def create(self, pod: Pod) -> Pod:
        """Create a pod, and return it as admitted. Its unique name makes a retry safe."""
        try:
            return self._json("POST", self._pods, body=pod)
        except ClusterError as error:
            if error.status != 409 or error.transient:
                raise
        # An earlier try was stored, though its answer was lost.
        if not (stored := next(self.follow(pod["metadata"]["name"]))):
            raise ClusterError("the pod was deleted as it was made", transient=True)
        return stored

    @_with_retries
    def find(self, selector: str) -> list[Pod]:
        return list(self._json("GET", self._pods, labelSelector=selector)["items"])

    @_with_retries
    def delete(self, name: str) -> None:
        try:
            self._json("DELETE", f"{self._pods}/{name}", gracePeriodSeconds=0)
        except ClusterError as error:
            if error.status != 404:
                raise

    def follow(self, name: str) -> Iterator[Pod | None]:
        """Yield the pod's state, then each change until the watch ends.

        None means that it is gone.
        """
        only: dict[str, Any] = {"fieldSelector": f"metadata.name={name}"}
        listed = self._json("GET", self._pods, **only)
        yield next(iter(listed["items"]), None)
        if not listed["items"]:
            return
        since = listed["metadata"]["resourceVersion"]
        query = {"watch": "true", "resourceVersion": since, "timeoutSeconds": _WATCH_SECONDS}
        with self._request("GET", self._pods, **only, **query) as lines:
            for event in map(json.loads, lines):
                if event["type"] == "ERROR":
                    return
                yield event["object"]
                if event["type"] == "DELETED":
                    yield None
                    return

    @_with_retries
    def execute(self, name: str, container: str, argv: Sequence[str]) -> websocket.WebSocket:
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), "true")
        url, headers = self._locate(
            f"{self._pods}/{name}/exec", container=container, command=argv, **streams
        )
        lowered = {key.lower(): value for key, value in headers.items()}
        try:
            return _opened(self._configuration, "ws" + url[4:], lowered)
        except websocket.WebSocketBadStatusException as refusal:
            raise _refusal(refusal.status_code, refusal.resp_body or b"") from None
        except (OSError, websocket.WebSocketException) as error:
            raise self._unreachable(error) from None

    def close(self) -> None:
        self._client.rest_client.pool_manager.clear()

    def _locate(self, path: str, **query: Any) -> tuple[str, dict[str, str]]:
        kinds = {"Accept": "application/json", "Content-Type": "application/json"}
        _, url, headers, *_ = self._client.param_serialize(
            "GET", path, header_params=kinds, auth_settings=["BearerToken"]
        )
        return f"{url}?{urlencode(query, doseq=True)}", headers

    def _json(self, method: str, path: str, body: Pod | None = None, **query: Any) -> Pod:
        with self._request(method, path, body, **query) as answer:
            return dict(json.loads(answer.data))

    @contextlib.contextmanager
    def _request(
        self, method: str, path: str, body: Pod | None = None, **query: Any
    ) -> Iterator[urllib3.BaseHTTPResponse]:
        url, headers = self._locate(path, **query)
        caller: Any = self._client.call_api
        try:
            seconds = (_CONNECT_SECONDS, _ANSWER_SECONDS)
            with caller(method, url, headers, body, _request_timeout=seconds).response as answer:
                if answer.status >= 300:
                    raise _refusal(answer.status, answer.data)
                yield answer
        except (OSError, ValueError, ApiException, urllib3.exceptions.HTTPError) as error:
            raise self._unreachable(getattr(error, "reason", None) or error) from None

    def _unreachable(self, error: object) -> ClusterError:
        why = re.sub(r"^(HTTPS?Connection\(.*?\)|<.*?>): ", "", str(error))
        return ClusterError(
            f"the API server at {self._configuration.host} does not answer: {why}",
            "check the cluster with `kubectl get pods`",
        )


def _opened(*arguments: object) -> websocket.WebSocket:
    """The client's handshake takes no timeout, so it is left to a thread."""
    opener: Any = ws_client.create_websocket
    outcome = Future[websocket.WebSocket]()

    def shake_hands() -> None:
        try:
            outcome.set_result(opener(*arguments))
        except Exception as error:
            outcome.set_exception(error)

    threading.Thread(target=shake_hands, name="fumehood-exec", daemon=True).start()
    if not wait([outcome], _ANSWER_SECONDS).done:
        outcome.add_done_callback(lambda late: None if late.exception() else late.result().close())
        raise TimeoutError(f"exec got no answer in {_ANSWER_SECONDS} seconds")
    return outcome.result()


def _refusal(status: int, body: bytes) -> ClusterError:
    try:
        answer = json.loads(body)
        message, reason = str(answer["message"]), str(answer.get("reason"))
    except (ValueError, KeyError, TypeError):
        message, reason = body.decode(errors="replace"), ""
    return of_refusal(status, reason, message)
