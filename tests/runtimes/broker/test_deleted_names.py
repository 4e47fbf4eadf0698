"""Names that the sandbox has deleted, or made only for itself, while the host's are unchanged."""

import pytest

# Writing through the old descriptor lifts the whiteout, so the host's folder is in view again.
RENAME_A_REMOVED_FOLDER = """
import os
folder = os.open("pkg", os.O_RDONLY)
os.unlink("pkg/.envrc")
os.rmdir("pkg")
for name in ("tasks.json", ".envrc"):
    os.close(os.open(name, os.O_CREAT | os.O_WRONLY, dir_fd=folder))
os.rename("pkg", ".vscode")
"""


@pytest.fixture
def work(tmp_path):
    (tmp_path / "pkg").mkdir()
    (tmp_path / "pkg/.envrc").write_text("mine")
    return tmp_path


def test_a_folder_whose_deletion_is_held_cannot_be_moved(open_builtin, work):
    with open_builtin(workspace=work) as box:
        result = box.run_command(["python3", "-c", RENAME_A_REMOVED_FOLDER])
    assert not (work / ".vscode").exists()
    assert (work / "pkg/.envrc").read_text() == "mine"
    assert "No such file or directory: 'pkg' -> '.vscode'" in result.stderr


def test_a_folder_cannot_take_the_name_of_the_commands_own_lock(open_builtin, work):
    box = open_builtin(workspace=work)
    result = box.run_command("git init -q; : >.git/config.lock; mkdir .git/config.lock")
    assert "File exists" in result.stderr
    assert box.run_command("true").ok
