"""What a Compose file means, and what it is refused. Nothing runs."""

import re

import pytest

from fumehood import ComposeError, Policy, SandboxConfig
from fumehood.building.policy import container_settings
from fumehood.compose.containers import settings_for
from fumehood.compose.loading import Request, load
from fumehood.policies.host_changes import ChangedHosts
from fumehood.policies.hosts import Destination
from support.building import write


def settings(**keys):
    return container_settings(SandboxConfig(policy=Policy(extends="container", **keys)))


@pytest.fixture
def read(tmp_path):
    def read_one(files, request={}, **policy):  # noqa: B006
        files = {"compose.yaml": files} if isinstance(files, str) else files
        folder = write(tmp_path / "project", files)
        return load(Request([str(folder)], **request), settings(**policy))

    return read_one


def with_keys(text):
    return f"services:\n  web:\n    image: app\n    {text}\n"


def test_variables_come_from_dotenv_and_the_caller_and_never_from_the_host(read, monkeypatch):
    monkeypatch.setenv("PRIVATE", "host")
    keys = 'environment: [A, PRIVATE, "B=${B}", "C=${PRIVATE:-no}$$1", "D=$UNSET", F=own]'
    files = {
        "compose.yaml": with_keys(f"{keys}\n    env_file: more.env"),
        ".env": "# comment\nexport A=1\nB=\"${A} ${PRIVATE}\" # why\nL='$A'\n",
        "more.env": "E=$L\nF=lost\nPRIVATE\n",
    }
    project = read(files, {"variables": {"A": "given"}})
    expected = {"A": "given", "B": "given ", "C": "no$1", "D": "", "E": "$A", "F": "own"}
    assert project.services["web"].environment == expected
    assert project.notices == ["the variable UNSET is not set in .env or passed, so it is empty"]


def test_files_includes_and_extends_are_merged(read, tmp_path):
    project = read(
        {
            "compose.yaml": """
                include: [db/compose.yaml]
                services:
                  web:
                    extends: {file: db/base.yaml, service: base}
                    command: one two
                    environment: {A: 1, B: no}
                    ports: ["80"]
                    privileged: true
                    depends_on: {db: {}, debug: {required: false}}
                  debug: {image: app, profiles: [debug], privileged: true}
            """,
            "compose.override.yaml": with_keys(
                "command: [three]\n    environment: [A=2]\n    ports: ['81:82']\n"
                "    privileged: false"
            ),
            "db/base.yaml": "services: {base: {image: old, volumes: ['./data:/data:ro']}}",
            "db/compose.yaml": "services: {db: {image: 'db:$TAG'}}",
            "db/.env": "TAG=5",
        }
    )
    db, web = project.services.values()
    assert (db.image, web.image) == ("docker.io/library/db:5", "docker.io/library/app:latest")
    assert (web.command, web.environment) == (("three",), {"A": "2", "B": "no"})
    assert (web.ports, list(web.depends_on)) == ([(80, 0), (82, 81)], ["db"])
    assert web.mounts["/data"].source == str(tmp_path / "project/db/data")


@pytest.mark.parametrize(
    ("keys", "named"),
    [
        ("privileged: true", "privileged is refused"),
        ("devices: [/dev/kvm]", "devices is refused"),
        ("pid: host", "pid is refused"),
        ("ipc: host", "ipc is refused"),
        ("network_mode: host", 'network.mode = "open"'),
        ("cap_add: [SYS_ADMIN]", "CAP_SYS_ADMIN"),
        ("security_opt: [seccomp=unconfined]", "seccomp=unconfined"),
        ("deploy: {resources: {reservations: {devices: [{driver: nvidia}]}}}", "GPU"),
        ("volumes: ['/srv/data:/s']", "outside the file's folder"),
        ("volumes: ['.:/proc/x']", "cannot be mounted"),
        ("comand: x", 'Did you mean "command"'),
        ("healthcheck: {intervall: 1s}", 'Did you mean "interval"'),
        ("mem_limit: lots", "not a size"),
        ("stop_grace_period: 2h", "over 3600 seconds"),
        ("ports: [http]", "HOST_PORT"),
        ("user: ${WHO:?name one}", "WHO must be set: name one"),
    ],
)
def test_a_refusal_names_the_key_and_its_line(read, keys, named):
    with pytest.raises(
        ComposeError, match=f"compose.yaml, line 4: services.web.*{re.escape(named)}"
    ):
        read(with_keys(keys))


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ("services: {a: {image: /etc}}", "REGISTRY"),
        ("services: {a: {command: x}}", "neither `image` nor `build`"),
        ("services: {a: {image: x, depends_on: [b]}, b: {image: x, depends_on: [a]}}", "circle"),
        ("services: {a: {image: x, extends: a}}", "circle"),
        ("include: [compose.yaml]", "circle"),
        ("services: {a: {image: x, volumes: ['v:/v']}}", "top-level `volumes`"),
        ('services: {a: {build: {dockerfile_inline: "FROM x\\nRUNN a"}}}', "line 2: RUNN"),
        ("volumes: {v: {external: true}}", "is external"),
        ("services: [a]", "must be a mapping"),
        ("", "one YAML document"),
    ],
)
def test_a_file_that_makes_no_sense_is_told_why(read, text, named):
    with pytest.raises(ComposeError, match=re.escape(named)):
        read(text)


