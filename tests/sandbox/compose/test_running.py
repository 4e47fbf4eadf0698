"""Projects on real containers."""

import asyncio
import contextlib
import subprocess
import urllib.request
from functools import partial

import psutil
import pytest

from fumehood import (
    AsyncComposeProject,
    BuildError,
    ComposeError,
    ComposeProject,
    Policy,
    SandboxConfig,
)
from fumehood.building import planning
from fumehood.compose.model import Project
from support import eventually, packing
from support.building import BASE, output_of, write
from support.programs import fumehood, is_alive, reported, start_program

SERVER = "sh -c 'hostname > /tmp/index.html; exec httpd -f -p 80 -h /tmp'"
CHECK = "{test: wget -qO- localhost, interval: 5s}"


@pytest.fixture
def project(base_image, tmp_path):
    """IMAGE, SERVER and CHECK in the text stand for those."""

    def open_one(text, files={}, **how):  # noqa: B006
        for word, meant in (("IMAGE", BASE), ("SERVER", f'"{SERVER}"'), ("CHECK", CHECK)):
            text = text.replace(word, meant)
        return ComposeProject(write(tmp_path, {"compose.yaml": text, **files}), **how)

    return open_one


def names_of_sandboxes():
    return [each["name"] for each in reported("ls") if each["status"] == "running"]


def test_networks_keep_services_apart_and_two_can_use_one_port(project, web):
    text = """
        x-server: &server {image: IMAGE, command: SERVER, healthcheck: CHECK}
        services:
          front: {<<: *server, hostname: f, networks: [outer], ports: ["80"]}
          middle: {image: IMAGE, networks: [outer, inner], links: ["back:linked"]}
          back: {<<: *server, hostname: b, networks: {inner: {aliases: [db]}}}
          alone: {image: IMAGE, network_mode: none}
        networks: {outer: {}, inner: {internal: true}}
    """
    config = SandboxConfig(policy=Policy(extends="container", **web.policy()))
    with project(text, config=config) as running, project(text) as copy:

        def got(service, url, within=running):
            return within[service].run_command(["wget", "-qO-", url]).stdout.strip()

        assert [got("middle", name) for name in ("front", "back", "db", "linked")] == list("fbbb")
        assert [got("front", "back"), got("back", "front"), got("alone", "front")] == [""] * 3
        outside = [
            bool(got(name, web.plain.url())) for name in ("front", "middle", "back", "alone")
        ]
        assert outside == [True, True, False, False]
        copy["front"].files.write("/tmp/index.html", "copy")
        assert (got("middle", "front", copy), got("middle", "front")) == ("copy", "f")
        (forward,) = running["front"].forwards()
        assert urllib.request.urlopen(forward.url).read() == b"f\n"


def test_a_process_that_changed_its_user_with_no_exec_is_diverted(open_builtin, web):
    """As apt's and nginx's workers do. The right that this takes is kept from every command."""
    box = open_builtin({"extends": "container", **web.policy()})
    code = f"os.setuid(7); socket.create_connection(('good.test', {web.plain.port}))"
    box.run_command(["/usr/bin/python3", "-c", f"import os, socket; {code}"], check=True)
    status = box.run_command("grep -h '^Cap' /proc/self/status; grep CapEff /proc/1/status")
    assert {int(mask, 16) >> 19 & 1 for mask in status.stdout.split()[1::2]} == {0}


def test_a_new_volume_gets_the_files_of_the_image_that_has_some(project):
    text = """
        services:
          first: {image: IMAGE, volumes: ["v:/tmp"]}
          second: {image: IMAGE, volumes: ["v:/etc/../bin:ro", "v:/v"], depends_on: [first]}
        volumes: {v: {}}
    """
    with project(text) as running:
        assert running["first"].run_command("test -x /tmp/busybox").ok


def test_depends_on_waits_for_health_and_for_a_job(project):
    text = """
        x-common: &common {image: IMAGE, volumes: ["shared:/v"]}
        services:
          last:
            <<: *common
            command: ls /v
            depends_on:
              slow: {condition: service_healthy}
              job: {condition: service_completed_successfully}
          slow:
            <<: *common
            command: sh -c 'sleep 0.3; touch /v/ready; sleep 99'
            healthcheck: {test: [CMD, test, -e, /v/ready]}
          job: {<<: *common, command: "sh -c 'sleep 0.5; touch /v/done'"}
        volumes: {shared: {}}
    """
    with project(text) as running:
        assert running.process("last").wait().stdout.split() == ["done", "ready"]


@pytest.mark.parametrize(
    ("command", "retries", "said"),
    [
        ("sh -c 'echo why; exit 4'", 600, r"has failed \(exited, code 4\)\n  \| why"),
        ("sleep 99", 2, r"is not healthy after 0.2 s: its check fails.*\n  \| ill"),
    ],
)
def test_a_service_that_fails_is_named_and_nothing_is_left(project, command, retries, said):
    text = f"""
        services:
          fine: {{image: IMAGE, command: sleep 99}}
          db:
            image: IMAGE
            command: {command}
            healthcheck: {{test: echo ill; false, interval: 100ms, retries: {retries}}}
    """
    with pytest.raises(ComposeError, match=f"the service db {said}"):
        project(text, name="failing").up()
    assert "failing-fine" not in names_of_sandboxes()


