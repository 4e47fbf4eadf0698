import json
import shutil
import signal
import time
from xml.etree import ElementTree

import psutil
import pytest

from fumehood import (
    EnforcementReport,
    Policy,
    PolicyError,
    SandboxConfig,
    SandboxContext,
    UsageError,
)
from fumehood.agents.batch import reports
from fumehood.agents.batch.reading import read_calls
from fumehood.agents.batch.runner import Batch, on_overlay
from fumehood.policies.report import Control
from support.programs import is_alive


def line(name, command, **more):
    call = {"id": name, "tool": "run_command", "arguments": {"command": command, **more}}
    return json.dumps(call, ensure_ascii=False) + "\n"


def test_every_line_is_reported_and_the_xml_is_valid(cli):
    lines = [
        line("noisy <&\x01\uffff", r"printf '\0\33[31m]]><&\357\277\276\377'; exit 3"),
        "{oops\n\n",
        line(7, "echo fine"),
        '{"tool": "nonesuch"}\n',
        line("background", "false", wait=False),
    ]
    done = cli("batch", "-", "--json", "--junit", "new/j.xml", input="".join(lines).encode())
    report = json.loads(done.stdout)
    assert (done.returncode, report["version"], report["ok"]) == (1, 1, False)
    assert [(r["line"], r["status"]) for r in report["results"]] == [
        *[(1, "failed"), (2, "error"), (4, "passed"), (5, "error"), (6, "error")]
    ]
    assert (report["results"][2]["id"], report["results"][2]["data"]["stdout"]) == (7, "fine\n")
    suite = ElementTree.parse(cli.workspace / "new/j.xml").find("testsuite")
    assert [suite.get(key) for key in ("tests", "failures", "errors")] == ["5", "1", "3"]
    cases = suite.findall("testcase")
    assert cases[0].find("failure").get("message") == "line 1: exit code 3"
    assert cases[0].find("system-out").text == "]]><&\ufffd\ufffd"
    assert cases[1].find("error").get("message").startswith("line 2: not JSON")


def test_lines_see_nothing_of_each_other_and_ids_are_not_paths(cli, tmp_path):
    (cli.workspace / "seed").write_text("seed\n")
    (cli.workspace / "out").mkdir()
    (tmp_path / "elsewhere").mkdir()
    (cli.workspace / "out/line-1-up").symlink_to(tmp_path / "elsewhere")
    command = "cat seed >>a.txt; cat seed >>/tmp/t; cp /tmp/t b.txt"
    lines = line("../../up", command) + line(f"{tmp_path}/abs", f"{command}; exit 1")
    options = ("-j", "1", "--collect", "**/*.txt", "--out", "out")
    done = cli("batch", "-", *options, input=lines.encode())
    assert done.stdout.endswith(b"exit code 1\n1 passed, 1 failed, 0 error\n")
    found = list(tmp_path.rglob("*.txt"))
    assert [path.read_text() for path in found] == ["seed\n"] * 4
    assert {path.parent.parent for path in found} == {cli.workspace / "out"}
    assert not (cli.workspace / "out/line-1-up").is_symlink()


def test_a_stopped_batch_reports_and_leaves_nothing(cli, state_dir):
    (cli.workspace / "b").write_text("".join(line(n, "exec sleep 600") for n in range(3)))
    program = cli.start("batch", "b", "-j", "2", "--json")
    tree = []
    while sum(process.info["name"] == "sleep" for process in tree) < 2:
        assert program.poll() is None
        time.sleep(0.05)
        own = {child.pid for child in psutil.Process(program.pid).children(recursive=True)}
        tree = [process for process in psutil.process_iter(["name"]) if process.pid in own]
    program.send_signal(signal.SIGTERM)
    assert json.loads(program.communicate()[0])["counts"] == {"passed": 0, "failed": 0, "error": 3}
    assert program.returncode == 143
    assert not any(map(is_alive, tree))
    assert list(state_dir.glob("sandboxes/*")) == []


def test_the_report_never_overwrites_the_batch(cli):
    (cli.workspace / "b").write_text(line("a", "true"))
    assert cli("batch", "b", "--junit", "./b").returncode == 125
    assert cli("batch", "--junit", "b").returncode == 125
    assert (cli.workspace / "b").read_text() == line("a", "true")


def errors_in(path):
    return ElementTree.parse(path).find("testsuite").get("errors")


def test_a_run_that_cannot_start_leaves_no_earlier_result(cli):
    (cli.workspace / "b").write_text(line("a", "echo green >a.txt"))
    (cli.workspace / "bad.toml").write_text("[nonesuch]")
    report, out = cli.workspace / "j.xml", cli.workspace / "out"
    (out / "line-1-of_another_batch").mkdir(parents=True)
    options = ("--junit", "j.xml", "--collect", "*.txt", "--out", "out")
    assert cli("batch", "b", *options).returncode == 0
    assert cli("batch", "b", *options, "--help").returncode == 0
    assert (errors_in(report), (out / "line-1-a/a.txt").exists()) == ("0", True)
    green, collected = report.read_bytes(), shutil.copytree(out, cli.workspace.parent / "copy")
    for wrong in (["--policy", "bad.toml"], ["--nonesuch"], ["--jobs", "x"], []):
        report.write_bytes(green)
        shutil.copytree(collected, out, dirs_exist_ok=True)
        if not wrong:
            (cli.workspace / "b").unlink()
        assert cli("batch", *wrong, "b", *options).returncode == 125
        assert errors_in(report) == "1"
        assert [path.name for path in out.glob("line-*")] == ["line-1-of_another_batch"]


