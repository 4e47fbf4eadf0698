"""Follows a policy's `extends` chain, and merges each file into the policy that it extends."""

import dataclasses
import functools
import os
from collections.abc import Mapping
from typing import Annotated, Any, NamedTuple, get_args, get_origin, get_type_hints, is_typeddict

from pydantic import BaseModel, ConfigDict, ValidationError, create_model

from fumehood.policies import values
from fumehood.policies.ceiling_keys import FileKeys
from fumehood.policies.ceiling_table import TABLE
from fumehood.policies.document import Document, suggest
from fumehood.policies.errors import PolicyError
from fumehood.policies.escaping import printable
from fumehood.policies.presets import PRESETS
from fumehood.policies.resolved import (
    NO_BASE,
    PolicyFile,
    ResolvedPolicy,
    policy_from,
    text_digest,
    values_of,
)
from fumehood.policies.schema import LimitsPolicy, PolicyKeys
from fumehood.policies.values import MAX_ENTRIES

MAX_CHAIN = 16


class _Chain(NamedTuple):
    """The layers so far, merged."""

    values: Mapping[str, Any]  # may be cached, so never change it in place
    sources: tuple[PolicyFile, ...] = ()
    documents: tuple[Document, ...] = ()  # of the same files


def load(source: str | os.PathLike[str]) -> ResolvedPolicy:
    """Read a preset or a file. A preset's name means the preset, whatever files exist."""
    if isinstance(source, str) and source in PRESETS:
        preset = _resolved_preset(source)  # cached, so its dicts are copied below
        environment = preset.environment._replace(set=dict(preset.environment.set))
        return dataclasses.replace(preset, environment=environment, secrets=dict(preset.secrets))
    if not isinstance(source, str | os.PathLike):
        raise PolicyError(f"a policy is a preset's name or a path, not {type(source).__name__}")
    path = os.path.expanduser(source)
    if not os.path.exists(path):
        raise PolicyError(printable(_not_found(os.fspath(source), path)))
    return _finished(_load_file(path, ()))


def load_chain(path: str) -> tuple[ResolvedPolicy, tuple[Document, ...]]:
    """Read a file. Return its policy, and the files of its `extends` chain, base first."""
    chain = _load_file(path, ())
    return _finished(chain), chain.documents


@functools.cache
def _resolved_preset(name: str) -> ResolvedPolicy:
    return policy_from(_preset(name).values)


def resolve(document: Document, folder: str = "") -> ResolvedPolicy:
    """Merge a document into the policy that it extends. A relative `extends` starts at `folder`."""
    return _finished(_follow(document, folder, ()))


def extend(base: ResolvedPolicy, document: Document) -> ResolvedPolicy:
    """Merge a document that has no `extends` into `base`."""
    layer = _checked(document)
    if "extends" in layer:
        raise document.fault(["extends"], "overrides already extend a policy; leave this out")
    return _finished(_merge_layer(_Chain(values_of(base), base.sources), layer, document))


def _finished(chain: _Chain) -> ResolvedPolicy:
    return policy_from(_normalised(chain.values), chain.sources)


def _follow(document: Document, folder: str, visited: tuple[str, ...]) -> _Chain:
    layer = _checked(document)
    parent = layer.pop("extends", "baseline")
    path = os.path.join(folder, os.path.expanduser(parent))
    if parent == NO_BASE:
        base = _Chain({})
    elif parent in PRESETS:
        base = _preset(parent)
    elif not os.path.exists(path):
        raise document.fault(["extends"], _not_found(parent, path))
    elif os.path.realpath(path) in visited:
        raise document.fault(["extends"], f"{parent} leads back to this file; break the loop")
    elif len(visited) >= MAX_CHAIN:
        raise document.fault(["extends"], f"over {MAX_CHAIN} files extend each other; merge some")
    else:
        base = _load_file(path, visited)
    return _merge_layer(base, layer, document)


@functools.cache
def _preset(name: str) -> _Chain:
    path = os.path.join(os.path.dirname(__file__), "presets", f"{name}.toml")
    return _Chain(_normalised(_follow(Document.read(path, PolicyError), "", ()).values))


def _load_file(path: str, visited: tuple[str, ...]) -> _Chain:
    real = os.path.realpath(path)
    document = Document.read(path, PolicyError)
    if not document.data:
        # An empty file is probably a failed write, and the default policy may be looser.
        raise PolicyError(f'{path} sets nothing. For the default, write extends = "baseline".')
    chain = _follow(document, os.path.dirname(real), (*visited, real))
    absolute = path if os.path.isabs(path) else os.path.join(os.getcwd(), path)
    source = PolicyFile(absolute, real, text_digest(document.text))
    return _Chain(chain.values, (*chain.sources, source), (*chain.documents, document))


