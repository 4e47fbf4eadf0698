"""Opens a file, detects its format from its content, and calls that format's reader."""

import os
import re
from collections.abc import Callable, Iterator

from fumehood.policies.audit.model import Source, Subject
from fumehood.policies.audit.parse import Parsed, parse_json, parse_yaml
from fumehood.policies.audit.readers import compose, inspect, kubernetes, oci, policy
from fumehood.policies.audit.tree import Node, UnreadableError
from fumehood.policies.document import Document, parse
from fumehood.policies.errors import PolicyError
from fumehood.policies.load import resolve
from fumehood.policies.model import Policy, as_policy
from fumehood.policies.presets import PRESETS
from fumehood.policies.reading import (
    MAX_FILE_BYTES,
    TooLargeError,
    decode,
    read_bounded,
    undecodable,
)

MAX_BYTES = 16 * 2**20
STDIN = "-"

Adjust = Callable[[Policy], Policy]
_READERS = (
    ({"apiVersion", "kind"}, kubernetes.read),
    ({"ociVersion"}, oci.read),
    ({"HostConfig"}, inspect.read),
    ({"services", "include"}, compose.read),
)
_STARTS_AS_TOML = re.compile(r"(?:\s|#.*)*+(?:\[[a-z][\w.]*\]|[\w.]+ *=)")
_UNKNOWN = (
    "is not a fumehood policy, an OCI config.json, `docker inspect` of a container, "
    "a Compose file or a Kubernetes object. Is it the right file?"
)


def read(name: str, adjust: Adjust = lambda policy: policy) -> Source:
    """Read a preset, a path or `-` (stdin).

    `adjust` turns a fumehood policy into its effective form.
    """
    if name in PRESETS or (name.lower().endswith(".toml") and os.path.isfile(name)):
        return _stored_policy(name, adjust)
    text = _text(name)
    if settings := _toml(name, text):
        if name != STDIN and os.path.isfile(name) and not name.startswith("/dev/"):
            return _stored_policy(name, adjust)
        return _piped_policy(Document(settings, name, PolicyError, text), adjust)
    try:
        return Source(name, list(_subjects(name, _parsed(name, text))))
    except UnreadableError as error:
        raise PolicyError(f"{name}, {error}") from None


def _stored_policy(name: str, adjust: Adjust) -> Source:
    loaded = Policy.load(name)
    documents = _documents(loaded)
    if documents:
        documents[-1] = Document.read(name, PolicyError)  # findings use the path as given
    return policy.read(name, adjust(loaded), documents)


def _piped_policy(document: Document, adjust: Adjust) -> Source:
    """Read a policy that came through a pipe, which cannot be opened a second time."""
    loaded = as_policy(resolve(document))
    return policy.read(document.name, adjust(loaded), [*_documents(loaded), document])


def _documents(loaded: Policy) -> list[Document]:
    return [Document.read(os.path.relpath(path), PolicyError) for path in loaded.files]


def _text(name: str) -> str:
    try:
        raw = read_bounded(0 if name == STDIN else name, MAX_BYTES)
    except TooLargeError:
        raise PolicyError(f"{name} is over {MAX_BYTES // 2**20} MiB; split it") from None
    except OSError as cause:
        raise PolicyError(
            f"cannot read {name}: {cause.strerror}. Give a file, or one of {', '.join(PRESETS)}."
        ) from None
    try:
        return decode(raw)
    except UnicodeDecodeError as cause:
        raise PolicyError(undecodable(name, cause)) from None


def _toml(name: str, text: str) -> dict[str, object]:
    """Parse the text as TOML. The result is empty if it is in another format."""
    try:
        return parse(text) if len(text) <= MAX_FILE_BYTES else {}
    except RecursionError:
        return {}
    except ValueError as cause:
        if _STARTS_AS_TOML.match(text):
            raise PolicyError(f"{name} is not valid TOML: {cause}. Mend that line.") from None
        return {}


def _parsed(name: str, text: str) -> Parsed:
    if name.lower().endswith(".json") or text.lstrip().startswith(("{", "[")):
        try:
            return parse_json(text)
        except UnreadableError:
            if not name.lower().endswith((".yaml", ".yml")):
                raise
    return parse_yaml(text)


def _subjects(name: str, parsed: Parsed) -> Iterator[Subject]:
    roots = [
        root
        for document in parsed.documents
        for root in (document.items() if isinstance(document.value, list) else [document])
    ]
    if not roots:
        raise UnreadableError(1, "holds nothing. Is it the right file?")
    for root in roots:
        reader = _reader(root)
        if reader is kubernetes.read and parsed.late_merge:
            problem = "YAML readers differ on whether << beats a key above it; move << first"
            raise UnreadableError(parsed.late_merge, problem)
        yield from reader(name, root)


def _reader(root: Node) -> Callable[[str, Node], Iterator[Subject]]:
    keys = root.value if isinstance(root.value, dict) else ()
    readers = [reader for marks, reader in _READERS if not marks.isdisjoint(keys)]
    if len(readers) > 1:
        raise root.fault("has the keys of two formats; keep one")
    if not readers:
        raise root.fault(_UNKNOWN)
    return readers[0]
