"""Reads and writes a registry's repository. Credentials go only to it and to its token service."""

import base64
import contextlib
import functools
import ipaddress
import time
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any
from urllib.parse import urljoin, urlsplit

import requests
import urllib3
from pydantic import BaseModel, Field

from fumehood.policies.escaping import one_line
from fumehood.policies.hosts import HostVerdict
from fumehood.runtimes.images.errors import ImageError
from fumehood.runtimes.images.export import MANIFEST_TYPE, Part
from fumehood.runtimes.images.manifests import Chunks, ImageParts, document, follow, parse
from fumehood.runtimes.images.oci_terms import digest_of
from fumehood.runtimes.images.reach import Reach, ReachAdapter
from fumehood.runtimes.images.reference import DOCKER_HUB, Reference

READ_TIMEOUT_SECONDS = 30
WRITE_TIMEOUT_SECONDS = 600  # a registry may check and move a whole layer before it answers
MAX_REDIRECTS = 10
MAX_TRIES = 5  # in a row that bring no new byte
MAX_PAUSE_SECONDS = 30.0  # whatever Retry-After asks for
FIRST_PAUSE_SECONDS = 0.25
_READ_BYTES = 64 << 10  # what a cut can lose
_PASSING_STATUSES = (408, 429, 500, 502, 503, 504)
_MANIFEST_TYPES = (
    "application/vnd.oci.image.index.v1+json",
    "application/vnd.oci.image.manifest.v1+json",
    "application/vnd.docker.distribution.manifest.list.v2+json",
    "application/vnd.docker.distribution.manifest.v2+json",
)
_FIXES = {
    401: "check the name, and log in with `docker login`",
    403: "check the name, and that your account may pull or push it",
    404: "check the name and the tag",
    429: "wait, or log in with `docker login` for a higher rate",
}


class _PassingError(ImageError):
    """The registry may answer otherwise if it is asked again."""


class _Token(BaseModel):
    token: str | None = Field(None, pattern="^[!-~]*$")
    access_token: str | None = Field(None, pattern="^[!-~]*$")


class _Session(requests.Session):
    def get_redirect_target(self, resp: requests.Response) -> None:
        """Report no redirect, or requests would read its whole body even when not following."""


@contextlib.contextmanager
def open_remote(reference: Reference, bounds: HostVerdict | None = None) -> Iterator[ImageParts]:
    with _connected(reference, "pull", bounds) as repository:
        yield repository.parts()


def push(reference: Reference, parts: Iterable[Part]) -> str:
    """Send each part that the registry lacks, and return the manifest's digest."""
    with _connected(reference, "pull,push") as repository:
        for part in parts:
            repository.write(part)
    return part.digest


@contextlib.contextmanager
def _connected(
    reference: Reference, actions: str, bounds: HostVerdict | None = None
) -> Iterator["_Repository"]:
    try:
        with _Session() as session:
            if bounds:
                session.mount("https://", adapter := ReachAdapter(Reach(bounds)))
                session.mount("http://", adapter)
            yield _Repository(reference, session, actions)
    except requests.RequestException as error:
        cause: BaseException = error
        while deeper := cause.__cause__ or cause.__context__:
            cause = deeper
        why = one_line(str(cause) or type(cause).__name__)
        raise ImageError(
            f"the connection to {reference.registry} failed ({why:.200}). Fix: check the name "
            "and the network, and try again; REQUESTS_CA_BUNDLE names a private authority"
        ) from None


def is_loopback(url: str) -> bool:
    host = urlsplit(url).hostname or ""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def may_visit(url: str, registry_url: str) -> bool:
    """Whether a URL may be fetched: HTTPS, or loopback if the registry is on loopback too."""
    try:
        if is_loopback(url):
            return is_loopback(registry_url) and url.startswith(("http://", "https://"))
    except ValueError:
        return False
    return url.startswith("https://")


