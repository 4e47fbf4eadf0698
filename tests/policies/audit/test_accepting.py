from datetime import date
from pathlib import Path

import pytest

from fumehood.policies.audit.accepting import AcceptFile
from fumehood.policies.errors import PolicyError
from support.audit_samples import claude, compose

TODAY = date(2030, 1, 2)
# The first version of the format, which every later release must read.
STORED = """\
version = 1

# The monitor needs it.
[[accept]]
id = "host-pid"
file = "../c.yaml"
subject = "service web"
found = "shares the host's pid namespace"
reason = "It watches the host."
expires = 2030-01-02
"""


@pytest.fixture
def left(run):
    def left(name="c.yaml", path="ci/ok.toml", day=TODAY):
        result = run(name)
        result.accept(AcceptFile(path), day)
        return [finding.rule.id for finding in result.findings], result.notes

    return left


def test_an_entry_holds_until_it_expires_and_from_any_folder(write, left, monkeypatch):
    write({"ci/ok.toml": STORED, "c.yaml": compose("pid: host"), "d.yaml": compose("pid: host")})
    assert left() == ([], [])
    assert left("d.yaml") == (["host-pid"], [])
    expired = "ci/ok.toml:5: accepting host-pid expired on 2030-01-02"
    assert left(day=date(2030, 1, 3)) == (["host-pid"], [expired])
    monkeypatch.chdir("ci")
    assert left("../c.yaml", "ok.toml") == ([], [])


def test_an_entry_that_matches_nothing_is_noted(write, left):
    write({"ci/ok.toml": STORED, "c.yaml": compose()})
    assert left() == ([], ["ci/ok.toml:5: no host-pid finding matches this entry"])


def test_an_entry_may_name_only_a_rule(write, left):
    write({"ci/ok.toml": '[[accept]]\nid = "host-pid"\nreason = "a"'})
    write({"c.yaml": compose("pid: host, ipc: host")})
    assert left() == (["host-ipc"], [])


def test_adding_keeps_what_is_there_and_renews_nothing(write, run, left):
    write({"ci/ok.toml": STORED, "c.yaml": compose("pid: host, ipc: host")})
    assert AcceptFile("ci/ok.toml").add(run("c.yaml").findings, 'A "b"\n[c]', None) == 1
    assert Path("ci/ok.toml").read_text().startswith(STORED)
    assert AcceptFile("ci/ok.toml").entries[1].reason == 'A "b"\n[c]'
    assert left(day=date(2031, 1, 1))[0] == ["host-pid"]


def test_a_change_far_into_a_long_finding_is_new(write, run, left):
    write({"a": claude("", f"apiKeyHelper: {'a' * 400}")})
    AcceptFile("ok.toml", may_be_new=True).add(run("a").findings, "a", None)
    assert left("a", "ok.toml")[0] == []
    write({"a": claude("", f"apiKeyHelper: {'a' * 400}b")})
    assert left("a", "ok.toml")[0] == ["host-hook"]


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ("expires", "expiry", 'line 10: .* Did you mean "expires"'),
        ("2030-01-02", '"01/02/2030"', "must be a day"),
        ("It watches the host.", " ", "reason is missing"),
        ("host-pid", "host-pids", 'Did you mean "host-pid"'),
        ("service web", "", "leave the key out"),
        ("version = 1", "version = 2", "must be 1"),
        ("[[accept]]", "[accept]", "must be a list"),
    ],
)
def test_a_fault_is_refused(write, old, new, said):
    write({"ok.toml": STORED.replace(old, new)})
    with pytest.raises(PolicyError, match=said):
        AcceptFile("ok.toml", may_be_new=True)
