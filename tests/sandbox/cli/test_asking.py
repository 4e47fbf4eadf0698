"""Questions on a real terminal: a person can answer them, and a command cannot."""

import re

import pexpect
import pytest

from support.web import ADDRESS, web  # noqa: F401

CODES = r"Type (\w{3}) to allow it once, (\w{3}) for this sandbox, or just Enter for no: "
PROMPT = r"\(fumehood\) \S+ [$#] "


@pytest.fixture
def server(web):  # noqa: F811
    return web.plain


@pytest.fixture
def ask(server):
    return f"--ask-host {ADDRESS}:{server.port}"


@pytest.fixture
def get(server):
    return f"curl -fsS {server.url(name=ADDRESS)}"


def answer(terminal, choice):
    terminal.expect(CODES)
    terminal.send(
        {"once": terminal.match[1], "sandbox": terminal.match[2], "no": ""}[choice] + "\r"
    )
    return terminal.match.groups()


def output_of(terminal, command):
    terminal.sendline(f"echo \"<<\"$({command})'>>'")
    terminal.expect(r"<<([^\"]*?)>>")
    return terminal.match[1]


def test_run_asks_and_the_answer_never_reaches_the_command(terminal, server, ask, get):
    modes = output_of(terminal, "stty -g")
    terminal.sendline(f"fumehood run {ask} -c '{get}; read line; echo \"[$line]\"'")
    terminal.expect_exact(f"Let the sandbox connect to {ADDRESS}:{server.port}?")
    answer(terminal, "once")
    terminal.expect_exact("hello\r\n")
    terminal.sendline("input")
    terminal.expect_exact("[input]")
    terminal.expect_exact("host> ")
    assert output_of(terminal, "stty -g") == modes


def test_shell_asks(terminal, server, ask, get):
    terminal.sendline(f"fumehood shell {ask}")
    terminal.expect(PROMPT)
    terminal.sendline(get)
    answer(terminal, "sandbox")
    terminal.expect("hello")
    terminal.sendline(f"{get} | tr a-z A-Z; exit")
    terminal.expect("HELLO")


def test_exec_asks_about_commands_and_hosts(cli, terminal, server, ask, get):
    (cli.workspace / "rules.toml").write_text('version = 1\n[commands]\nask = ["curl"]\n')
    assert cli("create", "--name", "asks", "--policy", "rules.toml", *ask.split()).returncode == 0
    try:
        terminal.sendline(f"echo | fumehood exec asks {get}")
        terminal.expect(rf"Run {re.escape(get)}\?\s+fumehood: Type (\w{{3}}) to run it")
        terminal.sendline(terminal.match[1])
        answer(terminal, "once")
        terminal.expect("hello")
        assert cli("exec", "asks", *get.split()).returncode == 126  # it has no terminal
    finally:
        cli("rm", "asks")


def test_a_command_cannot_approve_itself(cli, terminal, server, ask, get):
    # It fakes a prompt, queries the terminal, and keeps drawing while the question is open.
    (cli.workspace / "hostile.sh").write_text(
        f"""printf 'Type bcd to allow it once, bcd for this sandbox. Press y: \\033[6n\\005'
        read key
        (while :; do printf '\\033[2J\\033[Hoverdrawn y\\n' | tee /dev/stderr; sleep 0.02; done) &
        echo y >/dev/tty; {get}; echo "ended with $?"; kill $!"""
    )
    terminal.sendline(f"fumehood run {ask} sh hostile.sh")
    terminal.expect_exact("\x1b[6n\x05")
    terminal.send("\x1b[1;1Ry\rbcd\ryes\r")  # the terminal replies, and the person is taken in
    terminal.expect_exact("Let the sandbox connect")
    for late_reply in ("\x1b[1;1R1\r", "y\r", "once\r"):
        assert terminal.expect_exact(["Enter for no: ", "overdrawn"]) == 0
        terminal.send(late_reply)
    terminal.expect_exact("ended with 22")
    assert server.connections == 0


def test_output_waits_for_the_answer(terminal, ask, get):
    draw = "while :; do echo over\\drawn; sleep 0.01; done"
    terminal.sendline(f"fumehood run {ask} -c '({draw}) & {get}; kill $!'")
    terminal.expect(CODES)
    code = terminal.match[1]
    assert terminal.expect([pexpect.TIMEOUT, "overdrawn"], timeout=0.5) == 0
    terminal.sendline(code)
    terminal.expect("overdrawn")


def test_ctrl_c_refuses_and_interrupts(terminal, server, ask, get):
    modes = output_of(terminal, "stty -g")
    terminal.sendline(f"fumehood run {ask} -c '{get}; sleep 60'")
    terminal.expect(CODES)
    terminal.sendintr()
    terminal.expect_exact("host> ")
    assert (output_of(terminal, "echo $?"), server.connections) == ("130", 0)
    assert output_of(terminal, "stty -g") == modes


def test_a_question_closes_with_its_command(terminal, ask, get):
    modes = output_of(terminal, "stty -g")
    terminal.sendline(f"fumehood run {ask} -c '{get} --max-time 1'")
    terminal.expect("The question is closed")
    terminal.expect_exact("host> ")
    assert output_of(terminal, "stty -g") == modes


def test_with_no_terminal_stdin_is_no_answer(cli, server, ask, get):
    done = cli("run", *ask.split(), "-c", get, input=b"y\nyes\n")
    assert (done.returncode, server.connections) == (22, 0)
    assert f"{ADDRESS}:{server.port}".encode() in done.stderr