class _Repository:
    def __init__(self, reference: Reference, session: requests.Session, actions: str) -> None:
        self._reference, self._actions = reference, actions
        self._session = session
        host = reference.registry
        self._base = f"https://registry-1.{host}" if host == DOCKER_HUB else f"https://{host}"
        self._authorization: str | None = None

    def parts(self) -> ImageParts:
        wanted = self._reference.digest
        read_manifest = functools.partial(self._read, "manifests")
        data = document(read_manifest(wanted or self._reference.tag))
        if wanted and digest_of(data, wanted) != wanted:
            raise ImageError("the manifest does not match its digest. Fix: check the registry")
        read_blob = functools.partial(self._read, "blobs")
        found = follow(data, wanted or digest_of(data), read_manifest, read_blob)
        return replace(found, is_remote=True)

    def write(self, part: Part) -> None:
        typed = {"Content-Type": part.media_type}
        if part.media_type == MANIFEST_TYPE:
            path, content = f"manifests/{self._reference.tag}", part.file.read()
            return _expect(self._ask("PUT", path, headers=typed, data=content), 201)
        with self._ask("HEAD", f"blobs/{part.digest}") as known:
            if known.status_code == requests.codes.ok or known.is_redirect:
                return None
        _expect(begun := self._ask("POST", "blobs/uploads/"), 202)
        url = urljoin(begun.url, begun.headers.get("Location", ""))
        login = self._authorization if url.startswith(f"{self._base}/") else None
        fields = {"params": {"digest": part.digest}, "data": part.file}
        typed["Content-Type"] = "application/octet-stream"
        return _expect(self._send(url, login, "PUT", headers=typed, **fields), 201)

    def _ask(self, method: str, path: str, **fields: Any) -> requests.Response:
        def send() -> requests.Response:
            url = f"{self._base}/v2/{self._reference.repository}/{path}"
            return self._send(url, self._authorization, method, **fields)

        try:
            response = send()
        except requests.exceptions.SSLError:
            if not is_loopback(self._base):
                raise
            self._base = self._base.replace("https", "http", 1)
            response = send()
        if response.status_code == requests.codes.unauthorized:  # also when the token has expired
            response.close()
            challenge = response.headers.get("WWW-Authenticate", "")
            self._authorization = self._authenticate(challenge, self._reference.registry)
            response = send()
        return response

    def _read(self, kind: str, name: str) -> Chunks:
        """Try again after a failure that may pass. A blob goes on from where it was cut."""
        offset = failures = 0
        while True:
            began_at, response = offset, None
            try:
                response = self._get(f"{kind}/{name}", offset)
                chunks = _body_from(response, offset)
                if kind != "blobs":  # a tag may lead elsewhere by the next try
                    chunks = iter([document(chunks)])
                for chunk in chunks:
                    offset += len(chunk)
                    yield chunk
                return
            except (requests.RequestException, _PassingError) as error:
                failures = 1 if offset > began_at else failures + 1
                if failures == MAX_TRIES or not (response is not None or _may_pass(error)):
                    raise
                time.sleep(_pause(response, failures))

    def _get(self, path: str, offset: int) -> requests.Response:
        headers = {"Range": f"bytes={offset}-"} if offset else {}
        response = self._ask("GET", path, headers=headers)
        url = response.url
        for _ in range(MAX_REDIRECTS):
            if not response.is_redirect:
                break
            response.close()
            with contextlib.suppress(ValueError):
                url = urljoin(url, response.headers["Location"])
            is_own = url.startswith(f"{self._base}/")
            response = self._send(url, self._authorization if is_own else None, headers=headers)
            if response.status_code == requests.codes.unauthorized:
                response.close()
                # Another host gets only the login that is its own.
                host = self._reference.registry if is_own else urlsplit(url).netloc
                login = self._authenticate(response.headers.get("WWW-Authenticate", ""), host, url)
                response = self._send(url, login, headers=headers)
        return response

    def _send(
        self,
        url: str,
        authorization: str | None,
        method: str = "GET",
        headers: Mapping[str, str] = {},
        **fields: Any,
    ) -> requests.Response:
        def authorize(request: requests.PreparedRequest) -> requests.PreparedRequest:
            """Passed even with no credentials, since requests would otherwise use ~/.netrc."""
            if authorization:
                request.headers["Authorization"] = authorization
            return request

        if not may_visit(url, self._base):
            raise ImageError(
                f"the registry leads to {url.partition('?')[0]!r:.200}, which is not a safe "
                "address. Fix: serve the registry, its tokens and its storage over HTTPS"
            )
        self._session.cookies.clear()
        return self._session.request(
            method,
            url,
            headers={
                "Accept": ", ".join(_MANIFEST_TYPES),
                "Accept-Encoding": "identity",
                **headers,
            },
            auth=authorize,
            allow_redirects=False,
            stream=True,
            timeout=WRITE_TIMEOUT_SECONDS if method == "PUT" else READ_TIMEOUT_SECONDS,
            **fields,
        )

    def _authenticate(self, challenge: str, host: str, moved_to: str = "") -> str | None:
        scheme, _, rest = challenge.partition(" ")
        login, basic = _credentials(host), None
        if login.get("username"):
            pair = f"{login['username']}:{login.get('password', '')}"
            basic = f"Basic {base64.b64encode(pair.encode()).decode()}"
        if scheme.lower() != "bearer":
            return basic
        given = requests.utils.parse_dict_header(rest)  # type: ignore[no-untyped-call,unused-ignore]
        realm = given.get("realm") or ""
        scope = f"repository:{self._reference.repository}:{self._actions}"
        if moved_to and not moved_to.startswith(f"{self._base}/"):  # it has another name there
            scope = given.get("scope") or scope
        query = {"service": given.get("service"), "scope": scope}
        if refresh := login.get("identitytoken"):
            grant = {"grant_type": "refresh_token", "refresh_token": refresh}
            response = self._send(
                realm, None, "POST", data={**query, **grant, "client_id": "fumehood"}
            )
        else:
            response = self._send(realm, basic, params=query)
        answer = parse(_Token, document(_body(response)))
        return f"Bearer {answer.token or answer.access_token}"


