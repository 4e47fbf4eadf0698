"""Follow a policy's `extends` chain, and lay each file over the one before."""

import functools
import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from pydantic import ValidationError

from fumehood.policies.document import Document, suggest
from fumehood.policies.errors import PolicyError
from fumehood.policies.escaping import printable
from fumehood.policies.schema import MAX_ENTRIES, Layer, Limits

PRESETS = ("restricted", "baseline", "privileged")
NO_BASE = "none"  # `extends` for a policy that stands alone
MAX_CHAIN = 16


@dataclass(frozen=True)
class Loaded:
    values: Mapping[str, Any]  # file-shaped and checked; shared, so never changed in place
    files: tuple[str, ...] = ()


def load(source: str | os.PathLike[str]) -> Loaded:
    """A string that names a preset is that preset, whatever files exist."""
    if isinstance(source, str) and source in PRESETS:
        return _preset(source)
    if not isinstance(source, str | os.PathLike):
        raise PolicyError(f"a policy is a preset's name or a path, not {type(source).__name__}")
    path = os.path.expanduser(source)
    if not os.path.exists(path):
        raise PolicyError(printable(_not_found(os.fspath(source), path)))
    return _load_file(path, ())


def resolve(document: Document, folder: str = "", chain: tuple[str, ...] = ()) -> Loaded:
    """Lay a document over what it extends. A relative `extends` starts from `folder`."""
    layer = _checked(document)
    parent = layer.pop("extends", "baseline")
    path = os.path.join(folder, os.path.expanduser(parent))
    if parent == NO_BASE:
        base = Loaded({})
    elif parent in PRESETS:
        base = _preset(parent)
    elif not os.path.exists(path):
        raise document.fault(["extends"], _not_found(parent, path))
    elif os.path.realpath(path) in chain:
        raise document.fault(["extends"], f"{parent} leads back to this file; break the loop")
    elif len(chain) >= MAX_CHAIN:
        raise document.fault(["extends"], f"over {MAX_CHAIN} files extend each other; merge some")
    else:
        base = _load_file(path, chain)
    return _lay(base, layer, document)


def extend(base: Loaded, document: Document) -> Loaded:
    layer = _checked(document)
    if "extends" in layer:
        raise document.fault(["extends"], "overrides already extend a policy; leave this out")
    return _lay(base, layer, document)


@functools.cache
def _preset(name: str) -> Loaded:
    path = os.path.join(os.path.dirname(__file__), "presets", f"{name}.toml")
    return resolve(Document.read(path, PolicyError))


def _load_file(path: str, chain: tuple[str, ...]) -> Loaded:
    real = os.path.realpath(path)
    document = Document.read(path, PolicyError)
    if not document.data:
        # More likely a failed write than a wish for the default, which may be looser.
        raise PolicyError(f'{path} sets nothing. For the default, write extends = "baseline".')
    loaded = resolve(document, os.path.dirname(real), (*chain, real))
    return Loaded(loaded.values, (*loaded.files, os.path.abspath(path)))


def _not_found(name: str, path: str) -> str:
    if os.sep in name or name.endswith(".toml"):
        return f"there is no policy file {path}. Check the path."
    return f"{name!r:.60} is neither a preset nor a file. {suggest(name, PRESETS)}"


def _checked(document: Document) -> dict[str, Any]:
    try:
        return Layer.model_validate(document.data).model_dump(by_alias=True, exclude_unset=True)
    except ValidationError as invalid:
        raise document.explain(invalid, Layer) from None


def _lay(base: Loaded, layer: Mapping[str, Any], document: Document) -> Loaded:
    def both(table: str, key: str) -> tuple[Any, Any]:
        return base.values.get(table, {}).get(key, ()), layer.get(table, {}).get(key, ())

    values = _merged(base.values, layer, document, ())

    if own_limits := layer.get("limits"):
        values["limits"] |= _timeouts(values["limits"], own_limits, document)

    inherited, own = both("enforcement", "optional")
    now_required = {f"limits.{name}" for name in layer.get("limits", ())}
    values["enforcement"] = {"optional": (*(set(inherited) - now_required), *own)}

    inherited, own = both("filesystem", "hide")
    if inherited and any(pattern.startswith("!") for pattern in own):
        raise document.fault(
            ["filesystem", "hide"],
            'a "!" pattern could show what the extended policy hides; move it to that policy',
        )

    mode = values.get("network", {}).get("mode", "none")
    if mode != "allowlist":
        if both("network", "allow")[1]:
            raise document.fault(
                ["network", "allow"],
                f'means nothing while network.mode is "{mode}"; set that to "allowlist"',
            )
        values["network"] = {"mode": mode}
    return Loaded(values, base.files)


def _timeouts(
    merged: Mapping[str, Any], own: Mapping[str, Any], document: Document
) -> dict[str, float | None]:
    """The timeout and its ceiling, once a layer that sets the limits `own` has been merged."""
    timeout = merged.get("timeout", Limits().timeout)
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
    """Single values replace; lists and tables add."""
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
