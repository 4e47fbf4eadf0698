"""Makes the README's picture from a real run. Usage: record_demo.py [FILE]"""

import io
import os
import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

import pexpect
from rich.console import Console
from rich.terminal_theme import MONOKAI
from rich.text import Text

ROOT = Path(__file__).resolve().parent.parent
COLUMNS = 104
AGENT = """\
sed -i 's/total = int/total += int/' durations.py
python3 -m unittest 2>&1 | tail -n 1
echo 'echo "this runs on your machine"' > .git/hooks/pre-commit
"""
# Each command, and a comment to show beside it.
COMMANDS = {
    "fumehood run -- sh agent.sh": "mends a bug, runs the tests, and plants a git hook",
    "git status --short": "the fix is in your working copy",
    "fumehood held --diff | tail -n 3": "the hook is not: it waits for you",
    "fumehood policy verify baseline | grep -E 'network |\\.host|protected|held,'": "",
}


def make_project(folder):
    shutil.copytree(ROOT / "examples/durations", folder)
    (folder / "agent.sh").write_text(AGENT)
    git = "git init -q && git add . && git -c user.name=demo -c user.email= commit -qm Start"
    subprocess.run(git, shell=True, cwd=folder, env=environment(folder.parent), check=True)


def environment(home):
    path = os.pathsep.join([sysconfig.get_path("scripts"), os.defpath])
    terminal = {"TERM": "xterm-256color", "LANG": "C.UTF-8"}
    return terminal | {"HOME": str(home), "PATH": path, "FUMEHOOD_RUNTIME": "builtin"}


def record(project, console):
    for command, comment in COMMANDS.items():
        remark = (f"   # {comment}" if comment else "", "#8f908a")
        console.print(Text.assemble(("$ ", "green"), (command, "bold"), remark))
        output, status = pexpect.run(
            f"sh -c {shlex.quote(command)}",
            cwd=project,
            env=environment(project.parent),
            dimensions=(24, COLUMNS),
            encoding="utf-8",
            timeout=120,
            withexitstatus=True,
        )
        if status or str(project.parent) in output:
            sys.exit(f"`{command}` failed, or printed a path of this machine:\n{output}")
        console.print(Text.from_ansi(output.replace("\r\n", "\n").rstrip()))


def main(picture=ROOT / "docs/demo.svg"):
    console = Console(record=True, width=COLUMNS, file=io.StringIO(), highlight=False)
    with tempfile.TemporaryDirectory() as home:
        make_project(project := Path(home, "project"))
        record(project, console)
    svg = console.export_svg(title="fumehood", theme=MONOKAI, unique_id="demo")
    svg = re.sub(r"\s*@font-face {.*?}", "", svg, flags=re.S)  # Rich's fonts are on another host
    Path(picture).write_text(svg)


if __name__ == "__main__":
    main(*sys.argv[1:])
