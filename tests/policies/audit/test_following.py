"""Files that name other files, and the lines that findings in new formats point to."""

import pytest

from support.audit_samples import HARDENED, IMAGE, claude, compose, devcontainer, seccomp


def placed(result):
    assert result.errors == []
    return {(f.rule.id, *f.place) for f in result.findings}


def serious(result):
    assert result.errors == []
    return {(f.rule.id, *f.place) for f in result.findings if f.reaches("high")}


def test_an_included_service_is_audited_where_it_is_written(write, run):
    write(
        {
            "compose.yaml": "include: [a/a.yaml]",
            "a/a.yaml": "include: [{path: [b.yaml, c.yaml]}]",
            "a/b.yaml": "services:\n  db:\n    privileged: true",
            "a/c.yaml": "services:\n  db:\n    image: db\n    pid: host",
        }
    )
    assert serious(run("compose.yaml")) == {
        ("privileged", "a/b.yaml", 3),
        ("host-pid", "a/c.yaml", 4),
    }


def test_an_included_path_starts_from_that_projects_folder(write, run):
    write(
        {
            "compose.yaml": "include: [{path: a.yaml, project_directory: /etc}]",
            "a.yaml": "services: {db: {volumes: ['.:/data']}}",
        }
    )
    assert serious(run("compose.yaml")) == {("system-folder-mounted", "a.yaml", 1)}


def test_a_service_has_what_it_extends_unless_it_overrides_that(write, run):
    base = "services:\n  a: {extends: b, environment: [DB_PW=x]}\n  b: {pid: host, ipc: host}"
    own = "extends: {file: lib/base.yaml, service: a}, ipc: private, environment: {A: b}"
    write({"compose.yaml": compose(own), "lib/base.yaml": base})
    assert placed(run("compose.yaml")) == {
        ("secret-in-environment", "lib/base.yaml", 2),
        ("host-pid", "lib/base.yaml", 3),
    }


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("include: [compose.yaml]", "circle"),
        ("services: {a: {extends: b}, b: {extends: a}}", "circle"),
        ("include: [bad.yaml]", "bad.yaml, line 2: services.a.privileged must be true or false"),
        (f"include: [{'ok.yaml, ' * 1025}]", "over 1024 files"),
    ],
    ids=lambda text: text[:30],
)
def test_a_chain_that_cannot_be_followed_is_refused(write, run, text, said):
    write({"compose.yaml": text, "bad.yaml": "services:\n  a: {privileged: 3}", "ok.yaml": "{}"})
    assert said in run("compose.yaml").errors[0]


def test_a_named_seccomp_profile_is_read(write, run):
    write({"c.yaml": compose("security_opt: [no-new-privileges, seccomp=p.json]")})
    assert [f.rule.id for f in run("c.yaml").findings] == ["undecided"]
    write({"p.json": seccomp()})
    assert placed(run("c.yaml")) == set()
    write({"p.json": {"defaultAction": "SCMP_ACT_ALLOW"}})
    assert placed(run("c.yaml")) == {("seccomp-off", "p.json", 2)}


def test_a_devcontainer_has_its_compose_files_and_local_features(write, run):
    write(
        {
            ".devcontainer/devcontainer.json": """// A comment, with a "quote.
                {"dockerComposeFile": ["../c.yaml", "more.yaml",], /* two
                lines */ "service": "web", "name": "a // b", "name": "twice",
                "capAdd": ["SYS_ADMIN"], "features": {"./own": {}},}""",
            "c.yaml": compose("volumes: ['.:/w']"),
            ".devcontainer/more.yaml": "services:\n  web: {pid: host}",
            ".devcontainer/own/devcontainer-feature.json": {"privileged": True},
        }
    )
    found = {(f.rule.id, f.place.file) for f in run(".devcontainer/devcontainer.json").findings}
    assert ("workspace-writable", "c.yaml") in found
    assert serious(run(".devcontainer/devcontainer.json")) == {
        ("dangerous-capability", ".devcontainer/devcontainer.json", 4),
        ("host-pid", ".devcontainer/more.yaml", 2),
        ("privileged", ".devcontainer/own/devcontainer-feature.json", 2),
    }


