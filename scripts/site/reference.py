"""MkDocs hooks that fill docs/reference/ with the public names of sandbox/__init__.pyi.

Each page lists patterns under `names`. A name goes to the page with the longest pattern that
matches its full path, so a new name needs no entry. A page's `options` go to mkdocstrings.
"""

import ast
import json
import shutil
import tempfile
from fnmatch import fnmatchcase
from pathlib import Path

from mkdocs.exceptions import PluginError
from mkdocs.plugins import event_priority
from mkdocs.utils.meta import get_data

ROOT = Path(__file__).resolve().parents[2]
STUB = ROOT / "sandbox/__init__.pyi"
FOLDERS = {"sandbox": "fumehood", "runtimes": "fumehood/runtimes", "policies": "fumehood/policies"}

_tree = tempfile.TemporaryDirectory()


@event_priority(100)  # before mkdocstrings reads its settings
def on_config(config):
    """Griffe cannot follow the folder mapping, so it gets the tree as it is installed."""
    tree = Path(_tree.name)
    shutil.rmtree(tree / "fumehood", ignore_errors=True)
    for folder, package in FOLDERS.items():
        shutil.copytree(ROOT / folder, tree / package, ignore=shutil.ignore_patterns("__pycache__"))
    (tree / "fumehood/__init__.pyi").replace(tree / "fumehood/__init__.py")
    config.plugins["mkdocstrings"].config.handlers["python"]["paths"] = [str(tree)]


def on_shutdown():
    _tree.cleanup()


def on_page_markdown(markdown, page, files, **_):
    if "names" not in page.meta:
        return markdown
    pages = files.documentation_pages()
    patterns = [each for p in pages for each in get_data(p.content_string)[1].get("names", ())]
    names = {pattern: [] for pattern in patterns}
    for path in _public_names():
        matching = [pattern for pattern in patterns if fnmatchcase(path, pattern)]
        if not matching:
            raise PluginError(f"no page of docs/reference/ lists {path} under `names`")
        names[_best(matching)].append(path.rpartition(".")[2])
    listed = [name for pattern in page.meta["names"] for name in names[pattern]]
    options = json.dumps(page.meta.get("options", {}))
    return markdown + "".join(f"\n::: fumehood.{name}\n    options: {options}\n" for name in listed)


def _best(patterns):
    """One that goes by the name, as `*Error` does, wins over one that goes by the module."""
    return max(patterns, key=lambda pattern: (pattern.startswith("*"), len(pattern)))


def _public_names():
    for line in ast.parse(STUB.read_text()).body:
        yield from (f"{line.module.removeprefix('fumehood.')}.{each.name}" for each in line.names)
