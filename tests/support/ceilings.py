"""A ceiling of the test's own."""

import pytest


class CeilingFile:
    def __init__(self, path, monkeypatch):
        self.path, self._monkeypatch = path, monkeypatch

    def __call__(self, *lines):
        """Put these lines in force. As any policy, they extend `baseline` unless they say not."""
        self.path.write_text("\n".join(lines or ['extends = "baseline"']) + "\n")
        self._monkeypatch.setenv("FUMEHOOD_CEILING", str(self.path))

    def lift(self):
        self._monkeypatch.delenv("FUMEHOOD_CEILING")

    def at(self, line, key):
        """How a refusal names a key, and a line of this file."""
        return f"{self.path}, line {line}: {key}: "


@pytest.fixture
def ceiling(tmp_path_factory, monkeypatch):
    return CeilingFile(tmp_path_factory.mktemp("ceiling") / "ceiling.toml", monkeypatch)
