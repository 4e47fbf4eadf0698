"""The formats other than a policy, and how a file's name and keys tell which one it has."""

import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

from fumehood.policies.audit.model import Subject
from fumehood.policies.audit.origin import Origin
from fumehood.policies.audit.readers import (
    claude,
    codex,
    compose,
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


KUBERNETES = Format(kubernetes.read, {"apiVersion", "kind"}, _having("apiVersion+kind"))
DEVCONTAINER = Format(
    devcontainer.read,
    devcontainer.KEYS,
    _having("runArgs+image", "runArgs+build", "dockerComposeFile+service"),
    r"\.?devcontainer\.json",
)
CODEX = Format(
    codex.read,
    codex.KEYS | {"model", "model_provider", "model_providers", "mcp_servers", "profiles"},
    _having(*codex.KEYS, "profiles.*.sandbox_mode"),
    r"\.?codex/config\.toml",
)
# The formats that are written in YAML or JSON.
STRUCTURED = (
    KUBERNETES,
    DEVCONTAINER,
    Format(oci.read, {"ociVersion"}, _having("ociVersion+root")),
    Format(inspect.read, {"HostConfig"}, _having("HostConfig+Config")),
    Format(
        compose.read,
        {"services", "include"},
        _having(*(f"services.*.{key}" for key in ("image", "build", "extends", "privileged"))),
        r"(docker-|podman-)?compose([.-][^/]*)?\.ya?ml",
    ),
    Format(
        seccomp.read,
        {"defaultAction", "syscalls"},
        lambda root: _having("defaultAction")(root) and "SCMP_" in root["defaultAction"].written,
    ),
    Format(
        claude.read,
        claude.KEYS,
        _having("sandbox.enabled+permissions", *(f"sandbox.{key}" for key in claude.OWN_KEYS)),
        r"\.claude/settings(\.local)?\.json|managed-settings\.json",
    ),
    Format(
        sandbox_runtime.read,
        {"network", "filesystem"},
        _having("network.allowedDomains+filesystem"),
        r"\.?srt-settings\.json",
    ),
    Format(
        script.read_pipeline,
        set(),
        _having(),
        r"\.github/workflows/[^/]+\.ya?ml|\.gitlab-ci\.yml",
    ),
)


def is_of_agent(path: str) -> bool:
    """Whether a file's path is that of an agent's settings."""
    readers = (claude.read, codex.read, sandbox_runtime.read)
    return any(each.read in readers and each.is_named_by(path) for each in (*STRUCTURED, CODEX))