def test_a_command_that_cannot_start_fails_up_without_a_check(project, monkeypatch):
    monkeypatch.setattr("fumehood.compose.loading.Project", partial(Project, watched_seconds=60))
    with pytest.raises(ComposeError, match=r"(?s)the service a has failed.*pyhton: command not"):
        project("services: {a: {image: IMAGE, command: pyhton x}}").up()


def test_a_crash_loop_is_not_taken_for_a_bad_check(project):
    text = """
        services:
          a:
            image: IMAGE
            command: sh -c 'echo boom; exit 2'
            restart: always
            healthcheck: {test: sleep 1; false, interval: 1ms, retries: 1}
    """
    with pytest.raises(ComposeError, match=r"keeps failing \(exited, code 2\)\n  \| boom"):
        project(text).up()


def test_the_command_line_shows_each_run_of_a_service(project, tmp_path):
    text = """
        services:
          a:
            image: IMAGE
            command: sh -c 'test -e /ran && exec sleep 99; touch /ran; echo first >&2; exit 1'
            restart: on-failure
          b: {image: IMAGE}
    """
    project(text)
    compose = ("compose", "-f", tmp_path / "compose.yaml", "-p", "shown")
    assert fumehood(*compose, "up", "-d", "--build").returncode == 0
    try:
        wanted = {"a": ("running", 1), "b": ("no command", 0)}
        eventually(
            lambda: (
                {s["service"]: (s["status"], s["restarts"]) for s in reported(*compose, "ps")}
                == wanted
            )
        )
        assert fumehood(*compose, "logs", "a").stdout == "a | first\n"
    finally:
        fumehood(*compose, "down")


def test_the_command_is_restarted_and_gets_its_signal_and_grace(project, tmp_path):
    script = "echo run >> /out/log; [ $$(wc -l < /out/log) = 3 ] || exit 1; "
    script += "trap 'sleep 1.2; echo bye >> /out/log; exit' USR1; touch /out/up; sleep 99 & wait"
    text = f"""
        services:
          app:
            image: IMAGE
            entrypoint: [sh, -c]
            command: ["{script}"]
            restart: on-failure
            stop_signal: SIGUSR1
            volumes: ["./out:/out"]
            healthcheck: {{test: test -e /out/up}}
    """
    with project(text):
        pass
    assert (tmp_path / "out/log").read_text().split() == ["run", "run", "run", "bye"]


def test_mounts_users_and_limits_are_as_declared(project, tmp_path):
    text = """
        services:
          app:
            build: .
            user: "7:8"
            working_dir: /data
            read_only: true
            volumes: [".:/app", /app/modules, "data:/data", "./note:/data/deep/note:ro"]
            tmpfs: /scratch:size=1m
            secrets: [{source: key, uid: "7", mode: 0400}]
            extra_hosts: ["named:192.0.2.7"]
            ulimits: {nofile: {soft: 50, hard: 60}}
        volumes: {data: {}}
        secrets: {key: {environment: KEY}}
    """
    dockerfile = f"FROM {BASE}\nRUN mkdir -m 700 /data; echo seed > /data/f; chown -R 7 /data"
    files = {"Dockerfile": dockerfile, "note": "note\n"}
    with project(text, files, env={"KEY": "key\n"}) as running:

        def said(script, **how):
            return " ".join(running["app"].run_command(script, **how).stdout.split())

        script = "id -u; pwd; ulimit -n; cat f deep/note /run/secrets/key"
        assert said(script) == "7 /data 50 seed note key"
        assert said("grep named /etc/hosts") == "192.0.2.7 named"
        assert said("head -c 2000000 /dev/zero > /scratch/f || echo full") == "full"
        writes = "for f in /f deep/note /app/modules/f /app/new f; do touch $f && echo $f; done"
        assert said(writes, user="root") == "/app/modules/f /app/new f"
    assert (tmp_path / "new").exists()
    assert not (tmp_path / "modules/f").exists()


def test_a_mount_does_not_unprotect_what_the_host_runs(project, tmp_path):
    subprocess.run(["git", "init", "-q", tmp_path], check=True)
    with project("services: {app: {image: IMAGE, volumes: ['.:/m']}}") as running:
        running["app"].run_command("echo x > /m/plain; echo x > /m/.git/hooks/pre-commit")
    assert (tmp_path / "plain").exists()
    assert not (tmp_path / ".git/hooks/pre-commit").exists()
    for path in (".git", ".git/hooks", ".envrc"):
        with pytest.raises(ComposeError, match="the host runs or trusts"):
            project(f"services: {{app: {{image: IMAGE, volumes: ['./{path}:/m']}}}}").up()


