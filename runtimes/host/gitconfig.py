"""Read git's config files without running git, which would be slow and trust the workspace."""

import fnmatch
import os
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from fumehood.runtimes.host.files import read_text

MAX_FILES = 64  # that one config may include

_STATEMENT = re.compile(
    r"""\[(?P<section>[\w.-]++)(?:[ \t]++"(?P<subsection>(?:[^"\\\n]|\\.)*+)")?\]
    | (?P<key>[A-Za-z][\w-]*+)
      (?:[ \t]*+=[ \t]*+(?P<value>(?:[^"\\\n\#;]|\\.|"(?:[^"\\\n]|\\.)*+")*+))?
    | [\#;][^\n]*+""",
    re.VERBOSE | re.DOTALL,
)
_ESCAPES = {"n": "\n", "t": "\t", "b": "\b", "\n": ""}


@dataclass
class GitConfig:
    reader: Callable[[str], str] = read_text
    values: dict[str, list[str]] = field(default_factory=dict)  # by "section.key", in order
    files: list[str] = field(default_factory=list)

    def last(self, key: str) -> str | None:
        return self.values.get(key, [None])[-1]

    def read(self, path: str, git_folder: str | None = None) -> "GitConfig":
        """Add a file and its includes: all of them, or only those that hold for `git_folder`."""
        if path in self.files or len(self.files) >= MAX_FILES:
            return self
        self.files.append(path)
        for section, subsection, key, value in _settings(self.reader(path)):
            if key == "path" and section in ("include", "includeif"):
                if section == "include" or git_folder is None or _holds(subsection, git_folder):
                    included = os.path.join(os.path.dirname(path), os.path.expanduser(value))
                    self.read(included, git_folder)
            elif not subsection:
                self.values.setdefault(f"{section}.{key}", []).append(value)
        return self


def callers_config(workspace: str | None) -> GitConfig:
    """The caller's own settings, as they apply in the workspace."""
    folder = os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config")
    chosen = os.environ.get("GIT_CONFIG_GLOBAL")
    own = [chosen] if chosen else [f"{folder}/git/config", os.path.expanduser("~/.gitconfig")]
    config = GitConfig()
    for path in ("/etc/gitconfig", *own):
        config.read(os.path.abspath(path), f"{workspace}/.git" if workspace else "")
    return config


def _holds(condition: str, git_folder: str) -> bool:
    kind, _, pattern = condition.partition(":")
    pattern = os.path.expanduser(pattern) + ("*" if pattern.endswith("/") else "")
    if not pattern.startswith("/"):
        pattern = f"*/{pattern}"
    if kind == "gitdir/i":
        return fnmatch.fnmatchcase(git_folder.lower(), pattern.lower())
    return kind == "gitdir" and fnmatch.fnmatchcase(git_folder, pattern)


def _settings(text: str) -> Iterator[tuple[str, str, str, str]]:
    section = subsection = ""
    for match in _STATEMENT.finditer(text.replace("\r\n", "\n")):
        if match["section"]:
            section, subsection = match["section"].lower(), match["subsection"] or ""
        elif match["value"]:
            value = re.sub(r'(?s)\\(.)|"', _unescaped, match["value"].strip())
            yield section, subsection, match["key"].lower(), value


def _unescaped(match: re.Match[str]) -> str:
    return _ESCAPES.get(match[1], match[1] or "")
