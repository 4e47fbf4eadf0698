"""Commands in a persistent shell: their text, their output, their end, and the state they leave."""

import threading

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fumehood import ProcessEndedError, ShellBusyError
from support import count_processes, eventually

needs_bash = pytest.mark.not_on("busybox", reason="needs bash")
needs_bash_or_dash = pytest.mark.not_on("busybox", reason="needs bash or dash")


@pytest.fixture
def shell(shared_box):
    with shared_box.open_shell(cwd="/tmp") as opened:
        yield opened


@pytest.fixture(params=[None, "sh"], ids=["default", "sh"])
def any_shell(shared_box, request):
    with shared_box.open_shell(request.param, cwd="/tmp") as opened:
        yield opened


def test_text_arrives_unaltered(any_shell):
    for command, output in [
        ("cat <<'E'\na $b\nE", "a $b\n"),
        ("echo \"go!now\" 'x != y'", "go!now x != y\n"),
        ("printf %s 'a\tb' | od -An -tx1", " 61 09 62\n"),
        ("v=" + "a" * 20_000 + "; echo ${#v}", "20000\n"),
        ("wc -l <<E\n" + "line\n" * 2000 + "E", "2000\n"),
        (": " + "a" * 3_000_000 + "; echo ok", "ok\n"),
        ("echo a; # trailing comment", "a\n"),
        ("", ""),
    ]:
        result = any_shell.run(command)
        assert (result.stdout, result.ok) == (output, True)


def test_any_text_and_any_bytes_arrive_intact(shell):
    @settings(max_examples=25, derandomize=True, deadline=None)
    @given(
        st.text(st.characters(codec="utf-8", exclude_characters="\0")),
        st.lists(st.binary(max_size=40) | st.sampled_from([b"\r", b"\n", b"\x1b["]), max_size=6),
    )
    def check(text, pieces):
        quoted = "'" + text.replace("'", "'\\''") + "'"
        assert shell.run(f"printf %s {quoted}").stdout_bytes == text.encode()
        prints = ("printf '" + "".join(f"\\{byte:03o}" for byte in p) + "'" for p in pieces)
        assert shell.run("; sleep .002; ".join(prints)).stdout_bytes == b"".join(pieces)

    check()


def test_a_syntax_error_keeps_the_shell(any_shell):
    assert any_shell.run('echo "open').exit_code == 2
    assert any_shell.run("echo ok").stdout == "ok\n"


@pytest.mark.differs("runsc", reason="its guess takes a quiet, unfinished line for a question")
@needs_bash
def test_a_sleeping_program_with_a_prompt_is_not_waiting(shell):
    result = shell.run("python3 -c \"import time; print('$ ', end='', flush=True); time.sleep(2)\"")
    assert result.reason == "exited"


def test_the_end_does_not_depend_on_the_prompt(shell):
    result = shell.run("PS1=x; unset PROMPT_COMMAND; printf '$ '; sleep 2; printf z")
    assert (result.stdout, result.ok) == ("$ z", True)


@needs_bash
def test_it_is_bash_at_top_level(shell):
    result = shell.run("declare -A m=([k]=4); (exit ${m[k]})")
    assert (result.stdout, result.exit_code) == ("", 4)
    assert shell.run("echo ${m[k]}").stdout == "4\n"


def test_state_lasts_and_is_the_shells_own(shared_box, any_shell):
    any_shell.run("cd /etc; export A=1; f(){ echo $PWD $A; }; false")
    assert (any_shell.run("echo $?; f").stdout, any_shell.cwd) == ("1\n/etc 1\n", "/etc")
    with shared_box.open_shell() as other:
        assert other.run("echo [$A]").stdout == "[]\n"


@needs_bash
def test_an_activated_environment_lasts(shell):
    shell.run("python3 -m venv --without-pip v; . v/bin/activate")
    assert shell.run("python -c 'import sys; print(sys.prefix[-2:])'").stdout == "/v\n"


