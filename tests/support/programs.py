"""Other programs that use fumehood, and what they may leave behind."""

import json
import os
import subprocess
import sys
import textwrap
from pathlib import Path

import psutil

_PRELUDE = "import os, sys, time\nfrom fumehood import *\n"


class _Program(subprocess.Popen):
    def __exit__(self, kind, error, traceback):
        if error:  # or a failed test would wait for a program that waits for the test
            self.kill()
        return super().__exit__(kind, error, traceback)


def start_program(source, *arguments, **options):
    command = [sys.executable, "-c", _PRELUDE + textwrap.dedent(source), *map(str, arguments)]
    return _Program(command, stdout=subprocess.PIPE, text=True, **options)


def run_program(source, *arguments):
    with start_program(source, *arguments) as program:
        output = program.stdout.read()
    assert program.returncode == 0
    return output


def fumehood(*arguments, **options):
    command = [sys.executable, "-m", "fumehood", *map(str, arguments)]
    options.setdefault("input", "")
    return subprocess.run(command, capture_output=True, text=True, **options)


def reported(*arguments):
    done = fumehood(*arguments, "--json")
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def is_alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def traces(state_dir, sandbox_ids):
    """Every folder, socket, cgroup and mount of these sandboxes."""
    found = [*Path(state_dir).glob("sandboxes/*"), *Path(state_dir).glob("holders/*")]
    for folder, names, _ in os.walk("/sys/fs/cgroup"):
        found += [f"{folder}/{name}" for name in names if any(i in name for i in sandbox_ids)]
    found += [
        line
        for line in Path("/proc/self/mountinfo").read_text().splitlines()
        if str(state_dir) in line
    ]
    return found


def audit_entries(box, event):
    """The sandbox's entries of one event in the audit log."""
    sandbox_id = box.process(box.run_command("true").pid).info.sandbox_id
    logged = fumehood("log", "--sandbox", sandbox_id, "--event", event, "--json").stdout
    return list(map(json.loads, logged.splitlines()))
