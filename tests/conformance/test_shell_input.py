"""Real programs that wait for a person, and real programs that only look as if they did."""

import re

import pytest
import regex

from fumehood import UsageError, WaitTimeoutError

needs_debian = pytest.mark.not_on("busybox", reason="needs bash, git, Python, less and vi")

REPOSITORY = (
    "git init -q . && git config --global user.name t"
    " && git config --global user.email t@example.invalid && git commit -q --allow-empty -m 0"
)


@pytest.fixture
def shell(shared_box):
    with shared_box.open_shell() as opened:
        opened.run("cd $(mktemp -d)")
        yield opened


def asks(shell, command):
    result = shell.run(command, timeout=60)
    assert (result.reason, result.exit_code) == ("waiting_for_input", None)
    assert shell.state == "waiting_for_input"
    return result


def test_read(shell, target):
    question = asks(shell, "read -p 'go? ' a; echo \"<$a>\"; (exit 3)")
    assert (question.stdout, question.is_guess) == ("go? ", target == "runsc")
    answered = shell.send("y\n")
    assert (answered.stdout, answered.exit_code, shell.state) == ("<y>\n", 3, "idle")
    assert shell.wait().exit_code == 3
    with pytest.raises(UsageError, match="nothing in the shell is waiting"):
        shell.send("y\n")


def test_a_secret_is_not_echoed_and_its_use_is_not_taken_for_an_echo(shell):
    asks(shell, "read -s a; echo $a")
    assert shell.send("hush\n").stdout == "hush\n"


@pytest.mark.parametrize("module", [re, regex])
def test_expect_takes_a_compiled_pattern(shell, module):
    shell.write("echo $((6 * 7))\n")
    assert shell.expect(module.compile(r"(4)2")).captures == ("42", "4")


def test_expect_refuses_what_is_no_pattern(shell):
    for bad in ([], 7, b"a", re.compile(b"a"), "(", "a{99999999999}", "(" * 2000 + ")" * 2000):
        with pytest.raises(UsageError):
            shell.expect(bad, timeout=0)


def test_rm_i(shell):
    assert "remove" in asks(shell, "touch f; rm -i f").stdout
    assert shell.send("y\n").ok
    assert shell.run("ls").stdout == ""


@pytest.mark.differs("runsc", reason="a reader that prints nothing cannot be guessed at")
def test_a_reader_with_no_prompt(shell):
    assert shell.run("cat", timeout=2).reason == "waiting_for_input"
    assert shell.send("a\n").stdout == "a\n"
    assert shell.send("\x04").ok


@needs_debian
def test_the_python_repl(shell):
    assert asks(shell, "python3 -q").stdout.endswith(">>> ")
    assert shell.send("6*7\n").stdout == "42\n>>> "
    assert shell.send("import time; time.sleep(.3); raise SystemExit(4)\n").exit_code == 4


@needs_debian
def test_the_python_repl_by_hand(shell):
    shell.write("python3 -q\n")
    assert shell.expect(">>> ", timeout=60)
    shell.write("6*7\n")
    found = shell.expect([r"Error", r"(\d)(\d)\n>>> "])
    assert (found.index, found.captures) == (1, ("42\n>>> ", "4", "2"))
    shell.press("ctrl-d")
    assert shell.probe(20) == "idle"
    assert shell.run("echo back").stdout == "back\n"


@needs_debian
def test_pdb(shell):
    shell.run("printf 'x = 5\\nbreakpoint()\\nraise SystemExit(x)\\n' > p.py")
    assert asks(shell, "python3 p.py").stdout.endswith("(Pdb) ")
    assert shell.send("p x * 2\n").stdout == "10\n(Pdb) "
    assert shell.send("c\n").exit_code == 5


@needs_debian
def test_less(shell):
    asks(shell, "seq 100 > n; less n")
    assert shell.screen().splitlines()[:2] == ["1", "2"]
    shell.press("down")
    shell.expect("24")
    assert shell.screen().splitlines()[0] == "2"
    assert shell.send("q").ok
    assert "23" not in shell.screen()


@needs_debian
def test_vi(shell):
    asks(shell, "vi note")
    shell.write("ihello")
    shell.press("escape")
    assert shell.expect("hello")
    assert shell.screen().splitlines()[:2] == ["hello", "~"]
    shell.write(":wq\n")
    assert shell.wait(20).ok
    assert shell.run("cat note").stdout == "hello\n"


@needs_debian
def test_git_rebase_with_an_editor(shell):
    shell.run(REPOSITORY + "; for n in 1 2; do touch $n; git add $n; git commit -qm $n; done")
    first = shell.run("GIT_EDITOR=vi git rebase -i HEAD~2")
    assert first.reason == "waiting_for_input"
    assert shell.expect("pick") or "pick" in shell.screen()
    shell.write("dd:wq\n")
    assert shell.wait(60).ok
    assert shell.run("git log --format=%s").stdout == "2\n0\n"


@needs_debian
def test_no_pager_or_editor_opens_unasked(shell):
    commits = (
        f"commit refs/heads/many\ncommitter t <t> {n} +0000\ndata 1\nx\n" for n in range(200)
    )
    shell.run(f"{REPOSITORY}; git fast-import --quiet <<E\n{''.join(commits)}E")
    log = shell.run("git log --oneline many")
    assert (log.ok, len(log.stdout.splitlines())) == (True, 200)
    assert shell.run("touch f; git add f; git commit").exit_code == 1
    assert shell.run("git rev-list --count HEAD").stdout == "1\n"


@pytest.mark.parametrize(
    "command",
    [
        "sleep 3",
        "while :; do :; done",
        "sleep 3 | cat",
        pytest.param("python3 -m http.server 8001 >/dev/null", marks=needs_debian),
    ],
)
def test_work_is_never_taken_for_waiting(shell, command):
    assert shell.run(command, timeout=1.2).reason == "timeout"


def test_states_of_a_shell_that_is_typed_at(shell):
    shell.write("unset PROMPT_COMMAND; PS1=\n")
    assert shell.probe(20) == "idle"
    shell.write("read -p 'name? ' a; sleep 600\n")
    assert shell.read(20).endswith("name? ")
    assert shell.state == "waiting_for_input"
    shell.write("x\n")
    assert shell.probe(0.6) == "running"
    with pytest.raises(WaitTimeoutError):
        shell.wait(0.1)
    shell.signal("SIGINT")
    assert shell.wait(20).exit_code == 130


def test_expect_gives_up_when_input_is_wanted_and_loses_nothing(shell):
    shell.write("read -p 'pass''word: ' a\n")
    missed = shell.expect("never", timeout=60)
    assert (bool(missed), missed.reason) == (False, "waiting_for_input")
    assert shell.expect("pass").matched
    assert shell.read().endswith("word: ")
    assert shell.read() == ""


def test_resize(shell):
    shell.resize(30, 77)
    assert shell.run("stty size").stdout == "30 77\n"
