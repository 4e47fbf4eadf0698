"""Docker's flags and forms, and what is said of those that fumehood lacks."""

import json
import os
import random
import signal

import pytest

from fumehood import UsageError
from fumehood.cli import docker_forms, tails
from fumehood.cli.inspecting import filled
from fumehood.state.spool import Spool, SpoolWriter
from support import packing


@pytest.mark.parametrize(
    ("text", "forwards"),
    [
        ("8080:80", ["8080:80"]),
        ("80", ["0:80"]),
        ("127.0.0.1::80/tcp", ["0:80"]),
        ("127.0.0.1:90-91:80-81", ["90:80", "91:81"]),
    ],
)
def test_published_ports(text, forwards):
    assert docker_forms.published(text) == forwards


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("run -p 0.0.0.0:80:80 true", "127.0.0.1 only"),
        ("run -p 53/udp true", "only TCP"),
        ("run -p 1-2:3 true", "as many ports"),
        ("run -p 99999 true", "is not a port"),
        ("run -v data:/data true", "write ./data"),
        ("run -v /data true", "no anonymous volumes"),
        ("run -v ./missing:/data true", "does not exist"),
        ("run -v .:data true", "HOST_PATH:/PATH"),
        ("run -v .:/data:shared true", "ro or rw"),
        ("run -v .:/a -v .:/b:ro true", "both read-only and writable"),
        ("run -d true", "fumehood exec -d"),
        ("run --network=host true", "--allow-host"),
        ("exec box -p 80 true", "fumehood forward"),
        ("logs -t 1", "without times"),
        ("logs --tail some 1", "a number of lines"),
        ("compose exec -T web sh", "fumehood exec PROJECT-SERVICE"),
        ("compose logs -f", "fumehood logs -f"),
        ("images", "fumehood image ls"),
        ("create ubuntu", "--image IMAGE"),
        ("stats", "fumehood top"),
        ("inspect nothing", "no sandbox, process, snapshot or image"),
        ("rm nothing", "no sandbox named"),
        ("image rm nothing", "no stored image"),
    ],
)
def test_what_cannot_be_done_is_explained(here, line, said):
    code, _, message = here(*line.split())
    assert (code, said in message) == (125, True), message


def test_force_passes_over_what_is_gone(here):
    assert here("rm", "-f", "nothing") == here("image", "rm", "-f", "nothing") == (0, "", "")


def test_a_volume_never_makes_the_workspace_more_writable():
    def keys(writable, is_read_write):
        volume = docker_forms.Volume("/project", "/project", writable)
        return docker_forms.filesystem_keys([volume], "/project", is_read_write)

    assert keys(writable=False, is_read_write=True) == {"workspace": "read-only"}
    assert keys(True, False) == keys(False, False) == keys(True, True) == {}


def test_volumes_and_the_working_folder(cli, tmp_path):
    for name in ("in", "out"):
        (tmp_path / name).mkdir()
    (tmp_path / "in/given").write_text("given\n")
    volumes = ("-v", ".:/app", "-v", "../in:/in:ro,z", "-v", f"{tmp_path}/out:/out")
    script = "pwd; cp /in/given /out; touch made; touch /in/new"
    done = cli("run", "--rm", "-i", *volumes, "-w", "/app", "-c", script)
    assert (done.returncode, done.stdout) == (1, b"/app\n")
    listed = [os.listdir(tmp_path / name) for name in ("in", "out", "work")]
    assert listed == [["given"], ["given"], ["made"]]


def test_an_images_own_command_runs_in_its_own_folder(cli, here, tmp_path):
    config = {"Entrypoint": ["sh", "-c"], "Cmd": ["pwd; exit 3"], "WorkingDir": "/bin"}
    archive = packing.saved(tmp_path / "app.tar", [packing.busybox_layer()], **config)
    assert here("image", "import", str(archive), "app")[0] == 0
    done = cli("run", "--image", "app")
    assert (done.returncode, done.stdout) == (3, b"/bin\n")
    assert here("image", "inspect", "-f", "{{.working_dir}}", "app")[1] == "/bin\n"
    done = cli("run", "--rm", "app", "sh")
    assert (done.returncode, b"--image app -- sh" in done.stderr) == (127, True)


