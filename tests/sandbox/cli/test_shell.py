import signal

import psutil
import pytest

PROMPT = r"\(fumehood\) \S+ [$#] "


def ask(terminal, command):
    terminal.sendline(f"echo \"<<\"$({command})'>>'")
    terminal.expect(r"<<([^\"]*?)>>")
    return terminal.match[1]


def test_it_behaves_like_a_local_terminal(on_target, terminal):
    modes = ask(terminal, "stty -g")
    terminal.sendline("fumehood shell")
    terminal.expect(PROMPT)
    assert ask(terminal, "stty size") == "30 100"
    waiting = "until [ \"$(stty size)\" = '41 133' ]; do sleep 0.05; done"
    terminal.sendline(f"echo be''gun; {waiting}; echo re''sized")
    terminal.expect("begun")  # readline writes the size back as it takes a line, undoing a change
    terminal.setwinsize(41, 133)
    terminal.expect("resized")
    terminal.sendline("exit 7")
    terminal.expect_exact("host> ")
    assert ask(terminal, "echo $?") == "7"
    assert ask(terminal, "stty -g") == modes


def test_job_control(terminal):
    terminal.sendline("fumehood shell")
    terminal.expect(PROMPT)
    terminal.sendline("sh -c 'echo begun$((1+1)); exec cat'")
    terminal.expect("begun2")
    terminal.sendcontrol("z")
    terminal.expect("Stopped")
    terminal.expect(PROMPT)
    terminal.sendline("fg")
    terminal.expect("exec cat")
    terminal.sendline("back")
    terminal.expect(r"back\s+back")
    terminal.sendintr()
    terminal.expect(PROMPT)
    assert ask(terminal, "echo $?") == "130"
    terminal.expect(PROMPT)
    terminal.sendeof()
    terminal.expect_exact("host> ")


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP])
def test_the_terminal_is_restored_after_a_signal(terminal, number):
    modes = ask(terminal, "stty -g")
    terminal.sendline("fumehood shell")
    terminal.expect(PROMPT)
    (program,) = psutil.Process(terminal.pid).children()
    program.send_signal(number)
    terminal.expect_exact("\x1b[?25h")
    terminal.expect_exact("host> ")
    assert ask(terminal, "echo $?") == str(128 + number)
    assert ask(terminal, "stty -g") == modes


def test_without_a_terminal_stdin_is_the_script(cli):
    done = cli("shell", input=b"echo $((6*7))\nexit 3\n")
    assert (done.returncode, done.stdout) == (3, b"42\n")
