import os
import random

import pytest

from fumehood.capabilities.workspace.review import patch
from support.trees import on_host, tree_of

NAMES = ["plain", "two words", "end ", 'q"\\', "tab\t", "new\nline", "é", "\udcff", "-x"]


def random_lines(chance):
    return chance.choices([b"a\n", b"b\n", b"\n", b"-- x\r\n", b"\\ y\n"], k=chance.randint(0, 40))


def random_pair(chance):
    old = random_lines(chance)
    new = list(old)
    for _ in range(chance.randint(0, 3)):
        at = chance.randint(0, len(new))
        new[at : at + chance.randint(0, 2)] = random_lines(chance)[:2]
    for lines in (old, new):
        content = b"".join(lines) + chance.choice([b"", b"", b"", b"end", b"\0", b"\xff"])
        link = patch.PatchFile("120000", chance.choice([b"t", b"\xfe"]))
        files = [patch.PatchFile(mode, content) for mode in ["100644"] * 6 + ["100755"]]
        yield chance.choice([*files, link, None])


def put(path, side):
    if side and side.mode == "120000":
        os.symlink(side.content, path)
    elif side:
        path.write_bytes(side.content)
        path.chmod(int(side.mode[3:], 8))


@pytest.mark.parametrize("most_matched", [10_000, 5])
def test_git_applies_any_patch(tmp_path, monkeypatch, most_matched):
    monkeypatch.setattr(patch, "_MAX_MATCHED", most_matched)
    on_host(tmp_path, "mkdir old new")
    chance, text = random.Random(most_matched), ""
    for number in range(600):
        name, (old, new) = f"{number}{chance.choice(NAMES)}", random_pair(chance)
        put(tmp_path / "old" / name, old)
        put(tmp_path / "new" / name, new)
        text += "".join(patch.patch(name, old, new))
    (tmp_path / "patch").write_bytes(text.encode())
    on_host(tmp_path / "old", "git apply --whitespace=nowarn ../patch")
    assert tree_of(tmp_path / "old", True) == tree_of(tmp_path / "new", True)
