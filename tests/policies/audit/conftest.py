import json

import pytest

from fumehood.policies.audit import sources
from fumehood.policies.audit.findings import judge, ranked
from fumehood.policies.audit.rules import STANDARDS
from fumehood.policies.audit.run import Audit


@pytest.fixture
def read(tmp_path, monkeypatch):
    """Reads bytes, text, or data as JSON."""
    monkeypatch.chdir(tmp_path)

    def read(content, name="sample"):
        if not isinstance(content, str | bytes):
            content = json.dumps(content, indent=1)
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return sources.read(name)

    return read


@pytest.fixture
def write(tmp_path, monkeypatch):
    """Writes files into the current folder: text as it is, and data as JSON."""
    monkeypatch.chdir(tmp_path)

    def write(files):
        for name, content in files.items():
            (path := tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            path.write_text(content if isinstance(content, str) else json.dumps(content, indent=1))

    return write


@pytest.fixture
def run():
    """Audits files and folders, alone or against an older version."""

    def run(*names, against=None, excluded=()):
        result = Audit(excluded)
        result.read(names, lambda policy: policy)
        result.compare(against) if against else result.judge(STANDARDS)
        return result

    return run


@pytest.fixture
def audit(read):
    def audit(content, *standards, name="sample"):
        return ranked(judge(read(content, name).subjects, standards or STANDARDS))

    return audit