def test_a_killed_batch_leaves_a_failing_report(cli):
    (cli.workspace / "b").write_text(line("a", "exec sleep 600"))
    report = cli.workspace / "j.xml"
    program = cli.start("batch", "b", "--junit", report)
    while not (report.exists() and report.stat().st_size):
        assert program.poll() is None
        time.sleep(0.02)
    program.kill()
    program.wait()
    assert errors_in(report) == "1"


def test_every_report_names_what_was_not_enforced(monkeypatch):
    def run():
        job = Batch(
            read_calls(line("a", "true").encode()), SandboxConfig(runtime="builtin"), (), None
        )
        job.run(1)
        junit = ElementTree.fromstring(reports.as_junit(job.reports, "b"))
        return (
            reports.as_json(job.reports, "")["not_enforced"].get("limits.memory"),
            "not enforced: limits.memory: no cgroup" in reports.as_lines(job.reports),
            junit.find(".//property[@name='not_enforced.limits.memory']") is not None,
        )

    for enforced, told in ((True, (None, False, False)), (False, ("no cgroup", True, True))):
        found = EnforcementReport("builtin", (Control("limits.memory", enforced, "no cgroup"),))
        monkeypatch.setattr(SandboxContext, "enforcement", found)
        assert run() == told


def test_a_line_gets_the_policys_timeout(cli):
    lines = line("default", "sleep 30") + line("more", "true", timeout_secs=5)
    done = cli("batch", "-", "--json", "--timeout", "0.5s", input=lines.encode())
    default, more = json.loads(done.stdout)["results"]
    assert [blocked["setting"] for blocked in default["data"]["blocked"]] == ["limits.timeout"]
    assert "limits.max_timeout" in more["error"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
def test_encodings_and_line_endings(encoding, ending):
    text = (line("é", "a\u2028b") + " \n" + line(2, "c")).replace("\n", ending)
    calls = read_calls(text.encode(encoding))
    assert [(c.line, c.id, c.arguments["command"]) for c in calls] == [
        *[(1, "é", "a\u2028b"), (3, 2, "c")]
    ]


@pytest.mark.parametrize(
    ("bad", "fault"),
    [
        (b"[]", "one object"),
        (b"\xff", "not UTF-8"),
        pytest.param(b"[" * 100_000, "too deeply", id="deep"),
        (b'{"tool": "a", "tool": "b"}', "twice"),
        (b'{"tool": "a", "argument": {}}', 'Did you mean "arguments"'),
        (b'{"tool": "a", "arguments": "ls"}', "must be an object"),
        (b'{"tool": "a", "arguments": {"n": NaN}}', "NaN"),
        (b'{"tool": "\\ud800"}', "surrogate"),
        (b'{"id": true, "tool": "a"}', '"id" must'),
        (b'{"id": 1}', '"tool" must'),
        (b'{"id": "first", "tool": "a"}', "line 1 has the same id"),
    ],
)
def test_a_bad_line_spoils_only_itself(bad, fault):
    last = b'{"tool": "a", "arguments": "{\\"b\\": 1}"}'
    calls = read_calls(line("first", "true").encode() + bad + b"\n" + last)
    assert fault in calls[1].fault
    assert (calls[0].fault, calls[2].fault, calls[2].arguments) == (None, None, {"b": 1})


def test_an_empty_batch_does_not_pass():
    with pytest.raises(UsageError, match="no calls"):
        read_calls(b"\n")


def test_the_overlay_only_tightens_and_a_pinned_policy_holds():
    baseline, read_only = Policy(), Policy(filesystem={"workspace": "read-only"})
    pinned = SandboxConfig(expect_policy=baseline.digest)
    config, used = on_overlay(pinned, baseline)
    assert (used.filesystem.workspace, config.expect_policy) == ("overlay", used.digest)
    assert on_overlay(SandboxConfig(), read_only)[1] == read_only
    with pytest.raises(PolicyError, match="was approved"):
        on_overlay(pinned, read_only)


def test_a_line_that_passed_still_names_what_was_blocked(cli):
    (cli.workspace / "calls").write_text(line("hog", "python3 -c 'b\"x\" * 2**28' | cat"))
    if cli("run", "--memory", "64MiB", "true").returncode:
        pytest.skip("no memory limit can be enforced here")
    done = cli("batch", "--memory", "64MiB", "--junit", "j.xml", "calls")
    assert done.stdout.startswith(b"passed")
    for report in (done.stdout, (cli.workspace / "j.xml").read_bytes()):
        assert b"blocked: memory" in report


def test_the_report_of_a_batch_that_cannot_start_has_the_cause(cli):
    (cli.workspace / "calls").write_text(line("a", "true"))
    cli("batch", "--policy", "<missing>", "--junit", "j.xml", "calls")
    assert "<missing>" in ElementTree.parse(cli.workspace / "j.xml").find(".//error").get("message")
