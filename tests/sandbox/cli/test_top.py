import json
import time

import pytest

from fumehood import Policy, SandboxConfig, SandboxContext
from fumehood.cli.top.refusals import RefusalFollower
from fumehood.cli.top.view import tables
from fumehood.state.audit.log import AuditLog, stamped

HOSTILE = "[red]\x1b]0;title\x07\u202e\n"


@pytest.fixture
def busy(cli):
    config = SandboxConfig(policy=Policy(commands={"deny": ["git push"]}), workspace=None)
    with SandboxContext.create("busy", config) as box:
        try:
            box.run_command("git push")
            box.spawn(["sh", "-c", "while :; do :; done", HOSTILE])
            yield box
        finally:
            box.remove()


def test_it_reports_once_in_a_pipe_and_draws_on_a_terminal(busy, here, terminal):
    sample = json.loads(here("top", "--json", "--interval", "200ms", "busy")[1])
    (box,) = sample["sandboxes"]
    (command,) = box["commands"]
    assert (box["name"], command["command"][-1], command["processes"]) == ("busy", HOSTILE, 1)
    assert min(box["cpu_percent"], box["memory_bytes"], command["cpu_percent"]) > 0
    assert [(r["sandbox"], r["target"]) for r in sample["refusals"]] == [("busy", "git push")]

    terminal.sendline("TERM=xterm COLUMNS=150 fumehood top; echo code=$?")
    terminal.expect_exact(r"[red]\x1b]0;ti")
    terminal.expect("git push")
    terminal.send("q")
    terminal.expect_exact("\x1b[?1049l")
    terminal.expect("code=0")


@pytest.mark.parametrize("height", [None, 5, 12, 200])
def test_the_view_is_escaped_and_fits(height):
    usage = {"cpu_percent": None, "memory_bytes": 1, "processes": 1}
    commands = [{"pid": 1, "command": HOSTILE * 999, "started_at": 0, **usage}] * 30
    box = {"name": None, "id": "id", "status": "running", "created_at": 0, "commands": commands}
    refusal = {"time": time.time(), "sandbox": "a", "kind": HOSTILE, "target": HOSTILE}
    shown = tables({"sandboxes": [box | usage], "refusals": [refusal] * 10}, height)
    lines = "\n\n".join(map("\n".join, shown)).split("\n")
    assert all(line.isprintable() and len(line) < 500 for line in lines)
    assert len(lines) == min(height or 44, 44)


def test_refusals_are_followed_and_each_is_listed_once(tmp_path):
    log = AuditLog(tmp_path)
    follower = RefusalFollower(log.folder)

    def after(event, **fields):
        log.append([stamped(event, sandbox="s", **fields)])
        return [each.target for each in follower.latest()]

    assert follower.latest() == after("connection", allowed=True, host="ok.test", port=80) == []
    assert after("connection", allowed=False, host="no.test", port=80) == ["no.test:80"]
    assert after("denied", kind="path", target="/x") == ["/x", "no.test:80"]
    blocked = [{"kind": "host", "target": "no.test:80"}, {"kind": "protected", "target": ".envrc"}]
    assert after("ended", blocked=blocked) == after("denied") == [".envrc", "/x", "no.test:80"]
