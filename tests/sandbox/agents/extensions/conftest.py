import contextlib

import pytest

from fumehood import Policy
from fumehood.agents.extensions.sync import LeaseManager
from support.extensions import write_extension


@pytest.fixture
def open_manager():
    with contextlib.ExitStack() as stack:
        yield lambda **options: stack.enter_context(LeaseManager(**options))


@pytest.fixture
def manager(open_manager):
    return open_manager()


@pytest.fixture
def journal(tmp_path):
    """The methods that extensions were sent, as they themselves wrote them down."""
    path = tmp_path / "journal/methods"
    path.parent.mkdir()
    path.touch()
    return path


@pytest.fixture
def heard(journal):
    return lambda: journal.read_text().split()


@pytest.fixture
def load(manager, tmp_path, journal):
    """`answers` holds, by method, the code whose value the extension answers with."""

    def load(answers=None, *, name="demo", into=manager, **manifest):
        return into.register(
            write_extension(tmp_path / name, **manifest),
            policy=Policy(extends="restricted", filesystem={"write": [str(journal.parent)]}),
            settings={"journal": str(journal), **(answers or {})},
            runtime="builtin",
        )

    return load
