import os

import pytest


@pytest.fixture
def home(tmp_path, monkeypatch):
    """A home with a project in it. Files get the usual modes, whatever the umask was."""
    before = os.umask(0o022)
    (tmp_path / "home/src/app").mkdir(parents=True)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    yield tmp_path / "home"
    os.umask(before)
