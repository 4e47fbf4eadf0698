import pytest

from fumehood.policies.audit.loosening import loosened
from support.audit_samples import compose, oci, pod, policy


def hosts(*names, key="allow"):
    return policy(f'network = {{ mode = "allowlist", {key} = {list(names)} }}')


def hide(*patterns):
    return policy(f"filesystem.hide = {list(patterns)}")


# The tighter version, the looser one, and what is said of the step from one to the other.
STEPS = [
    (policy(), policy('limits.memory = "2G"'), "raises memory from 1GiB to 2GiB"),
    (
        policy('limits.max_timeout = "1h"'),
        policy('limits.timeout = "1h"'),
        "raises timeout from 10m to 1h",
    ),
    (policy(), policy('limits.max_timeout = "1h"'), "raises max_timeout from 10m to 1h"),
    (policy(), policy('limits.max_timeout = "unlimited"'), "now has no max_timeout limit"),
    (policy(), policy('limits.cpus = "unlimited"'), "now has no cpus limit"),
    (
        policy(),
        policy('filesystem.workspace = "read-write"'),
        "now writes the workspace on the host",
    ),
    (policy(), policy('environment.pass = ["TZ"]'), "now gets the caller's variable TZ"),
    (
        policy('filesystem.read = ["/a"]'),
        policy('filesystem.write = ["/a"]'),
        "now writes the host's /a",
    ),
    (hosts("a.example.com"), hosts("*.example.com"), "now may connect to *.example.com"),
    (hosts("example.com:443"), hosts("example.com:*"), "now may connect to example.com:*"),
    (hosts(), hosts("*", key="ask"), "now may connect to * after asking"),
    (hosts("a.test", key="ask"), hosts("*.test"), "now may connect to *.test"),
    (hosts("10.0.0.1"), hosts("10.0.0.0/8"), "now may connect to 10.0.0.0/8"),
    (
        hosts("example.com"),
        policy('network.mode = "open"'),
        "now shares the host's network namespace",
    ),
    (hide(".env"), hide(), "no longer hides .env"),
    (hide("*.key"), hide("*.key", "!a.key"), "no longer hides all of *.key"),
    (hide("!a.key", "*.key"), hide("*.key", "!a.key"), "no longer hides all of *.key"),
    (policy('commands.deny = ["curl"]'), policy(), "no longer denies curl"),
    (policy('commands.allow = ["ls"]'), policy(), "now may run any command that is not denied"),
    (policy(), policy('filesystem.scratch = "disk"'), "now keeps scratch on the host's disk"),
    (policy('ceiling.runtimes = ["runsc"]'), policy(), "no longer bounds the runtimes"),
    (
        policy('ceiling.workspaces = ["/a/b"]'),
        policy('ceiling.workspaces = ["/a"]'),
        "now has /a in ceiling.workspaces",
    ),
    (
        policy("ceiling.approve = []"),
        policy('ceiling.approve = ["held"]'),
        "now has held in ceiling.approve",
    ),
    (policy('ceiling.syslog = "/a"'), policy(), "no longer sends the audit log to /a"),
    (pod(), pod(context="privileged: true"), "now is privileged"),
    (pod(), pod("", "resources: {limits: {cpu: 2}}"), "raises cpus from 0.5 to 2"),
    (pod("runtimeClassName: gvisor"), pod(), "no longer uses the runtime gvisor"),
    (compose("network_mode: none"), compose(), "now has a network"),
    (oci("seccomp: {syscalls: []}"), oci(), "now may call read"),
]


@pytest.mark.parametrize(("tight", "loose", "said"), STEPS, ids=[step[2] for step in STEPS])
def test_only_one_direction_loosens(read, tight, loose, said):
    tight, loose = read(tight), read(loose)
    assert [finding.found for finding in loosened(tight, loose)] == [said]
    assert list(loosened(loose, tight)) == list(loosened(loose, loose)) == []


def test_a_loosening_is_as_severe_as_the_rule_that_it_breaks(read):
    (found,) = loosened(read(compose()), read(compose("volumes: ['/run/docker.sock:/s']")))
    assert (found.rule.id, found.severity) == ("loosened-access", "critical")


def test_a_new_service_is_reported(read):
    new = read(compose(top="services: {db: {image: db}}"))
    assert {finding.subject for finding in loosened(read(compose()), new)} == {"service db"}


def test_what_is_undecided_cannot_be_shown_unchanged(read):
    source = read(compose("extends: {file: other.yaml}"))
    assert [finding.rule.id for finding in loosened(source, source)] == ["undecided"]


def test_taking_away_a_secrets_host_loosens_nothing(read):
    secret = 'secrets.A = { from_env = "A", hosts = ["example.com"] }'
    old = read(policy(secret, 'network = { mode = "allowlist", allow = ["example.com"] }'))
    assert list(loosened(old, read(policy(secret, 'network.mode = "allowlist"')))) == []


def test_a_narrower_path_or_rule_loosens_nothing(read):
    old = read(policy('filesystem.read = ["/a"]', 'commands.deny = ["git push"]'))
    new = read(policy('filesystem.read = ["/a/b"]', 'commands.deny = ["git"]'))
    assert list(loosened(old, new)) == []


def test_a_policys_loosening_has_its_line_and_the_weight_of_its_rule(read):
    (found,) = loosened(read(policy()), read(policy("", 'filesystem.read = ["/run/docker.sock"]')))
    assert (found.severity, found.place.line > 1) == ("critical", True)