@pytest.mark.parametrize("place", ["../outside", "link"])
@pytest.mark.parametrize(
    "text",
    [
        with_keys("volumes: ['./PLACE:/m:ro']"),
        with_keys("env_file: PLACE/.env"),
        with_keys("build: PLACE"),
        with_keys("build: {dockerfile: PLACE/Dockerfile}"),
        with_keys("extends: {file: PLACE/compose.yaml, service: other}"),
        with_keys("secrets: [s]") + "secrets: {s: {file: PLACE/.env}}",
        "include: [PLACE/compose.yaml]",
    ],
)
def test_what_lies_outside_the_folder_needs_the_policys_leave(read, tmp_path, text, place):
    files = {".env": "A=1", "Dockerfile": "FROM x", "compose.yaml": "services: {other: {image: x}}"}
    outside = write(tmp_path / "outside", files)
    (tmp_path / "project").mkdir()
    (tmp_path / "project/link").symlink_to(outside)
    with pytest.raises(ComposeError, match="outside the file's folder"):
        read(text.replace("PLACE", place))
    assert read(text.replace("PLACE", place), filesystem={"read": [str(outside)]}).services


def test_a_writable_mount_needs_leave_to_write(read, tmp_path):
    text, folder = with_keys("volumes: ['../out:/m']"), str(tmp_path / "out")
    with pytest.raises(ComposeError, match=r"filesystem\.write"):
        read(text, filesystem={"read": [folder]})
    with pytest.raises(ComposeError, match=r"filesystem\.write"):
        read(with_keys("volumes: ['.:/m']"), filesystem={"workspace": "overlay"})
    assert read(text, filesystem={"write": [folder]}).services["web"].mounts["/m"].writable


def test_what_has_another_effect_is_said(read):
    project = read(with_keys("mem_limit: 64g\n    cpus: 0.5\n    dns: 192.0.2.1\n    x-own: 1"))
    assert project.services["web"].limits == {"memory": 4 << 30, "cpus": 0.5}
    assert [notice.partition("services.web.")[2] for notice in project.notices] == [
        "mem_limit is lowered to 4GiB, the policy's limits.memory",
        "dns has no effect: fumehood answers",
    ]


@pytest.mark.parametrize("host", ["127.0.0.1", "127.8.0.1", "::1", "0.0.0.0"])
def test_an_open_network_is_a_bridge_unless_the_file_asks_for_the_hosts(read, host):
    def of(keys):
        project = read(with_keys(keys), network=(network := {"mode": "open"}))
        return settings_for(project.services["web"], project, settings(network=network), (), {}, "")

    bridge = of("")
    hosts = ChangedHosts(bridge.policy.network.allow, bridge.host_changes)
    assert hosts.verdict(Destination("10.0.0.1", 5))
    assert hosts.verdict(Destination(host, 5)) is False
    assert of("network_mode: host").policy.network.mode == "open"


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_as_windows_saves_them_mean_the_same(read, encoding):
    keys = "env_file: a.env\n    command: |\n      echo \u00e9 $A\n      two"
    files = {"compose.yaml": with_keys(keys), ".env": "A=1\n", "a.env": "B=2\nC='3'\n"}
    saved = {name: text.replace("\n", "\r\n").encode(encoding) for name, text in files.items()}
    assert read(saved) == read(files)
    assert read(saved).services["web"].command == ("echo", "\u00e9", "1", "two")
