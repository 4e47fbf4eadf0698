"""The frameworks have an environment of their own: `scripts/test-frameworks` runs their tests."""

from importlib.util import find_spec

import pytest

collect_ignore = [
    f"test_{name}.py" for name in ("inspect_ai", "deepagents", "pydantic_ai") if not find_spec(name)
]


@pytest.fixture(scope="module")
def anyio_backend():
    return "asyncio"
