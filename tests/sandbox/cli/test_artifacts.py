import json

import pytest


@pytest.mark.parametrize(("ending", "code"), [("exit 3", 3), ("sleep 50", 124)])
def test_collects_after_a_failure_or_a_timeout(cli, tmp_path, ending, code):
    script = f"mkdir d; echo x > d/a.xml; touch b.txt; ln -s /etc/passwd c.xml; {ending}"
    out = tmp_path / "out"
    arguments = ("--no-workspace", "--timeout", "1s", "--collect", "**/*.xml", "--out", out)
    done = cli("run", "--json", *arguments, "-c", script)
    assert (done.returncode, json.loads(done.stdout)["collected"]) == (code, ["d/a.xml"])
    assert {path.name for path in out.rglob("*")} == {"d", "a.xml"}
    assert (out / "d/a.xml").read_text() == "x\n"
    assert b"not collected: c.xml" in done.stderr


def test_collecting_a_file_onto_itself_keeps_it(cli):
    done = cli("run", "--collect", "big", "--out", ".", "-c", "head -c 9000000 /dev/zero > big")
    assert (done.returncode, (cli.workspace / "big").stat().st_size) == (0, 9_000_000)


def test_says_when_nothing_matches(cli):
    done = cli("run", "--collect", "*.xml", "--out", "out", "true")
    assert done.returncode == 0
    assert b"no file was collected for *.xml" in done.stderr