def test_only_a_devcontainer_may_have_comments(write, run):
    write({"a": devcontainer(), "b": claude()})
    for name in "ab":
        with open(name, "a") as file:
            file.write("// the end")
    assert [error[:7] for error in run("a", "b").errors] == ["b, line"]


def test_local_claude_settings_lie_over_the_shared_ones(write, run):
    write({".claude/settings.json": claude(), ".claude/settings.local.json": {"model": "a"}})
    assert serious(run(".claude/settings.local.json")) == set()
    write({".claude/settings.local.json": {"sandbox": {"enabled": False}}})
    assert serious(run(".")) == {("sandbox-off", ".claude/settings.local.json", 3)}


def test_a_codex_agents_own_file_is_read(write, run):
    write(
        {
            ".codex/config.toml": '[agents.a]\nconfig_file = "a.toml"',
            ".codex/a.toml": 'model = "a"\nsandbox_mode = "danger-full-access"',
        }
    )
    assert ("sandbox-off", ".codex/a.toml", 2) in serious(run(".codex/config.toml"))


def test_each_docker_run_has_its_own_lines_and_name(write, run):
    command = f"docker run {HARDENED} \\\n  --pid host \\\n  {IMAGE}\n"
    steps = f"jobs:\n  a:\n    steps:\n      - run: docker run {HARDENED} --pid host {IMAGE}"
    write({"a.sh": f"set -e\n{command}{command}", ".github/workflows/a.yml": steps})
    assert [(*f.place, f.subject) for f in run(".").findings] == [
        (".github/workflows/a.yml", 4, "container app"),
        ("a.sh", 3, "container app"),
        ("a.sh", 6, "container app #2"),
    ]


def test_no_finding_shows_a_secret(write, run):
    hooks = "hooks: {Stop: [{hooks: [{command: a --token hunter2}]}]}"
    write({"a": claude("excludedCommands: [a --token=hunter2]", hooks)})
    findings = run("a").findings
    assert {"host-hook", "secret-in-command"} < {f.rule.id for f in findings}
    assert "hunter2" not in str([f.to_dict() for f in findings])
    write({"b": claude("excludedCommands: [b --token=hunter2]", hooks)})
    assert [f.severity for f in run("b", against="a").findings] == ["high"]


def test_composes_tags_take_away_what_a_service_extends(write, run):
    own = "{extends: {file: base.yaml, service: web}, cap_drop: !reset [ALL], pid: !reset host,"
    own += " cap_add: !override [NET_BIND_SERVICE], read_only: !override true}"
    write({"c.yaml": f"services:\n  a: {own}", "base.yaml": compose("pid: host, cap_add: [BPF]")})
    assert placed(run("c.yaml")) == {("capabilities-not-dropped", "c.yaml", 2)}
    write({"pod.yaml": "apiVersion: v1\nkind: !override Service"})
    assert "!override is not understood" in run("pod.yaml").errors[0]


def test_selecting_a_looser_codex_profile_loosens(write, run):
    profiles = 'profiles.a.sandbox_mode = "danger-full-access"\n'
    write({"old.toml": profiles, "new.toml": f'{profiles}profile = "a"'})
    assert [f.severity for f in run("new.toml", against="old.toml").findings] == ["critical"]


def test_a_token_in_a_quoted_address_is_masked(write, run):
    write({"c.yaml": "include: ['https://me:hunter2@example.com/a.git']"})
    (finding,) = run("c.yaml").findings
    assert "https://me:[masked]@example.com" in finding.found


def test_turning_a_sandbox_on_loosens_nothing_but_widening_an_unset_one_does(write, run):
    wide = "enabled: null, filesystem: {allowWrite: ['~']}"
    write({"unset": claude("enabled: null"), "on": claude(), "wide": claude(wide)})
    assert run("on", against="unset").findings == []
    assert [f.found for f in run("wide", against="unset").findings] == ["now writes the host's ~"]
