"""Loads a fumehood policy with each file of its `extends` chain, from the disk or a commit."""

import os
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from fumehood.policies.audit.files import DISK, Files
from fumehood.policies.document import Document, parse
from fumehood.policies.errors import PolicyError
from fumehood.policies.load import MAX_CHAIN, extend, resolve
from fumehood.policies.model import Policy, as_policy
from fumehood.policies.presets import PRESETS
from fumehood.policies.resolved import NO_BASE
from fumehood.policies.schema import PolicyKeys

_TABLE_KEYS = {
    *("workspace", "read", "write", "hide", "toolchains", "scratch", "root", "mode", "allow"),
    *("ask", "deny", "memory", "cpus", "processes", "timeout", "max_timeout", "pass", "set"),
    *("optional", "output"),
}


def is_evident(settings: Mapping[str, Any]) -> bool:
    """Whether a TOML file that was found in a folder is a policy, and no other program's."""
    known = {*PolicyKeys.__annotations__, "ceiling"}
    parent = settings.get("extends")
    if isinstance(parent, str) and parent in (*PRESETS, NO_BASE):
        return True
    own = [key for key in settings if key in known and key != "version"]
    tables = [settings[key] for key in own if isinstance(settings[key], dict)]
    is_marked = (
        isinstance(parent, str)
        or any(
            isinstance(entry, dict) and "from_env" in entry for t in tables for entry in t.values()
        )
        or settings.get("user") in ("default", "root", "image")
        or any(not _TABLE_KEYS.isdisjoint(table) for table in tables)
        or (settings.get("version") == 1 and bool(tables))
    )
    return is_marked and len(own) >= len(settings.keys() - known)


def load(top: Document, files: Files) -> tuple[Policy, list[Document]]:
    """The policy, and the documents of its chain with the base first."""
    if files is not DISK:
        return _from_commit(top, files)
    is_stored = files.is_file(top.name)  # a pipe cannot be opened a second time
    policy = Policy.load(top.name) if is_stored else as_policy(resolve(top))
    bases = policy.files[:-1] if is_stored else policy.files
    return policy, [*(Document.read(os.path.relpath(path), PolicyError) for path in bases), top]


def _from_commit(top: Document, files: Files) -> tuple[Policy, list[Document]]:
    chain = [top]
    while isinstance(parent := chain[0].data.get("extends"), str):
        if parent in (*PRESETS, NO_BASE):
            break
        folder = os.path.dirname(files.real(chain[0].name))
        path = os.path.relpath(files.real(os.path.join(folder, os.path.expanduser(parent))))
        if len(chain) >= MAX_CHAIN or not files.is_file(path):
            raise chain[0].fault(["extends"], f"{parent} is missing, or the chain is a loop")
        text = files.text(path)
        try:
            chain.insert(0, Document(parse(text), path, PolicyError, text))
        except (ValueError, RecursionError) as cause:
            raise PolicyError(f"{path} is not valid TOML: {cause}") from None
    policy = resolve(chain[0])
    for document in chain[1:]:
        own = {key: value for key, value in document.data.items() if key != "extends"}
        policy = extend(policy, replace(document, data=own))
    return as_policy(policy), chain
