import os

import pytest

from fumehood.capabilities.files.beneath import Beneath
from fumehood.runtimes.hostfs import openat2

DEEP = "/".join("d" * 40)


@pytest.mark.parametrize("has_the_call", [True, False])
def test_a_deep_folder_is_opened_through_no_link(tmp_path, monkeypatch, has_the_call):
    if not has_the_call:
        monkeypatch.setattr(openat2, "_SYS_OPENAT2", -1)  # which fails as on an old kernel
    (tmp_path / "real" / DEEP).mkdir(parents=True)
    (tmp_path / "link").symlink_to("real")
    (tmp_path / "real" / DEEP / "last").symlink_to(".")
    with Beneath(str(tmp_path)) as tree:
        descriptor = tree.open_folder(f"real/{DEEP}")
        assert os.path.samestat(os.fstat(descriptor), (tmp_path / "link" / DEEP).stat())
        assert not os.get_inheritable(descriptor)
        os.close(descriptor)
        for name in (f"link/{DEEP}", f"real/{DEEP}/last"):
            with pytest.raises(NotADirectoryError):
                tree.open_folder(name)
        with pytest.raises(FileNotFoundError):
            tree.open_folder(f"real/{DEEP}/missing")
