"""The parser and the editor of git's config, with real git as the oracle."""

import os
import re
import subprocess
import time

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fumehood.runtimes.git.config_syntax import ConfigSyntaxError, parse, with_values

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=300)

PIECES = [
    *("[a]", "[A.b]", '[a "B"]', '[a "\\"\\x"]', '[ "s"]', "[]", "[", "]", "k", "K-2", "k = ", "="),
    *("\n", "\n", "\r\n", "\r", " ", "\t", "\f", '"', "\\", "\\\n", "\\n", "#", ";", "é", "_", "."),
]
LINES = [
    *("[a]\n", "[a]", '[a "B"]\r\n', "[A.b] # c\n", "[c]\n", "# note\n", "\n", " ", "\tk = 1\n"),
    *("k=2 ; why\n", "\tj\n", "j = a\\\n b\r\n", 'k = "x;" \n', "k = 1\\\n\n"),
]
ENDINGS = ["", "k", "k = z", "k = z\\", "k = z\\\\", "k = z\\\r\n", "# end\\", "k = z #\\", "j=\r"]
noise = st.lists(st.sampled_from(PIECES), max_size=12).map("".join)
valid = st.tuples(
    st.sampled_from(["", "\ufeff"]),
    st.lists(st.sampled_from(LINES), max_size=8).map("".join),
    st.sampled_from(ENDINGS),
).map("".join)


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    return tmp_path_factory.mktemp("syntax") / "config"


def listed_by_git(file, text):
    file.write_bytes(os.fsencode(text))
    done = subprocess.run(["git", "config", "-f", file, "--list", "-z"], capture_output=True)
    if done.returncode:
        return None
    entries = (entry.partition("\n") for entry in os.fsdecode(done.stdout).split("\0")[:-1])
    return [(key, value if has_value else None) for key, has_value, value in entries]


def listed(text):
    try:
        return [(setting.key, setting.value) for setting in parse(text)]
    except ConfigSyntaxError:
        return None


def by_key(pairs):
    values = {}
    for key, value in pairs:
        values.setdefault(key, []).append(value)
    return values


def with_plain_blanks(pairs):
    """Git before 2.45 reads an unquoted tab or return inside a value as a space."""
    return pairs and [(key, value and re.sub("[\t\r]", " ", value)) for key, value in pairs]


@seeded
@given(st.one_of(valid, noise, noise.map("[a]\nk = ".__add__), noise.map("\ufeff[a]".__add__)))
def test_the_parser_reads_what_git_reads(file, text):
    assert with_plain_blanks(listed(text)) == with_plain_blanks(listed_by_git(file, text))


def test_a_setting_has_its_parts():
    (setting,) = parse('[Remote "Or.igin"] URL = x\0y')
    assert setting[:5] == ("remote.Or.igin.url", "remote", "Or.igin", "url", "x")


def test_a_nul_cannot_cut_a_key_short():
    assert listed('[core "pager\0"]\nx = evil\n') is None


@seeded
@given(
    valid,
    st.dictionaries(
        st.sampled_from(["a.k", "a.j", "a.B.k", "a.b.k", "c.k", "k", 'n.x"] [\\.k', "n..k"]),
        st.lists(st.one_of(st.sampled_from([None, "1", "2"]), noise), max_size=3),
    ),
)
def test_an_edit_sets_its_keys_and_no_others(file, text, changes):
    edited = with_values(text, changes)
    expected = {key: new for key, new in {**by_key(listed(text)), **changes}.items() if new}
    assert by_key(listed(edited)) == expected
    assert with_plain_blanks(listed_by_git(file, edited)) == with_plain_blanks(listed(edited))
    assert edited.count("# note") == text.count("# note")
    assert with_values(edited, changes) == edited


@pytest.mark.parametrize(
    "text",
    [
        "",
        "[a]\n\tk = 1\n",
        "[a]\n\tk = 1",
        "[a] k = 1\n[b]\n\tx = 1\n",
        "# top\n[a]\n\tk = 1\n\n[b]\n\tx = 1\n",
        "[b]\n\tx = 1\n\n[a]\n\tk = 1 # why\n\n[c]\n\ty = 1\n",
        "[a]\n    k=1\n    j=2\n# about b\n[b]\n[a]\n",
        "[b]\n[a]\n\tk = 1\n[a]\n[c]\n",
        "[a]\r\n\tk = 1\r\n\tj = 2\r\n",
    ],
)
@pytest.mark.parametrize(
    ("key", "value"),
    [("a.k", "new"), ("a.k", None), ("a.newName", " x;"), ('Z.s"\\.k', 'a\t"b"\n'), ("b.k", "")],
)
def test_an_edit_gives_the_bytes_that_git_gives(file, text, key, value):
    file.write_bytes(text.encode())
    arguments = ["--unset-all", key] if value is None else [key, value]
    subprocess.run(["git", "config", "-f", file, *arguments])
    assert with_values(text, {key: [] if value is None else [value]}) == file.read_bytes().decode()


@pytest.mark.parametrize(
    ("key", "value"), [("a.b\n[c].k", "1"), ("a].k", "1"), ("a.k = 1", "1"), ("a.k", "\0")]
)
def test_what_no_config_can_hold_is_refused(key, value):
    with pytest.raises(ValueError, match="git config"):
        with_values("", {key: [value]})


@pytest.mark.parametrize("piece", [" ", '"', "\\\n", "\nk=1", "\n[a]", '\n[a "', "\n#", "\\\\"])
def test_hostile_text_takes_linear_time(piece):
    text = "[a]\nk = " + piece * 50_000
    start = time.process_time()
    if listed(text):
        with_values(text, {"a.k": ["1", "2"] * 10_000})
    assert time.process_time() - start < 3
