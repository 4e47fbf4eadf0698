"""The terminal prompt by itself, on a real terminal."""

import sys

import pexpect
import pyte
import pytest

CODE = r"Type (\w{3}) to go on"
PROGRAM = """
import sys
from fumehood.cli.prompt import choose
print(sys.argv[1], end="", flush=True)
try:
    print("chose", choose(sys.argv[2], {"yes": "to go on"}))
except KeyboardInterrupt:
    print("interrupted")
"""


@pytest.fixture
def prompt():
    started = []

    def start(output="", question="Go on?"):
        arguments = ["-c", PROGRAM, output, question]
        started.append(pexpect.spawn(sys.executable, arguments, encoding="utf-8", timeout=30))
        started[-1].delaybeforesend = None
        return started[-1]

    yield start
    for child in started:
        child.close(force=True)


@pytest.mark.parametrize(
    ("keys", "outcome"),
    [
        ("{code}\r", "chose yes"),
        ("x\x7f\x1b[I\x1b[3;1R {upper} \r", "chose yes"),
        ("\r", "chose no"),
        ("\x04", "chose no"),
        ("{code}\x03", "interrupted"),
    ],
)
def test_keys(prompt, keys, outcome):
    child = prompt()
    child.expect(CODE)
    child.send(keys.format(code=child.match[1], upper=child.match[1].upper()))
    child.expect(r"chose \w+(?=\r)|interrupted")
    assert child.after == outcome


def test_nothing_but_the_code_agrees(prompt):
    child = prompt()
    child.sendline("typed ahead")
    for word in ("y", "yes", "1"):
        child.expect("Enter for no: ")
        child.sendline(word)
    child.expect_exact("chose no")


@pytest.mark.parametrize(
    "output",
    ["\x1b]0;", "\x1b[8m\x1b(0", "\x1b[23;24r\x1b[24H", "\x1b[?7l", "\nFAKE" * 9 + "\x1b[H"],
)
def test_earlier_output_and_hostile_text_cannot_hide_the_question(prompt, output):
    question = "a" * 80 + "\x1b[2K\r\u202e\n evil.test?"
    child = prompt(output, question)
    child.expect("Enter for no: ")
    screen = pyte.Screen(80, 24)
    pyte.Stream(screen).feed(child.before)
    shown = "".join(screen.display)
    assert "fumehood: " + "a" * 80 + r"\x1b[2K\r\u202e\n evil.test?" in shown
    assert "FAKE" not in shown
