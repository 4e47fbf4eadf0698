"""The formats other than a policy, and how a file's name and keys tell which one it has."""

import os
import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

from fumehood.policies.audit.model import Subject
from fumehood.policies.audit.origin import Origin
from fumehood.policies.audit.readers import (
    claude,
    codex,
    compose,
    compose_files,
    devcontainer,
    inspect,
    kubernetes,
    oci,
    sandbox_runtime,
    script,
    seccomp,
)
from fumehood.policies.audit.tree import Node


class Format(NamedTuple):
    read: Callable[[Origin, Node], Iterator[Subject]]
    keys: set[str]  # any of these at the top tells the format of a file that the user named
    # In a folder, other programs' files have such keys too, so there this must hold.
    is_evident: Callable[[Node], bool]
    paths: str = "(?!)"  # a file with such a path has this format, whatever its keys
    is_json: bool = False  # it is never written as YAML
    tags: tuple[str, ...] = ()  # the custom YAML tags that it has

    def is_named_by(self, path: str) -> bool:
        return bool(re.search(f"(^|/)({self.paths})$", path))


def _having(*paths: str) -> Callable[[Node], bool]:
    """A test for any of these paths of keys. `*` is any key, and `a+b` asks for both."""

    def has(node: Node, keys: list[str]) -> bool:
        if not keys or not isinstance(node.value, dict):
            return not keys
        return any(
            has(child, keys[1:]) for key, child in node.value.items() if keys[0] in (key, "*")
        )

    return lambda root: any(
        all(has(root, part.split(".")) for part in path.split("+")) for path in paths
    )


_SERVICE_KEYS = (
    "build", "cap_add", "extends", "image", "network_mode", "pid", "privileged", "security_opt",
)  # fmt: skip

KUBERNETES = Format(kubernetes.read, {"apiVersion", "kind"}, _having("apiVersion+kind"))
COMPOSE = Format(
    compose.read,
    {"services", "include"},
    _having(*(f"services.*.{key}" for key in _SERVICE_KEYS)),
    r"(docker-|podman-)?compose([.-][^/]*)?\.ya?ml",
    tags=compose_files.TAGS,
)
PIPELINE = Format(
    script.read_pipeline,
    {"jobs"},
    _having("on+jobs.*.steps"),
    r"\.github/workflows/[^/]+\.ya?ml|\.gitlab-ci\.yml",
    tags=("!reference",),
)
DEVCONTAINER = Format(
    devcontainer.read,
    devcontainer.KEYS,
    _having("runArgs+image", "runArgs+build", "build.dockerfile+name", "dockerComposeFile+service"),
    r"\.?devcontainer\.json",
    is_json=True,
)
CLAUDE = Format(
    claude.read,
    claude.KEYS,
    lambda root: (
        _having("sandbox.enabled+permissions", "permissions.defaultMode")(root)
        or _having(*(f"sandbox.{key}" for key in claude.OWN_KEYS))(root)
        or (_having("$schema")(root) and "claude-code-settings" in root.value["$schema"].written)
    ),
    r"\.?claude/settings(\.local)?\.json|managed-settings\.json",
    is_json=True,
)
SANDBOX_RUNTIME = Format(
    sandbox_runtime.read,
    {"network", "filesystem"},
    _having("network.allowedDomains+filesystem"),
    r"\.?srt-settings\.json",
    is_json=True,
)
SECCOMP = Format(
    seccomp.read,
    {"defaultAction", "syscalls"},
    lambda root: _having("defaultAction")(root) and "SCMP_" in root.value["defaultAction"].written,
)
OCI = Format(oci.read, {"ociVersion"}, _having("ociVersion+root"))
INSPECT = Format(inspect.read, {"HostConfig"}, _having("HostConfig+Config"))
CODEX = Format(
    codex.read,
    codex.KEYS | {"model", "model_provider", "model_providers", "mcp_servers", "profiles"},
    _having(*codex.KEYS, "profiles.*.sandbox_mode", "permissions.*.filesystem"),
    r"\.?codex/config\.toml",
)
# The formats that are written in YAML or JSON. A workflow may be named as a Compose file is.
STRUCTURED = (
    PIPELINE, KUBERNETES, COMPOSE, DEVCONTAINER, CLAUDE, SANDBOX_RUNTIME, SECCOMP, OCI, INSPECT,
)  # fmt: skip


def is_of_agent(path: str) -> bool:
    """Whether a file's path is that of an agent's settings."""
    return any(each.is_named_by(path) for each in (CLAUDE, SANDBOX_RUNTIME, CODEX))


def named_by(path: str) -> Format | None:
    """The format that a file's path alone tells."""
    whole = os.path.abspath(path)
    return next((each for each in (*STRUCTURED, CODEX) if each.is_named_by(whole)), None)


def of(root: Node, named: Format | None, *, is_json: bool, found: bool) -> Format | None:
    """A document's format. In a file that was `found` in a folder, single keys do not tell it."""
    keys = root.value if isinstance(root.value, dict) else ()
    possible = [each for each in STRUCTURED if is_json or not each.is_json]
    by_keys = [each for each in possible if not each.keys.isdisjoint(keys)]
    evident = [each for each in possible if each.is_evident(root)]
    if named is COMPOSE and COMPOSE not in by_keys:  # other programs use such names too
        named = None
    if named is PIPELINE or (named and not evident):
        return named
    formats = evident or ([] if found else by_keys)
    if len(formats) > 1:
        raise root.fault("has the keys of two formats; keep one")
    return formats[0] if formats else None
