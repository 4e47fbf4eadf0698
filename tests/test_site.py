"""The manual builds as a site with no broken link, and the site needs no other host."""

import html
import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import fumehood

ROOT = Path(__file__).parent.parent
OFFLINE_MKDOCS = """
import sys
from mkdocs.__main__ import cli

def refuse(event, arguments):
    assert event not in ("socket.connect", "socket.getaddrinfo"), f"the build calls {event}"

sys.addaudithook(refuse)
cli()
"""


def build(project, site):
    command = [sys.executable, "-c", OFFLINE_MKDOCS, "build", "--site-dir", site]
    return subprocess.run(command, cwd=project, capture_output=True, text=True)


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    done = build(ROOT, folder := tmp_path_factory.mktemp("site"))
    assert done.returncode == 0, done.stderr
    return folder


def text_of(page):
    return " ".join(html.unescape(re.sub("<[^>]+>", "", page.read_text())).split())


def test_the_reference_has_each_public_name_once(site):
    pages = "".join(page.read_text() for page in site.glob("docs/reference/*/index.html"))
    assert sorted(re.findall(r'<h2 id="fumehood\.(\w+)"', pages)) == fumehood.__all__


def test_a_blocking_method_is_shown_with_its_arguments_and_its_blocking_result(site):
    text = text_of(site / "docs/reference/sandboxes/index.html")
    assert re.search(r"spawn\( command: CommandLine,[^)]*\) -> Process ", text)
    assert fumehood.SandboxContext.spawn.__doc__.splitlines()[0].partition("`")[0] in text


def test_search_finds_pages_and_methods(site):
    index = json.loads((site / "search/search_index.json").read_text())
    places = {entry["location"] for entry in index["docs"]}
    assert {"docs/held/", "docs/reference/sandboxes/#fumehood.SandboxContext.fork"} <= places


def test_it_loads_nothing_from_another_host(site):
    loaded = []
    for file in (path for kind in ("html", "css", "svg") for path in site.rglob(f"*.{kind}")):
        tags = re.findall(r'<(?!a )\w+ [^>]*?\b(?:src|href)="([^"]+)', file.read_text())
        loaded += tags + re.findall(r"""url\(["']?([^)]+)""", file.read_text())
    assert any(address.endswith(".js") for address in loaded)
    assert [address for address in loaded if re.match("(https?:)?//", address)] == []


def test_a_broken_link_or_anchor_or_an_unlisted_page_fails_the_build(tmp_path):
    shutil.copytree(ROOT / "scripts/site", tmp_path / "scripts/site")
    (tmp_path / "docs").mkdir()
    (tmp_path / "docs/unlisted.md").write_text("# Unlisted\n")
    (tmp_path / "README.md").write_text("[a](docs/gone.md) [b](#nowhere) [c](examples/gone.py)\n")
    (tmp_path / "mkdocs.yml").write_text(
        f"INHERIT: {ROOT}/mkdocs.yml\n"
        "nav: [README.md]\nhooks: [scripts/site/layout.py]\nplugins: []\nwatch: []\n"
    )
    done = build(tmp_path, tmp_path / "site")
    assert done.returncode == 1
    for fault in ("docs/gone.md", "#nowhere", "examples/gone.py", "docs/unlisted.md"):
        assert fault in done.stderr