def _check(response: requests.Response, wanted: int) -> None:
    if (status := response.status_code) != wanted:
        fix = _FIXES.get(status, "try again, or check the registry")
        kind = _PassingError if status in _PASSING_STATUSES else ImageError
        raise kind(f"the registry answered {status} {response.reason!r:.60}. Fix: {fix}")


def _may_pass(error: Exception) -> bool:
    """A wrong name, port or certificate will be as wrong the next time."""
    was_cut = bool(error.args) and isinstance(error.args[0], urllib3.exceptions.ProtocolError)
    return was_cut or isinstance(error, _PassingError | requests.ReadTimeout)


def _pause(response: requests.Response | None, failures: int) -> float:
    asked = "" if response is None else response.headers.get("Retry-After", "")
    if asked.isascii() and asked.isdecimal():
        return min(float(asked), MAX_PAUSE_SECONDS)
    return float(FIRST_PAUSE_SECONDS * 2 ** (failures - 1))


def _body_from(response: requests.Response, offset: int) -> Iterator[bytes]:
    """A registry that knows no ranges sends it all again. The digest shows any other mistake."""
    if offset and response.status_code == requests.codes.partial_content:
        response.status_code, offset = requests.codes.ok, 0
    for chunk in _body(response):
        if rest := chunk[offset:]:
            yield rest
        offset = max(0, offset - len(chunk))


def _expect(response: requests.Response, wanted: int) -> None:
    with response:
        _check(response, wanted)


def _body(response: requests.Response) -> Chunks:
    with response:
        _check(response, requests.codes.ok)
        yield from response.iter_content(_READ_BYTES)


def _credentials(registry: str) -> dict[str, str]:
    """From Docker's config.json, or the helper that it names. Keys are in lower case."""
    # Imported late: the Docker SDK is slow to load, and only a login needs it.
    from docker import auth, errors  # noqa: PLC0415

    try:
        found = auth.load_config().resolve_authconfig(registry)
    except (errors.DockerException, ValueError, TypeError, KeyError, AttributeError) as error:
        raise ImageError(
            f"Docker's credentials for {registry} cannot be read ({error}). "
            "Fix: mend Docker's config.json, or set DOCKER_CONFIG to an empty folder"
        ) from None
    return {key.lower(): value for key, value in (found or {}).items() if value}