@pytest.mark.parametrize("hides", [True, False])
def test_what_the_policy_hides_is_hidden_by_every_route(project, hides):
    keys = {"filesystem": {"hide": ["/app/keys/*"]}} if hides else {}
    how = {"config": SandboxConfig(policy=Policy(extends="container", **keys))}
    files = {"app/keys/a [1]": "key\r\n", "app/Dockerfile": f"FROM {BASE}\nCOPY . /copied"}
    text = "services: {a: {build: app, volumes: ['./app/keys:/mounted:ro']}}"
    with project(text, files, **how) as running:
        seen = running["a"].run_command("cat /copied/keys/* /mounted/*").stdout
        assert seen.count("key") == (0 if hides else 2)
    text = "services: {a: {image: IMAGE, configs: [c]}}\nconfigs: {c: {file: 'app/keys/a [1]'}}"
    refusal = pytest.raises(ComposeError, match=r"filesystem\.hide hides")
    with refusal if hides else contextlib.nullcontext(), project(text, **how) as running:
        assert running["a"].files.read_bytes("/c") == b"key\r\n"


def test_an_empty_build_uses_the_projects_folder_and_is_planned_once(project, monkeypatch):
    planned, plan = [], planning.plan
    monkeypatch.setattr(planning, "plan", lambda *given: planned.append(given) or plan(*given))
    files = {"Dockerfile": f"FROM {BASE}\nCOPY note /note", "note": "built"}
    with project("services: {a: {build: {}}}", files) as running:
        assert running["a"].run_command("cat /note").stdout == "built"
    assert len(planned) == 1


def test_an_images_odd_config_is_named(project, tmp_path):
    archive = packing.saved(tmp_path / "odd.tar", [packing.busybox_layer()], Cmd="sleep 9")
    assert fumehood("image", "import", archive, "localhost/odd").returncode == 0
    with pytest.raises(ComposeError, match="the service a: its image's Cmd is not valid"):
        project("services: {a: {image: localhost/odd}}").up()


def test_a_build_has_the_callers_network_and_cannot_take_an_images_name(project, web):
    text = "services: {a: {build: ., image: IMAGE}, b: {image: IMAGE}}"
    files = {"Dockerfile": f"FROM {BASE}\nRUN wget -qO /got {web.plain.url()}"}
    with pytest.raises(BuildError, match=r"blocked \(host\): good\.test"):
        project(text, files).up()
    assert web.lookups == []
    config = SandboxConfig(policy=Policy(extends="container", **web.policy()))
    with project(text, files, config=config) as running:
        assert running["b"].run_command("test -e /got").ok
    assert output_of(BASE, "ls /got || echo untouched") == "untouched\n"


def test_the_project_ends_as_a_whole_when_its_holder_dies(project, tmp_path):
    project("services: {a: &a {image: IMAGE, command: sleep 99}, b: *a}")
    source = "p = ComposeProject(sys.argv[1]); p.up(); print(flush=True); time.sleep(99)"
    with start_program(source, tmp_path) as holder:
        holder.stdout.readline()
        inside = psutil.Process(holder.pid).children(recursive=True)
        eventually(lambda: [each.name() for each in inside].count("sleep") == 2)
        holder.kill()
    eventually(lambda: not any(map(is_alive, inside)))


def test_cancelling_a_start_leaves_nothing(project, tmp_path):
    project("services: {a: {image: IMAGE, command: sleep 99, healthcheck: {test: 'false'}}}")

    async def cancelled():
        task = asyncio.create_task(AsyncComposeProject(tmp_path, name="cancelled").up())
        await asyncio.to_thread(eventually, lambda: "cancelled-a" in names_of_sandboxes())
        task.cancel()
        await asyncio.wait([task])
        return task.cancelled()

    assert asyncio.run(cancelled())
    assert "cancelled-a" not in names_of_sandboxes()


def test_the_command_line_keeps_volumes_until_told_and_for_that_folder_only(project, tmp_path):
    project("name: shop\nservices: {db: {image: IMAGE, volumes: ['v:/v']}}\nvolumes: {v: {}}")
    other = write(tmp_path / "other", {"compose.yaml": (tmp_path / "compose.yaml").read_text()})

    def compose(*words, cwd=tmp_path):
        return fumehood("compose", *words, cwd=cwd)

    def count(*down, cwd=tmp_path):
        assert compose("up", cwd=cwd).returncode == 0
        try:
            return fumehood("exec", "shop-db", "-c", "echo >> /v/n; wc -l < /v/n").stdout.strip()
        finally:
            assert compose("down", *down, cwd=cwd).stdout.startswith("shop-db\n")

    assert compose("check").stdout == "shop can be started, with db\n"
    assert [count(), count("-v", cwd=other), count("-v"), count("-v")] == ["1", "1", "2", "1"]
    compose("up")
    try:
        assert "is up already" in compose("up").stderr
        assert "was started from" in compose("down", cwd=other).stderr
    finally:
        compose("down", "-v")
    assert "shop-db" not in names_of_sandboxes()
