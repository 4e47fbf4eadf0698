"""Read git's config files without running git, which would be slow and trust the workspace."""

import contextlib
import fnmatch
import os
import re
from collections.abc import Callable

from fumehood.runtimes.git.config_syntax import (
    ConfigSyntaxError,
    Setting,
    canonical_key,
    statements,
)
from fumehood.runtimes.hostfs.files import read_text

MAX_FILES = 64  # that one config may include or read
MAX_DEPTH = 10  # of nested includes, the same as git's limit
MAX_CONDITION = 4096  # the longest path; a longer pattern would only cost time


class GitConfig:
    """The settings of some config files and their includes, in the order that git reads them."""

    def __init__(self, reader: Callable[[str], str] = read_text) -> None:
        self.reader = reader
        self.settings: list[Setting] = []
        self.values: dict[str, list[str]] = {}  # by canonical key; a bare name has the value "true"
        self.files: list[str] = []  # read, or named by an include, whether they exist or not
        # Git's default locations, used when no setting overrides them. Set by `callers_config`.
        self.user_folder: str | None = None
        self.system_attributes: str | None = None
        self._reads = 0

    def last(self, key: str) -> str | None:
        """The last value of a key, which is the one that git uses, if it has any."""
        values = self.values.get(canonical_key(key))
        return values[-1] if values else None

    def read(self, path: str, git_folder: str | None = None) -> "GitConfig":
        """Add a file and its includes: all of them, or only those that apply to `git_folder`.

        An empty `git_folder` stands for no repository.
        """
        self._read(path, git_folder, ())
        return self

    def _add_file(self, path: str) -> bool:
        if path not in self.files and len(self.files) < MAX_FILES:
            self.files.append(path)
        return path in self.files

    def _read(self, path: str, git_folder: str | None, including: tuple[str, ...]) -> None:
        if not self._add_file(path) or path in including:
            return
        if self._reads >= MAX_FILES or len(including) > MAX_DEPTH:
            return
        self._reads += 1
        settings = _valid_settings(self.reader(path))
        urls: set[str] | None = None
        for setting in settings:
            self.settings.append(setting)
            value = "true" if setting.value is None else setting.value
            self.values.setdefault(setting.key, []).append(value)
            condition = setting.subsection if setting.section == "includeif" else None
            is_include = setting.key == "include.path" or (condition and setting.name == "path")
            if not is_include or not setting.value:
                continue
            included = os.path.join(os.path.dirname(path), os.path.expanduser(setting.value))
            if not self._add_file(included):
                continue
            if condition and git_folder is not None:
                if urls is None and condition.startswith("hasconfig:"):
                    urls = _remote_urls([*self.settings, *settings], git_folder)
                if not _condition_holds(condition, path, git_folder, urls or set()):
                    continue
            self._read(included, git_folder, (*including, path))


def callers_config(workspace: str | None, git_folder: str | None) -> GitConfig:
    """The caller's system and global settings, as they apply in the workspace's repository.

    With no `git_folder`, they are those that would apply after `git init` in the workspace.
    """
    config = GitConfig()
    config.user_folder = os.path.abspath(
        (os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config")) + "/git"
    )
    if not _is_switched_on("GIT_ATTR_NOSYSTEM"):
        config.system_attributes = "/etc/gitattributes"
    paths = []
    if not _is_switched_on("GIT_CONFIG_NOSYSTEM"):
        paths.append(os.environ.get("GIT_CONFIG_SYSTEM", "/etc/gitconfig"))
    if "GIT_CONFIG_GLOBAL" in os.environ:
        paths.append(os.environ["GIT_CONFIG_GLOBAL"])
    else:
        paths += [f"{config.user_folder}/config", os.path.expanduser("~/.gitconfig")]
    for path in filter(None, paths):
        config.read(os.path.abspath(path), git_folder or (f"{workspace}/.git" if workspace else ""))
    return config


def _is_switched_on(variable: str) -> bool:
    return os.environ.get(variable, "").lower() not in ("", "0", "false", "no", "off")


def _valid_settings(text: str) -> list[Setting]:
    settings = []
    with contextlib.suppress(ConfigSyntaxError):
        for statement in statements(text):
            if isinstance(statement, Setting):
                settings.append(statement)
    return settings


def _remote_urls(known: list[Setting], git_folder: str) -> set[str]:
    if git_folder:
        shared = os.path.join(git_folder, read_text(f"{git_folder}/commondir").rstrip("\r\n"))
        known = known + _valid_settings(read_text(f"{shared}/config"))
    return {s.value for s in known if s.section == "remote" and s.name == "url" and s.value}


def _condition_holds(condition: str, file: str, git_folder: str, urls: set[str]) -> bool:
    """Whether the condition of an `includeIf` in `file` is true."""
    kind, _, pattern = condition.partition(":")
    if len(pattern) > MAX_CONDITION:
        return False
    if kind == "hasconfig":
        key, _, pattern = pattern.partition(":")
        return key == "remote.*.url" and any(_matches(pattern, url) for url in urls)
    if not git_folder:
        return False
    if pattern.endswith("/"):
        pattern += "**"
    if kind == "onbranch":
        before, _, branch = read_text(f"{git_folder}/HEAD").strip().partition("refs/heads/")
        return before.strip() == "ref:" and _matches(pattern, branch)
    if kind not in ("gitdir", "gitdir/i"):
        return False
    top, slash, rest = pattern.partition("/")
    if top.startswith("~"):
        pattern = os.path.realpath(os.path.expanduser(top)).rstrip("/") + slash + rest
    elif top == "." and slash:
        folder = os.path.dirname(os.path.realpath(file)).rstrip("/")
        pattern = re.sub(r"[*?[\\]", r"\\\g<0>", folder) + slash + rest
    elif top or not slash:
        pattern = f"**/{pattern or '**'}"
    fold = str.lower if kind == "gitdir/i" else str
    paths = (os.path.realpath(git_folder), git_folder)
    return any(_matches(fold(pattern), fold(path)) for path in paths)


def _matches(pattern: str, path: str) -> bool:
    """Whether a path fits one of git's globs, where only `**` crosses a slash."""
    names, globs = path.split("/"), pattern.split("/")
    if globs[-1] == "**":
        globs.append("*")  # "a/**" matches what is inside a, but not a itself
    reached = {0}  # the numbers of leading names that the globs so far can match
    for glob in globs:
        if glob == "**":
            reached = set(range(min(reached), len(names) + 1))
            continue
        glob = re.sub(r"\\(.)|\[\^", _as_fnmatch, glob)
        reached = {n + 1 for n in reached if n < len(names) and fnmatch.fnmatchcase(names[n], glob)}
        if not reached:
            return False
    return len(names) in reached


def _as_fnmatch(match: re.Match[str]) -> str:
    if match[1] is None:
        return "[!"
    return f"[{match[1]}]" if match[1] in "*?[" else match[1]
