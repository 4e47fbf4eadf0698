"""Each walk-through's commands run as its page shows them, and print what it says.

An `sh` block is run, and a `text` block is all that the one before it prints, with `…` for any
text. Another block is a file to save, if the sentence before it says so. A `console` block needs a
person or a program that is not ours, and is not run.
"""

import os
import re
import subprocess
import sysconfig
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGES = sorted(ROOT.glob("docs/walkthroughs/*.md"))
BLOCK = re.compile(r"(?:\sas\s`(\S+)`:\n\n)?```(\w+)\n(.*?)```", re.S)
INSTALL = "sh scripts/setup && . .venv/bin/activate\n"
NEXT = "--- the next block ---\n"
# A page that fails halfway must not leave a detached sandbox running.
CLEAR_UP = "trap 'fumehood ls -q | xargs -r fumehood rm -f' ERR\n"
# Whether this is printed depends on the machine's cgroups, as each page says.
WARNING = re.compile(r"^.*\b(does not enforce|[Nn]ot enforced)\b.*\n(  \S.*\n)?", re.M)


def steps(page):
    """Each step's script, and what it should print or None."""
    found = []
    for name, language, body in BLOCK.findall(page):
        if name:
            found.append([f"cat > {name} <<'END OF FILE'\n{body}END OF FILE\n", None])
        elif language == "sh":
            found.append([body, None])
        elif language == "text":
            found[-1][1] = body
    return found


def fits(shown, printed):
    pattern = ".*".join(map(re.escape, shown.replace("\n…\n", "\n…").split("…")))
    return re.fullmatch(pattern, printed, re.S) is not None


def follow(page, home):
    """Each step's script and what it printed, where that is not what the page shows."""
    (install, _), *rest = steps(page)
    assert install.startswith(INSTALL)  # test_install.py covers installing
    script = "".join(f"{commands}printf %s '{NEXT}'\n" for commands, _ in rest)
    path = os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])
    private = {"HOME": str(home), "FUMEHOOD_STATE_DIR": str(home / ".local/state/fumehood")}
    done = subprocess.run(
        ["bash", "-ec", CLEAR_UP + script],
        cwd=ROOT,
        env=os.environ | private | {"PATH": path, "COLUMNS": "100"},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    assert done.returncode == 0, done.stdout
    outputs = WARNING.sub("", done.stdout).split(NEXT)[:-1]
    return [
        f"$ {commands}{printed}"
        for (commands, shown), printed in zip(rest, outputs, strict=True)
        if shown is not None and not fits(shown, printed)
    ]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_it_works_as_shown(page, tmp_path):
    differences = follow(page.read_text(), tmp_path)
    assert not differences, "\n".join(differences)


def test_a_page_that_is_wrong_is_noticed(tmp_path):
    def page(command, shown):
        return f"```sh\n{INSTALL}```\n```sh\n{command}\n```\n```text\n{shown}\n```"

    assert follow(page("seq 3", "1\n…\n3"), tmp_path) == []
    assert follow(page("seq 3", "1\n2"), tmp_path) == ["$ seq 3\n1\n2\n3\n"]
    with pytest.raises(AssertionError):
        follow(page("false", "…"), tmp_path)
