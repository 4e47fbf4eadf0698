import subprocess

import pytest

from fumehood import ProcessPlugin
from fumehood.agents.tools.search import matching, tool, walk

TREE = {
    ".gitignore": "*.log\n!keep.log\n/build/\nsrc/gen/**\r\n",
    ".git/info/exclude": "private\n",
    "src/.gitignore": "local*\n!*.log\n",
    **dict.fromkeys(["a.log", "keep.log", "private", ".hidden", "local", "build/a.py"], "hit\n"),
    **dict.fromkeys(["src/a.py", "src/b.log", "src/local.py", "src/private"], "hit\n"),
    **dict.fromkeys(["src/build/a.c", "src/gen/a.py", "src/gen/deep/b.py", "t/a b.h"], "hit\n"),
}


@pytest.fixture
def repository(tmp_path):
    subprocess.run(["git", "init", "-q", tmp_path], check=True)
    for name, content in TREE.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(content)
    return tmp_path


@pytest.fixture
def found(open_builtin, checked, repository):
    call = checked(ProcessPlugin.with_context(open_builtin(workspace=repository), groups="files"))
    return lambda **given: [m["path"] for m in call("search_files", **given).data["matches"]]


@pytest.mark.parametrize("entries_at_once", [1, 10_000])
def test_it_sees_what_git_sees(found, repository, monkeypatch, entries_at_once):
    monkeypatch.setattr(walk, "_TREE_ENTRIES", entries_at_once)
    for path in (".", "src"):
        listing = ["git", "-C", repository, "ls-files", "-zo", "--exclude-standard", path]
        wanted = subprocess.check_output(listing, text=True).split("\0")[:-1]
        assert found(path=path) == wanted
        assert found(path=path, pattern="^hit$") == [n for n in wanted if "gitignore" not in n]


def test_what_is_ignored_can_be_asked_for(found):
    assert len(found(pattern="hit", ignored=True)) == 14
    assert found(pattern="hit", path="build") == ["build/a.py"]
    assert found(pattern="hit", path="src/gen/deep") == ["src/gen/deep/b.py"]
    assert found(pattern="hit", path="a.log") == ["a.log"]


def test_globs(found):
    assert found(glob="*.{c,h}") == ["src/build/a.c", "t/a b.h"]
    assert found(glob="./src/*.py") == found(glob="src/*.py", path="src") == ["src/a.py"]
    assert found(glob="build/**", path="src") == ["src/build/a.c"]
    assert found(glob="!src", pattern="hit") == [".hidden", "keep.log", "local", "t/a b.h"]


def test_lines_on_every_runtime(box, checked):
    call = checked(ProcessPlugin.with_context(box, groups="files"))
    box.files.write("s/a", "\ufeffone\r\n\r\n  Two\x1b\r\n")
    box.files.write("s/b", "é\ntwo".encode("utf-16"))
    box.files.write("s/binary", b"two\0")
    box.files.write("s/long", "x" * 5000 + "two" + "y" * 5000)
    assert call("search_files", path="s", pattern=r"(?i)^one$|^\s*two").text == (
        "s/a:1:one\ns/a:3:  Two\\x1b\ns/b:2:two"
    )
    assert call("search_files", path="s", pattern="twoy").text == (
        f"s/long:1:...{'x' * 100}two{'y' * 197}..."
    )
    assert call("search_files", path="s", pattern="three").text == "[no match in 4 files]"


def test_a_reply_says_what_it_left_out(sandbox, call):
    sandbox.run_command("seq 500 > a; echo b > .gitignore; echo x > b", check=True)
    many = call("search_files", pattern=r"\d").data
    assert (len(many["matches"]), many["truncated"]) == (200, True)
    assert "ignored=true adds the 1" in call("search_files", pattern="x").text
    assert "not a regular expression" in call("search_files", pattern="f(").text
    assert "No such file" in call("search_files", pattern="x", path="nowhere").text
    assert "over 100 patterns" in call("search_files", glob="{a,b}" * 30).text
    late = call("search_files", pattern="x", timeout_secs=1e-9).data
    assert late["truncated"]
    assert "raise timeout_secs" in late["notes"][0]


def test_a_hostile_tree_or_pattern_cannot_hang_it(sandbox, call, monkeypatch):
    monkeypatch.setattr(matching, "LINE_SECONDS", 0.05)
    script = """mkfifo pipe; ln -s . loop; ln -s /dev/zero zero; truncate -s 17M huge
        mkdir -p big $(printf 'd/%.0s' $(seq 120)); truncate -s 1M big/.gitignore
        printf 'needle' > $'z\\e\\n\\xff'; printf 'a%.0s' $(seq 60) > slow; echo ! >> slow
        name=$(printf 'n%.0s' $(seq 250)); for _ in $(seq 20); do mkdir $name; cd $name; done"""
    sandbox.run_command(script, check=True)
    reply = call("search_files", pattern="needle|(a|aa)+$").data
    assert [match["path"] for match in reply["matches"]] == ["z\\x1b\\n\ufffd"]
    assert [note.rpartition(": ")[2] for note in reply["notes"]] == [
        "File too large",
        "over 100 folders deep",
        "over 16 MiB",
        "File name too long",
        "the pattern is too slow on line 1",
    ]
    monkeypatch.setattr(tool, "MAX_SLOW_FILES", 1)
    assert "avoid nested repeats" in call("search_files", pattern="(a|aa)+$", path="slow").text