def test_a_detached_sandbox_keeps_what_create_was_given(cli, here):
    flags = ("-it", "--rm", "--overlay", "-w", "/tmp/site", "-p", "80", "-e", "TOKEN=private")
    try:
        assert here("create", "--name", "web", *flags)[0] == 0
        assert cli("exec", "web", "-c", "seq 9; pwd").stdout.endswith(b"9\n/tmp/site\n")
        assert here("logs", "--tail", "2", "web")[1] == "9\n/tmp/site\n"
        text = here("inspect", "web")[1]
        (facts,) = json.loads(text)
        assert (facts["forwards"][0]["port"], "private" in text) == (80, False)
        assert here("stop", "web")[:2] == (0, "web\n")
        assert here("ls", "-aq")[1] == ""

        assert here("create", "--name", "web", "-w", "/tmp")[0] == 0
        assert here("stop", "web")[0] == here("start", "web")[0] == 0
        assert here("inspect", "-f", "{{.State.Running}} {{.options.workdir}}", "web")[1] == (
            "true /tmp\n"
        )
    finally:
        here("rm", "-f", "web")


def test_templates_pick_fields():
    facts = {"name": "a{{.b}}", "state": {"exit_code": None}}
    assert filled("{{ .Name }}={{json .name}} {{.State.ExitCode}}", facts) == (
        'a{{.b}}="a{{.b}}" null'
    )
    for template, said in (("{{.nope}}", "there are: name, state"), ("{{range .}}", "takes only")):
        with pytest.raises(UsageError, match=said):
            filled(template, facts)


@pytest.mark.parametrize("cap", [None, 2000])
def test_a_tail_starts_at_its_line(tmp_path, monkeypatch, cap):
    monkeypatch.setattr(tails, "_BLOCK_BYTES", 7)
    chance = random.Random(1)
    for number in range(40):
        data = bytes(chance.choices(b"ab\n", k=chance.choice([0, 1, 30, 3000])))
        SpoolWriter(spool := Spool(f"{tmp_path}/{number}"), cap).append(data)
        for count in (0, 1, 2, 50):
            expected = b"".join(data.splitlines(keepends=True)[::-1][:count][::-1])
            assert data[tails.tail_offset(spool, count) :] == expected


def test_a_terminal_with_nobody_at_it(cli):
    done = cli("run", "-t", "-c", "test -t 1 && stty size; cat", input=b"unsent\n")
    assert (done.stdout, b"passes on no input" in done.stderr) == (b"24 80\r\n", True)
    assert b"-it needs a terminal" in cli("run", "-it", "true").stderr


def test_exec_with_a_terminal(here, terminal):
    assert here("create", "--name", "box")[0] == 0
    try:
        terminal.sendline("fumehood exec -it box -c 'stty size; read a; exit $a'; echo code=$?")
        terminal.expect("30 100")
        terminal.sendline("7")
        terminal.expect("code=7")
    finally:
        here("rm", "box")


@pytest.mark.parametrize("flags", ["", "-it"])
def test_ctrl_c_stops_a_scripts_loop(cli, terminal, flags):
    command = f"{' '.join(cli.program)} run {flags} -c 'echo round$0; exec sleep 50' "
    (cli.workspace / "loop").write_text(f"for i in 1 2; do {command}; echo went on; done")
    terminal.sendline("bash loop")
    terminal.expect("round")
    terminal.sendintr()
    assert terminal.expect_exact(["host> ", "went on"]) == 0


def test_a_command_cannot_feign_ctrl_c(cli):
    assert cli("run", "-c", "kill -INT $$").returncode == 128 + signal.SIGINT


def test_logs_and_ps_reach_back_past_a_restart(cli):
    cli("create", "--name", "again")
    try:
        cli("exec", "again", "echo", "one")
        for verb in ("stop", "start") * 2:
            assert cli(verb, "again").returncode == 0
        assert cli("logs", "again").stdout == b"one\n"
        cli("exec", "again", "echo", "two")
        assert cli("logs", "again").stdout == b"two\n"
        assert len(cli("ps", "-aq", "again").stdout.split()) == 2
    finally:
        cli("rm", "-f", "again")
