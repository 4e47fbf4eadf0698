"""Helpers that the tests share."""

import os
import signal
import time
from pathlib import Path


def eventually(condition, seconds=20):
    """The first true value of `condition`. The bound only keeps a failure from hanging."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never came true"
        time.sleep(0.02)
    return value


def suspend(pid):
    """Stop a process. Its threads run on for a moment after the signal is sent."""
    os.kill(pid, signal.SIGSTOP)

    def states():
        return {path.read_text().rpartition(") ")[2][0] for path in threads.glob("*/stat")}

    threads = Path(f"/proc/{pid}/task")
    eventually(lambda: states() == {"T"})


def count_processes(box, name):
    """How many live processes in the sandbox have this name. Needs no `ps`."""
    script = 'for p in /proc/[0-9]*; do read -r s < $p/stat && echo "$s"; done 2>/dev/null'
    lines = box.run_command(script).stdout.splitlines()
    assert len(lines) >= 2, "the probe cannot see processes"
    return sum(f"({name}) " in line and ") Z " not in line for line in lines)
