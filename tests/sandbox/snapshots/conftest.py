import pytest

from support.trees import on_host


@pytest.fixture(autouse=True)
def _own_state(state_dir):
    """Names are the state folder's, so each test has its own."""


@pytest.fixture
def work(tmp_path):
    (folder := tmp_path / "work").mkdir()
    on_host(folder, "echo host >a")
    return folder


@pytest.fixture
def overlay(open_builtin, work):
    return open_builtin({"filesystem": {"workspace": "overlay"}}, workspace=work)
