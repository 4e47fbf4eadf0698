import json

import pytest

from fumehood import Policy
from support.audit_samples import compose, pod, policy

FORGED = "x\x1b[2J\x9b\u202e\u2028\r\nclean: no findings"


@pytest.fixture
def audit(cli):
    def audit(*arguments, files=(), **how):
        for name, content in dict(files).items():
            text = content if isinstance(content, str) else json.dumps(content, indent=1)
            (cli.workspace / name).write_text(text)
        return cli("policy", "audit", *arguments, **how)

    return audit


def test_exit_codes(audit):
    assert audit("restricted").returncode == 0
    assert audit("baseline").returncode == 1
    assert audit("baseline", "--fail-on", "medium").returncode == 0
    assert audit("privileged", "--fail-on", "high").returncode == 1
    done = audit("privileged", "missing.yaml", "--fail-on", "never")
    assert done.returncode == 2
    assert b"host-network" in done.stdout
    assert b"cannot read missing.yaml" in done.stderr


def test_files_with_no_container_are_not_clean(audit):
    files = {"service": "kind: Service", "pod": pod()}
    assert audit("service", files=files).returncode == 2
    assert audit("service", "pod").returncode == 0


def test_options_change_the_policy_and_its_digest(audit):
    network = {"mode": "allowlist", "allow": ["*.example.com"]}
    digest = Policy(extends="restricted", network=network).digest
    done = audit("--policy", "restricted", "--allow-host", "*.example.com")
    assert digest.encode() in done.stdout
    assert b"wildcard-host" in done.stdout
    assert Policy().digest.encode() in audit().stdout
    assert audit("pod", "--memory", "1G", files={"pod": pod()}).returncode == 125


def test_another_policy_than_the_expected_one_fails(audit):
    digest = Policy.load("restricted").digest
    assert audit("restricted", "--expect-policy", digest).returncode == 0
    assert audit("restricted", "--memory", "2G", "--expect-policy", digest).returncode == 2


def test_json_from_stdin(audit):
    sample = json.dumps(compose("environment: {API_KEY: hunter2}")).encode()
    done = audit("-", "--json", input=sample)
    report = json.loads(done.stdout)
    (finding,) = report["findings"]
    assert (report["version"], report["ok"]) == (1, False)
    assert (finding["id"], finding["severity"]) == ("secret-in-environment", "high")
    assert (finding["file"], finding["line"], finding["subject"]) == ("-", 1, "service web")
    assert b"hunter2" not in done.stdout


def test_against_a_piped_policy(audit):
    files = {"new.toml": policy("limits.processes = 600")}
    done = audit("new.toml", "--against", "-", files=files, input=policy().encode())
    assert done.returncode == 1
    assert b"new.toml:2  policy: raises processes from 512 to 600" in done.stdout
    assert audit("restricted", "--against", "new.toml").returncode == 0
    assert audit("restricted", "--against", "missing").returncode == 2


def test_sarif_has_what_github_needs(audit, cli):
    files = {"a b.json": pod("hostPID: true", metadata="name: '[a](b)'")}
    done = audit(str(cli.workspace / "a b.json"), "missing", "--format", "sarif", files=files)
    (run,) = json.loads(done.stdout)["runs"]
    (result,), (rule,) = run["results"], run["tool"]["driver"]["rules"]
    place = result["locations"][0]["physicalLocation"]
    assert (result["ruleId"], rule["id"], result["level"]) == ("host-pid", "host-pid", "error")
    assert place["artifactLocation"]["uri"] == "a%20b.json"
    assert place["region"].keys() == {"startLine", "startColumn", "endLine", "endColumn"}
    assert result["partialFingerprints"]["primaryLocationLineHash"]
    assert result["message"]["text"].startswith(r"Pod/\[a\](b)")
    assert all(rule[key]["text"] for key in ("shortDescription", "fullDescription", "help"))
    assert run["invocations"][0]["executionSuccessful"] is False


def test_a_file_cannot_forge_output(audit):
    files = {
        FORGED: {"services": {FORGED: {"cap_add": [FORGED]}}},
        "wrong": {"services": {FORGED: 1}},
        "bad.toml": f"extends = {json.dumps(FORGED + '.toml')}",
    }
    done = audit(*files, files=files)
    lines = (done.stdout + done.stderr).decode().split("\n")
    assert b"dangerous-capability" in done.stdout
    assert done.stderr.count(b"\n") == 2
    assert all(line.isprintable() and not line.startswith("clean") for line in lines)


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (b'[limits]\nmemroy = "2G"\n', b"-, line 2: limits.memroy: unknown key"),
        (b"# mine\n[limits]\nmemory = 2G\n", b"is not valid TOML"),
        (b"version = 1\nextends = baseline\n", b"is not valid TOML"),
    ],
)
def test_a_fault_in_a_piped_policy_is_placed(audit, text, said):
    done = audit("-", input=text)
    assert done.returncode == 2
    assert said in done.stderr


def test_check_warns_of_a_secret_that_is_never_sent(cli):
    (cli.workspace / "p.toml").write_text('secrets.A = { from_env = "B", hosts = ["a.test"] }')
    done = cli("policy", "check", "p.toml")
    assert (done.returncode, done.stdout[:6]) == (0, b"valid:")
    assert b"warning: secrets.A is never sent" in done.stderr
    assert len(json.loads(cli("policy", "check", "p.toml", "--json").stdout)["warnings"]) == 1
    assert cli("policy", "check", "p.toml", "--allow-host", "a.test").stderr == b""


def test_what_is_undecided_fails_every_threshold_but_never(audit):
    files = {"c.yaml": compose("privileged: '${P}'")}
    assert audit("c.yaml", "--fail-on", "critical", files=files).returncode == 1
    assert audit("c.yaml", "--fail-on", "never").returncode == 0


def test_a_repository_accepts_what_it_has_and_fails_on_what_is_new(audit, cli):
    files = {"compose.yaml": "services: {a: {image: a, pid: host}, b: {image: b}}"}
    lines = audit(".", files=files).stdout.decode().splitlines()
    assert lines[1].split()[:3] == ["high", "host-pid", "compose.yaml:1"]
    assert [line.split()[2] for line in lines if " no-memory-limit " in line] == ["2"]
    assert audit(".", "--write-accept", "ok.toml", "--reason", "Old").returncode == 0
    files = {"compose.yaml": "services: {b: {image: b, ipc: host}, a: {image: a, pid: host}}"}
    done = audit(".", "--accept", "ok.toml", "--json", files=files)
    report = json.loads(done.stdout)
    assert (done.returncode, [f["id"] for f in report["findings"]]) == (1, ["host-ipc"])
    assert {f["accepted_because"] for f in report["accepted"]} == {"Old"}
