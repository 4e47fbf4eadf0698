import contextlib
import warnings

import pytest

from fumehood import Policy, SandboxConfig, SandboxContext
from fumehood.runtimes.landlock import kernel


@pytest.fixture
def open_landlock(monkeypatch):
    """Landlock is capped at Ubuntu 24.04's, which cannot scope signals or abstract sockets."""
    capped = min(kernel.abi(), 4)
    monkeypatch.setattr(kernel, "abi", lambda: capped)
    with contextlib.ExitStack() as stack, warnings.catch_warnings(action="ignore"):

        def open_one(workspace=None, **keys):
            config = SandboxConfig(runtime="landlock", policy=Policy(**keys), workspace=workspace)
            return stack.enter_context(SandboxContext(config))

        yield open_one
