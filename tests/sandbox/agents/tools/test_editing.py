import asyncio
import random

import pytest

from fumehood import ProcessPlugin, UsageError
from fumehood.agents.tools.editing import EditFile, edited

SOURCE = "".join(f"def step_{n}(value):\n\treturn value + {n}\n\n" for n in range(300)).encode()


def edit(data, old, new, **more):
    return edited(data, EditFile(path="a", old=old, new=new, **more))[0]


@pytest.mark.parametrize("ending", ["\n", "\r\n"])
@pytest.mark.parametrize(
    ("encoding", "mark"),
    [("utf-8", ""), ("utf-8", "\ufeff"), ("utf-16-le", "\ufeff"), ("utf-16-be", "\ufeff")],
)
def test_endings_and_encoding_stay(encoding, mark, ending):
    def saved(text):
        return (mark + text.replace("\n", ending)).encode(encoding)

    for old in ("é\nb", "é\r\nb", f"{mark}é\nb"):
        assert edit(saved("é\nb\nc"), old, "ü\n\nd") == saved("ü\n\nd\nc")
    assert edit(saved("a\nc"), "c", "c\nd\n") == saved("a\nc\nd\n")


def test_mixed_endings_change_only_inside_the_edit():
    assert edit(b"x\r\nx\ny\r\n", "x", "1\n2", all=True) == b"1\r\n2\r\n1\n2\ny\r\n"


def test_an_edit_is_str_replace_but_for_line_endings():
    chance = random.Random(1)
    for _ in range(500):
        text, old, new = ("".join(chance.choices("ab\n", k=size)) for size in (30, 2, 3))
        if old in text:
            crlf = f"{text}\n".replace("\n", "\r\n").encode()
            wanted = f"{text}\n".replace(old, new).replace("\n", "\r\n").encode()
            assert edit(crlf, old, new, all=True) == wanted


def test_another_encoding_is_kept_and_never_guessed():
    data = "café = 1\n".encode("cp1252")
    assert edit(data, "= 1", "= 2") == "café = 2\n".encode("cp1252")
    with pytest.raises(UsageError, match="Name its encoding"):
        edit(data, "1", "'ü'")
    assert edit(data, "café", "thé", encoding="cp1252") == "thé = 1\n".encode("cp1252")
    for encoding, new in [("cp1252", "日本"), ("nope", "x"), ("zlib", "x"), ("utf-8-sig", "x")]:
        with pytest.raises(UsageError, match="cannot be edited as"):
            edit(data, "1", new, encoding=encoding)


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ("def step_77(value):\n    return value + 77", "x", "Only spaces.*\n232\tdef step_77"),
        ("def step_77(val):\n\treturn val + 77", "x", "nearest match:\n232\tdef step_77"),
        ("stpe_123(value)", "x", "nearest match:\n370\tdef step_123"),
        ("232\tdef step_77(value):\n233\t\treturn", "x", "Leave out the line numbers"),
        ("def stage_5(", "def step_5(", "at line 16, so the edit may have been made"),
        ("import os", "x", "Nothing in it is close"),
        ("value + 29", "x", "occurs 11 times, at lines 89, 872, .*all=true"),
        ("\n\n\n", "x", "not in the file"),
        ("step_1(", "step_1(", "nothing to change"),
    ],
)
def test_a_miss_says_what_to_do(old, new, said):
    with pytest.raises(UsageError, match=said):
        edit(SOURCE, old, new)


def test_overlapping_text_is_ambiguous_and_sizes_are_bounded():
    with pytest.raises(UsageError, match="occurs 2 times"):
        edit(b"aaa", "aa", "b")
    with pytest.raises(UsageError, match="not in the file"):
        edit(b"", "aa", "b")
    with pytest.raises(UsageError, match="16 MiB"):
        edit(b"a" * 1000, "a", "b" * 100_000, all=True)


def test_edits_at_once_all_land_and_keep_the_mode(sandbox, call):
    sandbox.run_command("seq -f '<%g>' 8 > a; chmod 750 a", check=True)
    plugin = ProcessPlugin.with_context(sandbox, groups="files")

    async def main():
        edits = [{"path": "a", "old": f"<{n}>", "new": f"[{n}]"} for n in range(1, 9)]
        return await asyncio.gather(*(plugin.acall("edit_file", edit) for edit in edits))

    assert (
        asyncio.run(main())[0].text == "replaced 1 occurrence, at line 1:\n1\t[1]\n2\t<2>\n3\t<3>"
    )
    assert call("edit_file", path="a", old="]", new=")", all=True).data["replacements"] == 8
    assert sandbox.files.stat("a").mode == 0o750
    assert call("edit_file", path="a", old="]", new=")").text.startswith("a is unchanged")
