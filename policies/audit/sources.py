"""Opens a file, detects its format, and calls that format's reader."""

import itertools
import os
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from functools import partial

from fumehood.policies.audit import policy_chain
from fumehood.policies.audit.files import DISK, FileError, Files, ForeignFileError, UnparsedError
from fumehood.policies.audit.formats import CODEX, DEVCONTAINER, KUBERNETES, STRUCTURED, Format
from fumehood.policies.audit.model import Place, Source, Subject
from fumehood.policies.audit.origin import Origin
from fumehood.policies.audit.parse import Parsed, parse_json, parse_jsonc, parse_toml, parse_yaml
from fumehood.policies.audit.readers import policy, script
from fumehood.policies.audit.tree import Node, UnreadableError
from fumehood.policies.document import Document, parse
from fumehood.policies.errors import PolicyError
from fumehood.policies.model import Policy
from fumehood.policies.presets import PRESETS
from fumehood.policies.reading import MAX_FILE_BYTES

Adjust = Callable[[Policy], Policy]

_STARTS_AS_TOML = re.compile(r"(?:\s|#.*)*+(?:\[[a-z][\w.]*\]|[\w.]+ *=)")
_STARTS_AS_JSON = re.compile(r"\s*(?:[{\[]|/[/*])")
_UNKNOWN = (
    "is not a fumehood policy, a Compose file, a Kubernetes object, a devcontainer.json, "
    "an agent's settings, a script with `docker run`, a seccomp profile, an OCI config.json "
    "or `docker inspect` of a container. Is it the right file?"
)


def read(
    name: str, adjust: Adjust = lambda policy: policy, files: Files = DISK, *, found: bool = False
) -> Source:
    """Read a preset, a path or `-` (stdin).

    `adjust` turns a fumehood policy into its effective form. `found` says that the file was found
    in a folder and not named, so that it must show its format more clearly.
    """
    if name in PRESETS:
        return policy.read(name, adjust(Policy.load(name)), [])
    text, origin = files.text(name), Origin(name, files)
    try:
        if script.is_script(name, text):
            return _source(origin, script.read(origin, text))
        if not _is_toml(name, text):
            return _source(origin, _structured(origin, text, found))
        (root,) = _parsed(name, text, parse_toml).documents
        if _is_codex(name, root, found):
            return _source(origin, CODEX.read(origin, root))
    except UnreadableError as error:
        raise FileError(*Place.of(name, error.line), error.problem) from None
    settings = parse(text)
    if found and not policy_chain.is_evident(settings):
        raise ForeignFileError(name)
    loaded, documents = policy_chain.load(Document(settings, name, PolicyError, text), files)
    return policy.read(name, adjust(loaded), documents)


def _source(origin: Origin, subjects: Iterable[Subject]) -> Source:
    """Number the subjects that share a name, since names pair them with older versions."""
    listed, seen = list(subjects), Counter[str]()
    for subject in listed:
        seen[written := str(subject)] += 1
        if seen[written] > 1:
            subject.name += f" #{seen[written]}"
    return Source(origin.name, listed, list(dict.fromkeys(origin.followed)))


def _is_toml(name: str, text: str) -> bool:
    if name.lower().endswith(".toml"):
        if len(text) > MAX_FILE_BYTES:
            size = f"{MAX_FILE_BYTES // 1024} KiB"
            raise UnparsedError(name, 1, f"is over {size}. Is it the right file?")
        return True
    try:
        return len(text) <= MAX_FILE_BYTES and bool(parse(text))
    except RecursionError:
        return False
    except ValueError:
        return bool(_STARTS_AS_TOML.match(text)) and not script.RUN.search(text)


def _parsed(name: str, text: str, parser: Callable[[str], Parsed]) -> Parsed:
    try:
        return parser(text)
    except UnreadableError as error:
        raise UnparsedError(name, error.line, error.problem) from None


def _is_codex(name: str, root: Node, found: bool) -> bool:
    if "extends" in root.value:
        return False
    has_keys = CODEX.is_evident(root) if found else not CODEX.keys.isdisjoint(root.value)
    return has_keys or CODEX.is_named_by(os.path.abspath(name))


def _structured(origin: Origin, text: str, found: bool) -> Iterator[Subject]:
    named = [each for each in STRUCTURED if each.is_named_by(os.path.abspath(origin.name))]
    try:
        parsed = _parsed(origin.name, text, partial(_json_or_yaml, origin.name))
        roots = _roots(parsed)
        if found and not named and not any(f.is_evident(r) for f in STRUCTURED for r in roots):
            raise ForeignFileError(origin.name)
        if not roots:
            raise UnreadableError(1, "holds nothing. Is it the right file?")
        formats = [_format(root, named) for root in roots]
    except (UnreadableError, UnparsedError):
        if found or not script.may_be_pasted(origin.name, text):
            raise
        return script.read(origin, text)
    if KUBERNETES in formats and parsed.late_merge:
        problem = "YAML readers differ on whether << beats a key above it; move << first"
        raise UnreadableError(parsed.late_merge, problem)
    pairs = list(zip(formats, roots, strict=True))
    # One object can bear on another, so a file's Kubernetes objects are read together.
    objects = Node([root for each, root in pairs if each is KUBERNETES], 1)
    others = (each.read(origin, root) for each, root in pairs if each is not KUBERNETES)
    return itertools.chain(KUBERNETES.read(origin, objects), *others)


def _json_or_yaml(name: str, text: str) -> Parsed:
    if DEVCONTAINER.is_named_by(name):
        return parse_jsonc(text)
    if name.lower().endswith((".json", ".jsonc")) or _STARTS_AS_JSON.match(text):
        try:
            return parse_json(text)
        except UnreadableError:
            # Of these formats, only devcontainer.json may have comments.
            if any(f'"{key}"' in text for key in DEVCONTAINER.keys):
                parsed = parse_jsonc(text)
                if all(_format(root, []) is DEVCONTAINER for root in parsed.documents):
                    return parsed
            if not name.lower().endswith((".yaml", ".yml")):
                raise
    return parse_yaml(text)


def _roots(parsed: Parsed) -> list[Node]:
    return [
        root
        for document in parsed.documents
        for root in (document.items() if isinstance(document.value, list) else [document])
    ]


def _format(root: Node, named: list[Format]) -> Format:
    keys = root.value if isinstance(root.value, dict) else ()
    evident = [each for each in STRUCTURED if each.is_evident(root)]
    by_keys = [each for each in STRUCTURED if not each.keys.isdisjoint(keys)]
    if named and named[0].read is script.read_pipeline:
        return named[0]
    formats = evident or named or by_keys
    if len(formats) > 1:
        raise root.fault("has the keys of two formats; keep one")
    if not formats:
        raise root.fault(_UNKNOWN)
    return formats[0]
