"""The frameworks have an environment of their own: `scripts/test-frameworks` runs their tests."""

from importlib.util import find_spec

import pytest

from support.building import base_image  # noqa: F401
from support.web import web  # noqa: F401

FRAMEWORKS = ("inspect_ai", "deepagents", "pydantic_ai", "harbor", "swerex")
collect_ignore = [f"test_{name}.py" for name in FRAMEWORKS if not find_spec(name)]


@pytest.fixture(scope="module")
def anyio_backend():
    return "asyncio"
