"""Opens a file, detects its format, and calls that format's reader."""

import itertools
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from functools import partial

from fumehood.policies.audit import formats, policy_chain
from fumehood.policies.audit.files import DISK, FileError, Files, ForeignFileError, UnparsedError
from fumehood.policies.audit.formats import CODEX, DEVCONTAINER, KUBERNETES, STRUCTURED, Format
from fumehood.policies.audit.model import Source, Subject, place_of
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
        raise FileError(*place_of(name, error.line), error.problem) from None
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
    return has_keys or formats.named_by(name) is CODEX


def _structured(origin: Origin, text: str, found: bool) -> Iterator[Subject]:
    try:
        parsed = _parsed(origin.name, text, partial(_json_or_yaml, origin.name))
        pairs = _with_formats(origin.name, parsed, found)
    except (UnreadableError, UnparsedError):
        if found or not script.may_be_pasted(origin.name, text):
            raise
        return script.read(origin, text)
    for each, _ in pairs:
        if each is KUBERNETES and parsed.late_merge:
            problem = "YAML readers differ on whether << beats a key above it; move << first"
            raise UnreadableError(parsed.late_merge, problem)
        for tag in parsed.tags.keys() - each.tags:
            problem = f"the tag {tag} is not understood; write the plain value"
            raise UnreadableError(parsed.tags[tag], problem)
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
                format_of = partial(formats.of, named=None, is_json=True, found=False)
                if all(format_of(root) is DEVCONTAINER for root in parsed.documents):
                    return parsed
            if not name.lower().endswith((".yaml", ".yml")):
                raise
    return parse_yaml(text, [tag for each in STRUCTURED for tag in each.tags])


def _with_formats(name: str, parsed: Parsed, found: bool) -> list[tuple[Format, Node]]:
    roots = [
        root
        for document in parsed.documents
        for root in (document.items() if isinstance(document.value, list) else [document])
    ]
    format_of = partial(formats.of, named=formats.named_by(name), is_json=parsed.is_json)
    if found and not any(format_of(root, found=True) for root in roots):
        raise ForeignFileError(name)
    if not roots:
        raise UnreadableError(1, "holds nothing. Is it the right file?")
    pairs = []
    for root in roots:
        if not (each := format_of(root, found=False)):
            raise root.fault(_UNKNOWN)
        pairs.append((each, root))
    return pairs
