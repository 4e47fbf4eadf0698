"""Run untrusted commands and persistent shells in containers.

The public names are those in `__init__.pyi`, and no others. Each is imported when first used.
"""

import importlib
import os

with open(os.path.join(os.path.dirname(__file__), "__init__.pyi")) as _stub:
    _imports = [text.replace("(", "").split() for text in _stub.read().split("\nfrom ")[1:]]
_HOMES = {name: module for module, _, name, *_ in _imports}

__all__ = sorted(_HOMES)


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'fumehood' has no attribute {name!r}")
    return getattr(importlib.import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return __all__
