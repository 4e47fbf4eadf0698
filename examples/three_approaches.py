"""Prepares a project once, tries three changes side by side, and applies the one that works.

Usage: python three_approaches.py

The project is a copy of Python's own TOML parser, and the task is to teach it the escape `\\e`. The
approaches are fixed edits, where an agent would bring its own.
"""

import shutil
import subprocess
import tempfile
import tomllib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from fumehood import Policy, SandboxConfig, SandboxContext

PREPARE = 'python3 -m venv --without-pip ~/env && ~/env/bin/python -m compileall -q "$PWD"'
TEST = "~/env/bin/python -m unittest -q test_escape"
TESTS = r"""import unittest

from toml_parser import TOMLDecodeError, loads


class Escape(unittest.TestCase):
    def test_it_stands_for_the_escape_character(self):
        self.assertEqual(loads(r'a = "\e[0m"'), {"a": "\x1b[0m"})

    def test_a_literal_string_has_no_escapes(self):
        self.assertEqual(loads(r"a = 'C:\etc'"), {"a": r"C:\etc"})

    def test_an_unknown_escape_is_still_refused(self):
        self.assertRaises(TOMLDecodeError, loads, r'a = "\q"')
"""
PARSER = "toml_parser/_parser.py"
# Each is a text in the parser, and what to put in its place.
APPROACHES = {
    "rewrite the input": (
        r'.replace("\r\n", "\n")',
        r'.replace("\r\n", "\n").replace("\\e", "\\u001b")',
    ),
    "accept any escape": (
        "BASIC_STR_ESCAPE_REPLACEMENTS[escape_id]",
        r'BASIC_STR_ESCAPE_REPLACEMENTS.get(escape_id, "\x1b")',
    ),
    "extend the table": (r'"\\b":', '"\\\\e": "\\u001B",  # escape\n        "\\\\b":'),
}


def make_project(folder):
    ignore = shutil.ignore_patterns("__pycache__")
    shutil.copytree(Path(tomllib.__file__).parent, folder / "toml_parser", ignore=ignore)
    (folder / "test_escape.py").write_text(TESTS)
    (folder / ".gitignore").write_text("__pycache__/\n")
    subprocess.run(["git", "init", "-q"], cwd=folder, check=True)


def attempt(ready, old, new):
    """Try one edit in a sandbox of its own. Return its changes if the tests pass."""
    with SandboxContext(SandboxConfig(snapshot=ready)) as box:
        box.files.write(PARSER, box.files.read_text(PARSER).replace(old, new, 1))
        return box.changes() if box.run_command(TEST).ok else None


def main():
    with tempfile.TemporaryDirectory() as folder:
        make_project(project := Path(folder))
        policy = Policy(filesystem={"workspace": "overlay"})
        with SandboxContext(SandboxConfig(workspace=project, policy=policy)) as box:
            box.run_command(PREPARE, check=True)
            ready = box.snapshot()

        with ThreadPoolExecutor() as threads:
            outcomes = list(threads.map(lambda edit: attempt(ready, *edit), APPROACHES.values()))
        ready.remove()
        for name, changes in zip(APPROACHES, outcomes, strict=True):
            print(f"{name}: {'failed' if changes is None else 'passed'}")

        winner = next(changes for changes in outcomes if changes is not None)
        print(winner.diff())
        winner.apply()
        print("On the host:", r'"\\e"' in (project / PARSER).read_text())


if __name__ == "__main__":
    main()
