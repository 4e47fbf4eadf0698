"""pytest fixtures. Every pytest run loads this file, so it imports little."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from fumehood.api.sync_context import SandboxContext
    from fumehood.base.settings.config import SandboxConfig


@pytest.fixture
def fumehood_config(tmp_path: Path) -> "SandboxConfig":
    """The settings of `fumehood_sandbox`: yours, with `tmp_path` as the workspace."""
    # Imported late: a pytest run that uses no sandbox should not load fumehood.
    from fumehood.base.settings.config import SandboxConfig  # noqa: PLC0415

    return SandboxConfig(workspace=tmp_path)


@pytest.fixture
def fumehood_sandbox(fumehood_config: "SandboxConfig") -> "Iterator[SandboxContext]":
    """A sandbox of the test's own, which is removed afterwards."""
    # Imported late: a pytest run that uses no sandbox should not load fumehood.
    from fumehood.api.sync_context import SandboxContext  # noqa: PLC0415

    with SandboxContext(fumehood_config) as box:
        yield box
