import json

import pytest
import yaml

from fumehood.policies.audit import files, parse
from fumehood.policies.audit.model import Limit
from fumehood.policies.errors import PolicyError
from support.audit_samples import (
    codex,
    compose,
    devcontainer,
    inspected,
    oci,
    pod,
    policy,
    seccomp,
    srt,
)

POD = """\
apiVersion: v1
kind: Pod
metadata: {name: café}
spec:
  containers:
    - name: app
      securityContext:
        privileged: yes
"""
BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40))


def places(findings):
    return [(finding.rule.id, *finding.place) for finding in findings]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    ("text", "line"), [(POD, 8), (json.dumps(yaml.safe_load(POD), indent="\t"), 12)]
)
def test_a_finding_has_its_line_however_the_file_was_saved(audit, text, line, encoding, newline):
    (found,) = audit(text.replace("\n", newline).encode(encoding), "pss-baseline")
    assert (found.place.line, found.subject) == (line, "Pod/café container app")


def test_several_documents(audit):
    found = audit(f"---\n# nothing\n---\n{POD}...\n---\n{POD}---\n", "pss-baseline")
    assert [f.place.line for f in found] == [11, 21]
    assert len(audit("\n".join([json.dumps(pod("hostPID: true"))] * 2))) == 2


def test_anchors_and_merge_keys(audit):
    text = """\
x-a: &a {privileged: true, pid: host}
x-b: &b {pid: "", ipc: host}
services:
  web: {<<: [*a, *b], ports: [22:22]}
  db: {privileged: false, <<: *a}
"""
    assert {(f.subject, f.rule.id, f.place.line) for f in audit(text, "pss-baseline")} == {
        ("service web", "privileged", 1),
        ("service web", "host-pid", 1),
        ("service web", "host-ipc", 2),
        ("service web", "host-port", 4),
        ("service db", "host-pid", 1),
    }


def test_a_policy_finding_is_placed_in_the_file_that_states_it(audit, tmp_path):
    (tmp_path / "base.toml").write_text(policy("", 'user = "root"'))
    text = 'extends = "base.toml"\n[network]\nmode = "allowlist"\nallow = [\n"a.example",\n'
    assert places(audit(text + '"*.B.example",\n]\n', name="ci.toml")) == [
        ("root-user", "base.toml", 3),
        ("wildcard-host", "ci.toml", 6),
    ]


@pytest.mark.parametrize(
    ("sample", "size"),
    [
        (compose("mem_limit: 512m"), 2**29),
        (compose("mem_limit: 2G"), 2**31),
        (compose("mem_limit: 2gb"), 2**31),
        (compose("mem_limit: 2 GiB"), 2**31),
        (compose("mem_limit: 1000"), 1000),
        (pod("", "resources: {limits: {memory: 2G}}"), 2 * 10**9),
        (pod("", "resources: {limits: {memory: 2Gi}}"), 2**31),
        (pod("", "resources: {limits: {memory: 129e6}}"), 129 * 10**6),
        (policy('limits.memory = "2 GiB"'), 2**31),
    ],
)
def test_sizes_mean_what_each_format_says(read, sample, size):
    assert read(sample).subjects[-1].limits[Limit.MEMORY][0] == size


REFUSED = [
    ("", "holds nothing"),
    ("[]", "holds nothing"),
    ("hello", "is not a fumehood policy"),
    ("name: CI\non: push\n", "is not a fumehood policy"),
    ("services: {}", "services is missing"),
    ("kind: Pod\nservices: {a: {}}", "two formats"),
    ("kind: Deployment\nspec: {replicas: 1}", "spec.template is missing"),
    (POD + "items: []", "only in a List"),
    (POD + "        privileged: no\n", "line 9: 'privileged' is set twice"),
    ('{"kind": "Pod",\n"kind": "Service"}', "line 2: 'kind' is set twice"),
    (POD + "        <<: {privileged: no}\n", "move << first"),
    (POD.replace("yes", "{{ .Values.p }}"), "render"),
    (POD.replace("yes", "!!python/name:os.system x"), "is not understood"),
    (POD.replace("yes", "!!bool maybe"), "no bool"),
    (POD.replace("yes", "\x1b"), "line 8: holds a control character"),
    (POD.encode("latin-1"), "line 3: this is not UTF-8"),
    ('{"kind": "Pod",\n', "line 2: is not valid JSON"),
    (pod(context="privileged: 'true'"), "privileged must be true or false, not text"),
    (pod(context="runAsUser: '0'"), "must be a whole number"),
    (pod(context="capabilities: {add: SYS_ADMIN}"), "must be a list"),
    (pod("hostpid: true"), 'write "hostPID"'),
    (oci(top="Process: {}"), 'write "process"'),
    (compose("privileged: maybe"), "must be true or false"),
    (compose("mem_limit: lots"), "must be a number"),
    (compose("ports: ['a:b']"), "must be a port"),
    (compose("volumes: [{type: bind., source: /}]"), "must be one of bind"),
    (devcontainer("mounts: ['type=Bindd,src=/']"), "--mount must be one of bind"),
    (compose("cap_drop: [ALL.]"), "must name capabilities"),
    ("docker\u00a0run --privileged a", "no-break space, which"),
    (codex("sandbox_mode: Danger"), "line 3: sandbox_mode must be one of"),
    (seccomp("args: [{value: a}]"), "value must be a whole number"),
    (compose("pid: “host”"), "must be a mode"),
    (POD.replace("kind: ", "kind:\u00a0"), "no-break space"),
    (POD.replace("  ", "\t"), "not tabs"),
    (f"```yaml\n{POD}```", "Markdown fence"),
    ('{"kind": "Pod",\n}', "last comma"),
    ("- 1\n" * (parse.MAX_VALUES + 1), "lines or commas"),
    ("a: &a [*a]", "needs a complete"),
    (BOMB, "over 1,000,000 values"),
    (f"a: &a {'x' * 640_000}\nb: [{'*a, ' * 200}]", "over 1,000,000 values"),
    ("a0: &a0 []\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(200)), "nested"),
    ("[" * 200_000, "nested over 100"),
    ("a: " + "[" * 200_000, "nested over 100|nesting depth"),
    ("- " * 200_000, "nested over 100"),
    ("#" * (files.MAX_BYTES + 1), "over 16 MiB"),
]


@pytest.mark.parametrize(("sample", "message"), REFUSED, ids=[message for _, message in REFUSED])
def test_what_is_not_understood_is_refused(read, sample, message):
    with pytest.raises(PolicyError, match=message):
        read(sample)


def test_nesting_up_to_the_bound_is_read():
    assert parse.parse_json("[" * parse.MAX_DEPTH + "]" * parse.MAX_DEPTH).documents


def with_each_value_replaced(data, other):
    keys = data if isinstance(data, dict) else range(len(data)) if isinstance(data, list) else ()
    for key in keys:
        wrong = [] if isinstance(data[key], type(other)) else [(key, other)]
        for where, value in (*wrong, *with_each_value_replaced(data[key], other)):
            copy = data.copy()
            copy[key] = value
            yield where, copy


@pytest.mark.parametrize(
    "sample", [pod(), compose(), inspected(), oci(), devcontainer(), seccomp(), srt()]
)
@pytest.mark.parametrize("other", [{"x": [1]}, [[1]]])
def test_no_value_of_a_wrong_type_passes(audit, sample, other):
    passed = set()
    for where, broken in with_each_value_replaced(sample, other):
        try:
            if not audit(broken):
                passed.add(where)
        except PolicyError:
            continue
    assert passed == set()
