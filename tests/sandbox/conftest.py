import contextlib

import pytest

from fumehood import FumehoodError, SandboxContext
from fumehood.state.folder import open_store
from fumehood.state.registry import sandboxes


@pytest.fixture
def state_dir(tmp_path_factory, monkeypatch):
    """A state folder of the test's own, whose detached sandboxes are removed afterwards."""
    folder = tmp_path_factory.mktemp("own-state")
    monkeypatch.setenv("FUMEHOOD_STATE_DIR", str(folder))
    monkeypatch.setenv("FUMEHOOD_RUNTIME", "builtin")
    yield folder
    with contextlib.suppress(FumehoodError):
        for record in sandboxes.select(open_store(folder).db, "name IS NOT NULL"):
            with contextlib.suppress(FumehoodError):
                SandboxContext.connect(record.name, state_dir=folder).remove()
