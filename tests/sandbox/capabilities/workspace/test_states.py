import errno

import pytest

from fumehood.capabilities.files.beneath import Beneath
from fumehood.capabilities.workspace.host_files import states


def test_a_file_that_grew_is_read_whole_or_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(states, "MAX_GUARDED_BYTES", 100_000)
    (file := tmp_path / "file").write_bytes(b"x")
    with Beneath(str(tmp_path)) as tree:
        earlier = tree.entry("file")
        file.write_bytes(b"x" * 100_000)
        assert len(states.state_of(tree, earlier).content) == 100_000
        file.write_bytes(b"x" * 100_002)
        with pytest.raises(OSError, match="over") as raised:
            states.state_of(tree, earlier)
    assert raised.value.errno == errno.EFBIG
