"""Imports go one way, and the public names all exist."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

import fumehood

ROOT = Path(__file__).parent.parent


@pytest.mark.parametrize(
    ("folder", "allowed"), [("policies", {"policies"}), ("runtimes", {"policies", "runtimes"})]
)
def test_lower_packages_import_nothing_from_above(folder, allowed):
    sources = "\n".join(path.read_text() for path in (ROOT / folder).rglob("*.py"))
    assert set(re.findall(r"(?:from|import) fumehood\b\.?(\w*)", sources)) == allowed


def test_every_public_name_can_be_imported():
    assert [name for name in fumehood.__all__ if getattr(fumehood, name) is None] == []
    assert "SandboxContext" in fumehood.__all__


def test_importing_loads_nothing_heavy():
    code = "import sys; from fumehood import SandboxContext; print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    assert "fumehood.api.context" in loaded
    assert loaded.isdisjoint({"asyncio", "docker", "kubernetes", "mcp", "pydantic", "pyte", "rich"})
