import pytest

from fumehood.files.beneath import Beneath
from fumehood.workspace import judge


@pytest.mark.parametrize(
    ("text", "runs"),
    [
        ('[core]\n\tbare = false\n[remote "o"]\n\turl = git@example.com:a/b\n', False),
        ("# note\n[User]\nName = A\n", False),
        ("[core]\nfsmonitor = x\n", True),
        ("[core] pager = x\n", True),
        ("[include]\npath = ../x\n", True),
        ('[remote "o"]\nurl = ext::sh -c x\n', True),
        ('[remote "o"]\nuploadpack = x\n', True),
        ("[core]\nworktree = /etc\n", True),
        ("[alias]\n[user]\nname = a\\\n[color]\npager = x\n", True),
        ("#" * judge.MAX_TEXT + "\n[core]\npager = x\n", True),
    ],
    ids=range(10),
)
def test_a_config_is_judged_by_what_it_can_run(tmp_path, text, runs):
    (tmp_path / ".git").mkdir()
    (tmp_path / ".git/config").write_text(text)
    with Beneath(str(tmp_path)) as tree:
        role = judge.role(tree, ".git/config")
        assert bool(judge.hazards(tree, tree.entry(".git/config"), role)) == runs