@needs_bash
def test_strict_mode(shell):
    assert shell.run("set -euo pipefail").ok
    assert shell.run("echo ok").stdout == "ok\n"
    result = shell.run("false")
    assert (result.exit_code, result.shell_exited, shell.state) == (1, True, "exited")


@pytest.mark.parametrize(("command", "code"), [("exit 7", 7), ("exec sh -c 'exit 5'", 5)])
def test_a_shell_that_ends_says_so(any_shell, command, code):
    result = any_shell.run(f"echo bye; {command}")
    assert (result.exit_code, result.shell_exited) == (code, True)
    assert result.stdout.startswith("bye\n")
    for call in (any_shell.write, any_shell.run):
        with pytest.raises(ProcessEndedError, match="shell ended"):
            call("true\n")


def test_a_removed_directory(shell):
    shell.run("mkdir g; cd g; rmdir ../g")
    assert shell.run("cd /; pwd").stdout == "/\n"


def test_the_policys_path_is_kept(open_box):
    box = open_box({"environment": {"set": {"PATH": "/opt/x:/usr/bin:/bin"}}})
    assert box.run_command("echo ${PATH%%:*}").stdout == "/opt/x\n"
    assert box.open_shell().run("echo ${PATH%%:*}").stdout == "/opt/x\n"


def test_text_is_cleaned(shell):
    assert shell.run(r"printf '\033[3'; sleep .3; printf '1mred\033[0m\n'").stdout == "red\n"
    assert shell.run(r"printf '10%%\r99%%\rdone\n'").stdout == "done\n"


@pytest.mark.parametrize(
    "command",
    [
        "sleep 600; echo after",
        # BusyBox can deadlock when it is interrupted in a builtin, so its loop runs none.
        pytest.param("while :; do :; done", marks=needs_bash_or_dash),
        "while case a in esac; do case a in esac; done",
        "sh -c \"trap '' INT; sleep 600\"; echo after",
        "(setsid sleep 600 &); while :; do sleep 600; done",
    ],
)
def test_a_timeout_keeps_the_shell_and_its_older_jobs(shared_box, any_shell, command):
    any_shell.run("x=7; sleep 601 &")
    result = any_shell.run(command, timeout=0.5)
    assert (result.reason, result.exit_code, result.shell_exited) == ("timeout", 124, False)
    assert "after" not in result.stdout
    eventually(lambda: count_processes(shared_box, "sleep") == 1)
    assert any_shell.run("echo $x").stdout.endswith("7\n")


@needs_bash
def test_a_shell_deaf_to_interrupts_is_ended(shell):
    result = shell.run("trap '' INT; while :; do :; done", timeout=0.2)
    assert (result.reason, result.shell_exited) == ("timeout", True)


def test_ctrl_c_at_a_typed_command(shared_box, any_shell):
    any_shell.run("x=7")
    any_shell.write("sleep 600\n")
    eventually(lambda: count_processes(shared_box, "sleep"))
    any_shell.press("ctrl-c")
    assert any_shell.probe(20) == "idle"
    assert any_shell.run("echo $? $x").stdout == "130 7\n"


def test_a_busy_shell_refuses_and_ctrl_c_frees_it(shared_box, shell):
    results = []
    runner = threading.Thread(target=lambda: results.append(shell.run("sleep 600")))
    runner.start()
    eventually(lambda: count_processes(shared_box, "sleep"))
    with pytest.raises(ShellBusyError):
        shell.run("true")
    shell.write("\x03")
    runner.join()
    assert results[0].exit_code == 130
    assert shell.run("echo $?").stdout == "130\n"


def test_a_half_typed_line_does_not_join_the_next_command(shell):
    shell.write("echo half")
    shell.expect("half")
    assert shell.run("echo whole").stdout == "whole\n"


def test_closing_a_shell_ends_its_jobs(shared_box, shell):
    shell.run("(trap '' HUP; exec sleep 600) >/dev/null 2>&1 &")
    eventually(lambda: count_processes(shared_box, "sleep"))
    shell.close()
    assert (shell.state, count_processes(shared_box, "sleep")) == ("exited", 0)
