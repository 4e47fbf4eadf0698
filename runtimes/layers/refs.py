"""Refs keep layers under a name, until it is dropped. Each is one small JSON file."""

import json
from collections.abc import Mapping
from typing import Any, NamedTuple

from fumehood.policies.disk import Stack
from fumehood.policies.errors import StateError
from fumehood.runtimes.layers import layout


class Ref(NamedTuple):
    name: str
    layers: Stack
    data: Mapping[str, Any]


def ref_path(root: str, name: str) -> str:
    return f"{root}/{layout.REFS}/{layout.hashed_name(name)}"


def read_ref(path: str) -> Ref | None:
    try:
        with open(path, "rb") as file:
            fields = json.loads(file.read())
        return Ref(fields["name"], tuple(fields["layers"]), fields["data"])
    except FileNotFoundError:
        return None
    except (ValueError, KeyError, TypeError):
        raise StateError(
            f"{path} is damaged, so the layers that it keeps are unknown. Remove that file, and "
            "make its image or snapshot again."
        ) from None


def all_refs(root: str) -> list[Ref]:
    folder = f"{root}/{layout.REFS}"
    return [ref for name in layout.names_in(folder) if (ref := read_ref(f"{folder}/{name}"))]
