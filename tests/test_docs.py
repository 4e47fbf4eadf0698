"""The manual's self-contained examples run. test_site.py checks its links."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent


@pytest.mark.parametrize(
    ("page", "language", "printed"),
    [
        ("README.md", "python", "timeout 124"),
        ("docs/python.md", "python", "True exited"),
        ("docs/users.md", "python", "Permission denied"),
        ("docs/shells.md", "python", "got yes"),
        ("docs/processes.md", "python", "kept"),
        ("docs/processes.md", "sh", "+hello"),
        ("docs/snapshots.md", "python", "it is prepared"),
        ("docs/snapshots.md", "sh", "it is prepared"),
        ("docs/held.md", "sh", "applied 1 held file"),
        ("docs/held.md", "python", "+use flake"),
        ("docs/asking.md", "python", "asked about the host example.invalid:443"),
        ("docs/refusals.md", "python", "setting='filesystem.read'"),
        ("docs/learning.md", "sh", "the tests pass"),
        ("docs/audit-log.md", "sh", "entries hold"),
    ],
)
def test_examples(page, language, printed, tmp_path):
    blocks = re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.S)
    program = [sys.executable, "-c"] if language == "python" else ["sh", "-ec"]
    env = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    options = {"cwd": tmp_path, "env": env, "stdin": subprocess.DEVNULL, "text": True}
    assert printed in subprocess.check_output([*program, "\n".join(blocks)], **options)


def test_the_example_extension(tmp_path):
    page = (ROOT / "docs/extensions.md").read_text()
    host, manifest, program = re.findall(r"```(?:python|json)\n(.*?)```", page, re.S)[:3]
    (folder := tmp_path / "plugins/weather/.synaps-plugin").mkdir(parents=True)
    (folder / "plugin.json").write_text(manifest)
    (folder.parent / "main.py").write_text(program)
    host += '    print(weather.call_tool("forecast", {}))'
    assert b"rain" in subprocess.check_output([sys.executable, "-c", host], cwd=tmp_path)


def test_the_paths_on_the_architecture_page_exist():
    page = (ROOT / "docs/architecture.md").read_text()
    named = re.findall(r"`([\w/]+(?:/|\.py|\.pyi|\.h))`", page)
    folders = ("sandbox", "runtimes", "policies", "tests")
    paths = [f"/{p.relative_to(ROOT)}" for top in folders for p in (ROOT / top).rglob("*")]
    known = "\n".join([*paths, *(f"/{top}" for top in folders), ""])
    assert len(named) > 50
    assert [name for name in named if f"/{name.rstrip('/')}\n" not in known] == []
