"""Finds an operation by name, importing the modules that offer them only as far as needed."""

import importlib
from collections.abc import Callable, Coroutine
from typing import Any

from fumehood.holder.sandbox import operations
from fumehood.policies.errors import UsageError

_MODULES = (
    "fumehood.holder.command_operations",
    "fumehood.holder.shell_operations",
    "fumehood.capabilities.files.operations",
    "fumehood.capabilities.workspace.operations",
    "fumehood.holder.signal_relay",
    "fumehood.capabilities.network.operations",
)


def find_operation(name: str) -> Callable[..., Coroutine[Any, Any, Any]]:
    for module in _MODULES:
        if name in operations:
            break
        importlib.import_module(module)
    if name not in operations:
        raise UsageError(
            f"this sandbox is held by an older fumehood, which cannot do {name!r}; make it anew"
        )
    return operations[name]