def _not_found(name: str, path: str) -> str:
    leaf = os.path.basename(name)
    if os.sep in name and (preset := leaf.strip(". ").lower()) in PRESETS:
        return f'there is no policy file {path}. For the preset, write "{preset}".'
    if os.sep in name or name.endswith(".toml"):
        return f"there is no policy file {path}. Check the path."
    return f"{name!r:.60} is neither a preset nor a file. {suggest(name, PRESETS)}"


def _checked(document: Document) -> dict[str, Any]:
    """The policy's own keys. A `[ceiling]` table, which only a file may have, is just checked."""
    model = _model(FileKeys if document.text and not document.table else PolicyKeys)
    try:
        return model.model_validate(document.data).model_dump(exclude_unset=True, exclude={TABLE})
    except ValidationError as invalid:
        raise document.explain(invalid, model) from None


def _normalised(keys: Mapping[str, Any]) -> dict[str, Any]:
    """The keys that are set, with amounts as numbers and lists in order and without repeats."""
    return _model(PolicyKeys).model_validate(keys).model_dump(exclude_unset=True)


@functools.cache
def _model(keys: Any) -> type[BaseModel]:
    """The pydantic model that checks one of the schema's TypedDicts."""
    names = {"values": values, "Mapping": Mapping}  # the schema imports these only for typing
    hints = get_type_hints(keys, localns=names, include_extras=True)
    default = ... if keys.__total__ else None
    fields: dict[str, Any] = {key: (_checker(hint), default) for key, hint in hints.items()}
    config = ConfigDict(extra="forbid", defer_build=True)
    return create_model(keys.__name__, __config__=config, **fields)


def _checker(hint: Any) -> object:
    if is_typeddict(hint):
        return _model(hint)
    if get_origin(hint) is Mapping:
        return values.table_of(_checker(get_args(hint)[1]))
    return get_args(hint)[1] if get_origin(hint) is Annotated else hint


def _merge_layer(base: _Chain, layer: Mapping[str, Any], document: Document) -> _Chain:
    """Merge one layer, with the rules that keep it from loosening its base by accident."""

    def both(table: str, key: str) -> tuple[Any, Any]:
        return base.values.get(table, {}).get(key, ()), layer.get(table, {}).get(key, ())

    merged = _merged(base.values, layer, document, ())

    if own_limits := layer.get("limits"):
        merged["limits"] |= _timeouts(merged["limits"], own_limits, document)

    inherited, own = both("enforcement", "optional")
    now_required = {f"limits.{name}" for name in layer.get("limits", ())}
    optional = (*(set(inherited) - now_required), *own)
    merged["enforcement"] = {**merged.get("enforcement", {}), "optional": optional}

    inherited, own = both("filesystem", "hide")
    if inherited and any(pattern.startswith("!") for pattern in own):
        raise document.fault(
            ["filesystem", "hide"],
            'a "!" pattern could show what the extended policy hides; move it to that policy',
        )

    mode = merged.get("network", {}).get("mode", "none")
    if mode != "allowlist":
        if key := next((key for key in ("allow", "ask") if both("network", key)[1]), None):
            raise document.fault(
                ["network", key],
                f'means nothing while network.mode is "{mode}"; set that to "allowlist"',
            )
        merged["network"] = {"mode": mode}
    return base._replace(values=merged)


def _timeouts(
    merged: Mapping[str, Any], own: Mapping[str, Any], document: Document
) -> dict[str, float | None]:
    """Keep `timeout` and `max_timeout` consistent after a layer has set the limits in `own`.

    Return the limits to change.
    """
    timeout = merged.get("timeout", LimitsPolicy().timeout)
    if "max_timeout" not in own:
        return {"max_timeout": timeout} if "timeout" in own else {}
    ceiling = own["max_timeout"]
    if ceiling is None or (timeout is not None and timeout <= ceiling):
        return {}
    if "timeout" in own:
        raise document.fault(
            ["limits", "max_timeout"], "is below limits.timeout; raise it, or lower the timeout"
        )
    return {"timeout": ceiling}


def _merged(
    base: Mapping[str, Any], layer: Mapping[str, Any], document: Document, at: tuple[str, ...]
) -> dict[str, Any]:
    """Merge two tables. A single value replaces the base's; lists and tables are combined."""
    merged = dict(base)
    for key, value in layer.items():
        if isinstance(value, dict):
            value = _merged(base.get(key, {}), value, document, (*at, key))
        elif isinstance(value, tuple):
            value = (*base.get(key, ()), *value)
        if isinstance(value, dict | tuple) and len(value) > MAX_ENTRIES:
            raise document.fault((*at, key), f"has over {MAX_ENTRIES} entries in all; shorten it")
        merged[key] = value
    return merged
