"""A timeout holds while the program that holds the sandbox is stopped."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from support import eventually

HOLDER = """
import json, sys, threading, fumehood
settings, command, in_shell = json.loads(sys.argv[1])
with fumehood.SandboxContext(fumehood.SandboxConfig(**settings)) as box:
    run, results = box.open_shell().run if in_shell else box.run_command, []
    thread = threading.Thread(target=lambda: results.append(run(command, timeout=2)))
    thread.start()
    box.run_command("until [ -e begun ]; do sleep 0.02; done")
    print(flush=True)
    thread.join()
    print(json.dumps([results[0].reason, results[0].duration, run("echo next").stdout]))
"""


def is_running(marker):
    for process in Path("/proc").glob("[0-9]*"):
        try:
            if (process / "cmdline").read_bytes().startswith(f"sleep\0{marker}\0".encode()):
                return True
        except OSError:
            continue
    return False


@pytest.mark.not_on("runsc", "kubernetes", reason="the host cannot see its processes")
@pytest.mark.parametrize(
    ("beside", "in_shell"), [("true", False), ("sleep 1; yes", False), ("true", True)]
)
def test_the_guest_ends_the_command_by_itself(target_settings, beside, in_shell):
    marker = 10**8 + os.getpid()
    command = (
        f"({beside}) & sh -c \"trap '' TERM INT; touch begun; sleep {marker}\"; sleep {marker}"
    )
    arguments = json.dumps([target_settings, command, in_shell])
    began = time.monotonic()
    with subprocess.Popen([sys.executable, "-c", HOLDER, arguments], stdout=subprocess.PIPE) as run:
        run.stdout.readline()
        run.send_signal(signal.SIGSTOP)
        try:
            eventually(lambda: is_running(marker))
            eventually(lambda: not is_running(marker))
            time.sleep(0.2)
            assert not is_running(marker)
            ended_by = time.monotonic() - began
            time.sleep(1)
        finally:
            run.send_signal(signal.SIGCONT)
        reason, duration, after = json.loads(run.stdout.read())
    assert (reason, after) == ("timeout", "next\n")
    assert 2 <= duration < ended_by


def test_the_longest_timeout(shared_box):
    assert shared_box.run_command("sleep 0.1", timeout=1e9).ok


def test_a_deadline_does_not_outlive_its_command(box):
    shell = box.open_shell()
    box.run_command("(sleep 2; echo one >one) &", timeout=1)
    shell.run("(sleep 3; echo two >two) &", timeout=1)
    assert shell.run("printf '? '; read a; echo $a", timeout=2).reason == "waiting_for_input"
    assert box.run_command("until cat one two; do sleep 0.1; done 2>/dev/null", timeout=20).ok
    assert shell.send("late\n").stdout.startswith("late\n")
