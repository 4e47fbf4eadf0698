import os
import random

import pytest

from fumehood.capabilities.workspace.review import lines, patch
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
    for side in (old, new):
        content = b"".join(side) + chance.choice([b"", b"", b"", b"end", b"\0", b"\xff"])
        link = patch.PatchFile("120000", chance.choice([b"t", b"\xfe"]))
        files = [patch.PatchFile(mode, content) for mode in ["100644"] * 6 + ["100755"]]
        yield chance.choice([*files, link, None])


def put(path, side):
    if side and side.mode == "120000":
        os.symlink(side.content, path)
    elif side:
        path.write_bytes(side.content)
        path.chmod(int(side.mode[3:], 8))


def test_git_applies_any_patch(tmp_path):
    on_host(tmp_path, "mkdir old new")
    chance, text = random.Random(1), ""
    for number in range(600):
        name, (old, new) = f"{number}{chance.choice(NAMES)}", random_pair(chance)
        put(tmp_path / "old" / name, old)
        put(tmp_path / "new" / name, new)
        text += "".join(patch.patch(name, old, new))
    (tmp_path / "patch").write_bytes(text.encode())
    on_host(tmp_path / "old", "git apply --whitespace=nowarn ../patch")
    assert tree_of(tmp_path / "old", True) == tree_of(tmp_path / "new", True)


def text_with(count, edits):
    return b"".join(edits.get(number, b"%d\n" % number) for number in range(count))


@pytest.mark.parametrize(
    ("count", "edited", "hunks"), [(11_000, [0, 10_999], 2), (9_900, range(0, 9_900, 2), 1)]
)
def test_a_long_file_shows_only_its_edits(count, edited, hunks):
    new = text_with(count, dict.fromkeys(edited, b"x\n"))
    found = lines.hunks(text_with(count, {}), new).splitlines()
    counts = [sum(line.startswith(mark) for line in found) for mark in (b"@@", b"-", b"+")]
    assert counts == [hunks, len(edited), len(edited)]


def test_edits_merge_unless_they_share_a_line():
    chance, base = random.Random(2), text_with(12, {})
    for _ in range(300):
        ours, theirs = (
            {n: b"%s%d\r\n" % (side, n) for n in chance.sample(range(12), chance.randint(0, 3))}
            for side in (b"ours", b"theirs")
        )
        merged = lines.merge(base, text_with(12, ours), text_with(12, theirs))
        assert merged == (None if ours.keys() & theirs else text_with(12, ours | theirs))
        if merged:
            assert lines.merge(base, merged, text_with(12, theirs)) == merged


@pytest.mark.parametrize(
    ("base", "ours", "theirs", "merged"),
    [
        (b"a\nb\n", b"x\na\nb\n", b"a\nb\ny", b"x\na\nb\ny"),
        (b"a\nb\nc\n", b"b\nc\n", b"a\nb\n", b"b\n"),
        (b"a\nb\nc\n", b"A\nb\nc\n", b"A\nb\nC\n", b"A\nb\nC\n"),
        (b"a\n", b"a\nx\n", b"a\ny\n", None),
        (b"a\nb\n", b"a\nB", b"a\nb\nc\n", None),
        (b"a\n\0\nb\n", b"A\n\0\nb\n", b"a\n\0\nB\n", None),
    ],
)
def test_insertions_deletions_and_binary_files(base, ours, theirs, merged):
    assert lines.merge(base, ours, theirs) == lines.merge(base, theirs, ours) == merged
