"""The user's global git settings that change results, as files for the inside of a sandbox."""

import functools
import os
import re
from collections.abc import Sequence

from fumehood.runtimes.git.config_files import GitConfig
from fumehood.runtimes.git.config_keys import is_harmless, names_address
from fumehood.runtimes.git.config_secrets import visible
from fumehood.runtimes.git.config_syntax import Setting, with_values
from fumehood.runtimes.hostfs.files import read_text

# Sections and keys that are copied into the sandbox, in addition to the harmless keys. Any program
# that they name runs inside, where it does no harm.
_SECTIONS = frozenset(
    {
        *("alias", "blame", "branch", "diff", "fetch", "filter", "format", "fsck", "log"),
        *("mailmap", "merge", "protocol", "pull", "push", "rebase", "receive", "showbranch"),
        *("status", "submodule", "tar", "trailer", "transfer", "url", "versionsort"),
    }
)
_KEYS = frozenset(
    {
        *("core.commentchar", "core.commentstring", "core.protecthfs", "core.protectntfs"),
        *("core.sharedrepository", "core.usereplacerefs", "help.autocorrect", "commit.template"),
        *("core.attributesfile", "core.excludesfile", "core.hookspath"),
    }
)
_LEFT_OUT_SECTIONS = frozenset({"extensions", "http", "maintenance"})
_LEFT_OUT_NAMES = frozenset(
    {
        # Signing needs the user's keys.
        *("gpgsign", "forcesignannotated", "showsignature", "signingkey", "verifysignatures"),
        # External viewers need the user's screen.
        *("external", "guitool", "tool"),
        *("bare", "fsmonitor", "repositoryformatversion", "worktree"),
    }
)
# Keys that name a file, and what its copy is called.
_COPIES = {
    "blame.ignorerevsfile": "blame-ignore-revs",
    "commit.template": "commit-template",
    "diff.orderfile": "diff-order",
    "fetch.fsck.skiplist": "fetch-fsck-skip-list",
    "format.signaturefile": "format-signature",
    "fsck.skiplist": "fsck-skip-list",
    "mailmap.file": "mailmap",
    "receive.fsck.skiplist": "receive-fsck-skip-list",
}
_BOM = os.fsdecode(b"\xef\xbb\xbf")


def sandbox_files(callers: GitConfig, folder: str, excluded: Sequence[str]) -> dict[str, str]:
    """Return git's files for a sandbox, as path -> content: `{folder}/gitconfig` and what it names.

    `excluded` holds more lines for the ignore file. With an empty `callers`, no file is read.
    """
    values = _carried_values(callers)
    files: dict[str, str] = {}
    for key, leaf in _COPIES.items():
        named = []
        for number, value in enumerate(values.get(key, ())):
            if not (path := _host_path(value)):
                named.append(value)
            elif os.path.isfile(path):
                named.append(f"{folder}/{leaf}-{number}" if number else f"{folder}/{leaf}")
                files[str(named[-1])] = read_text(path)
        values[key] = named

    ignored = _joined(_rules_file(callers, "core.excludesfile", "ignore"))
    ignored += "".join(f"{line}\n" for line in excluded)
    own_attributes = _rules_file(callers, "core.attributesfile", "attributes")
    attributes = _joined(callers.system_attributes, own_attributes)
    for key, leaf, text in (
        ("core.excludesfile", "gitignore", ignored),
        ("core.attributesfile", "gitattributes", attributes),
    ):
        if text:
            files[f"{folder}/{leaf}"] = text
            values[key] = [f"{folder}/{leaf}"]
        else:
            values[key] = [value for value in values.get(key, [])[-1:] if not _host_path(value)]

    # A repository may appear to be another user's here. Trusting it risks only the sandbox.
    settings: dict[str, Sequence[str | None]] = {"safe.directory": ["*"], **values}
    text = _config_text(tuple((key, tuple(each)) for key, each in settings.items()))
    return {f"{folder}/gitconfig": text, **files}


@functools.lru_cache(maxsize=8)  # most starts have the same settings as the last
def _config_text(settings: tuple[tuple[str, tuple[str | None, ...]], ...]) -> str:
    return with_values("", dict(settings))


def copied_paths(callers: GitConfig) -> list[str]:
    """The host's paths that `sandbox_files` reads, whether they exist or not.

    They must be protected: if a sandbox made one a link, the next sandbox would get a copy of the
    link's target.
    """
    paths = [
        callers.system_attributes,
        _rules_file(callers, "core.excludesfile", "ignore"),
        _rules_file(callers, "core.attributesfile", "attributes"),
        *(_host_path(value) for key in _COPIES for value in callers.values.get(key, ())),
    ]
    return [path for path in paths if path]


def escaped_pattern(relative_name: str) -> str:
    """The gitignore line that matches one path, given from the top of the checkout."""
    escaped = re.sub(r"[\\*?\[ ]", r"\\\g<0>", relative_name)
    # A gitignore line cannot contain a newline or end in a carriage return. So a newline becomes
    # the narrowest character range that includes it.
    return "/" + escaped.replace("\r", "[\r]").replace("\n", "[\t-\v]")


def _carried_values(callers: GitConfig) -> dict[str, list[str | None]]:
    values: dict[str, list[str | None]] = {}
    for setting in callers.settings:
        if not _is_carried(setting) or not (seen := visible(setting)):
            continue
        key, value = seen
        is_address = setting.section == "url" or names_address(key)
        # Redacting breaks a command, but an address still works without its token.
        is_usable = is_address or seen == (setting.key, setting.value)
        if is_usable and (key != "core.hookspath" or _is_repositorys_hooks(value)):
            values.setdefault(key, []).append(value)
        else:
            values.pop(key, None)  # otherwise an earlier, overridden value would apply
    return values


def _is_carried(setting: Setting) -> bool:
    if setting.section == "alias":
        return True
    if setting.section in _LEFT_OUT_SECTIONS or setting.name in _LEFT_OUT_NAMES:
        return False
    if setting.section in _SECTIONS or setting.key in _KEYS:
        return True
    return is_harmless(setting.key, setting.value, lambda _: False)


def _is_repositorys_hooks(path: str | None) -> bool:
    """Whether a `core.hooksPath` stays in the repository, or switches its hooks off."""
    if path is None:
        return False
    return path == os.devnull or not (_host_path(path) or ".." in path.split("/"))


def _host_path(value: str | None) -> str | None:
    """The absolute path that a value names. A relative one means the same inside as outside."""
    path = os.path.expanduser((value or "").removeprefix(":(optional)"))
    path = path.replace("%(prefix)/", "/usr/", 1) if path.startswith("%") else path
    return path if path.startswith("/") else None


def _rules_file(callers: GitConfig, key: str, default_name: str) -> str | None:
    if key in callers.values:
        return _host_path(callers.last(key))
    return callers.user_folder and f"{callers.user_folder}/{default_name}"


def _joined(*paths: str | None) -> str:
    texts = (read_text(path).removeprefix(_BOM) for path in paths if path)
    return "".join(text.removesuffix("\n") + "\n" for text in texts if text)
