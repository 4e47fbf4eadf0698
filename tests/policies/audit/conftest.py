import json

import pytest

from fumehood.policies.audit import sources
from fumehood.policies.audit.findings import judge, ranked
from fumehood.policies.audit.rules import STANDARDS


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
def audit(read):
    def audit(content, *standards, name="sample"):
        return ranked(judge(read(content, name).subjects, standards or STANDARDS))

    return audit
