"""MkDocs hooks that give the site the repository's layout.

The README is then the home page, and a relative link works the same in a clone and on the site.
"""

import os
import re
from pathlib import Path

from mkdocs.structure.files import File, InclusionLevel

ROOT = Path(__file__).resolve().parents[2]
LINK = re.compile(r"(?<=\]\()(?!\w+:)[^)#\s]+")
TABLE_CELL = re.compile(r"<td[ >].*?</td>", re.S)


def on_files(files, config):
    def at(path):
        return File(path, str(ROOT), config.site_dir, config.use_directory_urls)

    for file in [file for file in files if file.src_dir == config.docs_dir]:
        files.remove(file)
        files.append(at(f"docs/{file.src_uri}"))
    for page in ROOT.glob("*.md"):
        files.append(at(page.name))
    for page in files.documentation_pages():
        for link in LINK.findall(page.content_string):
            if source := _source_file(page, link):
                _add_listing(source, files, config)
    return files


def on_page_markdown(markdown, page, **_):
    def to_listing(link):
        return f"{link[0].rstrip('/')}.md" if _source_file(page.file, link[0]) else link[0]

    return markdown if page.file.generated_by else LINK.sub(to_listing, markdown)


def on_page_content(html, **_):
    """GitHub needs a bar in a table's code to be escaped, and Python-Markdown shows the escape."""
    return TABLE_CELL.sub(lambda cell: cell[0].replace("\\|", "|"), html)


def _source_file(page, link):
    """The file or folder that a link leads to, if it is the project's but is no page or picture."""
    path = Path(os.path.normpath((ROOT / page.src_uri).parent / link))
    is_source = path.is_relative_to(ROOT) and not path.is_relative_to(ROOT / "docs")
    return path if is_source and path.suffix != ".md" and path.exists() else None


def _add_listing(path, files, config):
    """A browser would download a source file, so the site shows it as a page."""
    name = path.relative_to(ROOT).as_posix()
    if files.get_file_from_path(f"{name}.md"):
        return
    if path.is_dir():
        inside = sorted(p for p in path.iterdir() if not p.name.startswith((".", "__pycache__")))
        body = "\n".join(f"- [`{p.name}`]({path.name}/{p.name}.md)" for p in inside)
        for each in inside:
            _add_listing(each, files, config)
    else:
        body = f"``````{path.suffix[1:]}\n{path.read_text()}``````"
    content = f"---\nsearch:\n  exclude: true\n---\n# `{name}`\n\n{body}\n"
    unlisted = InclusionLevel.NOT_IN_NAV
    files.append(File.generated(config, f"{name}.md", content=content, inclusion=unlisted))
