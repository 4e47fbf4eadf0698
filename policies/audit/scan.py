"""Finds the files to audit in a folder, and tells templates and other programs' files apart."""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from pathspec import GitIgnoreSpec

from fumehood.policies.audit import formats
from fumehood.policies.audit.files import (
    LINKED_SETTINGS,
    FileError,
    Files,
    ForeignFileError,
    UnparsedError,
)
from fumehood.policies.audit.model import Source
from fumehood.policies.audit.readers import script
from fumehood.policies.errors import PolicyError
from fumehood.policies.paths import within
from fumehood.policies.presets import PRESETS
from fumehood.policies.protected import PACKAGE_FOLDERS
from fumehood.policies.reading import TooLargeError, decode

MAX_ENTRIES = 1_000_000

_CANDIDATE = re.compile(
    r"(?i).*\.(ya?ml|jsonc?|toml|sh|bash|zsh|mk)(?P<template>\.(j2|jinja2?|tpl|tmpl|template|erb))?"
    r"|\.?[^.]*",
    re.S,
)
# A file with none of these words has no audited format, and need not be parsed.
_WORDS = re.compile(
    r"apiVersion|services|ociVersion|HostConfig|SCMP_ACT|sandbox|allowedDomains|runArgs"
    r"|dockerComposeFile|defaultMode|claude-code-settings|\\u00[4-7]|\\x[4-7]"
)
# A file that cannot be parsed is an error if it has one of these, and otherwise another program's.
_MARKS = re.compile(
    r"""^[ \t{-]*["']?(apiVersion["']?\s*:|ociVersion"|HostConfig"|defaultAction"|runArgs")"""
    r"""|\A(?>(?s:.*?)^services:\s)(?s:.*?)^[ \t]+(image|build):"""
    r"""|^[ \t]*(extends|sandbox_mode)\s*=""",
    re.M,
)
_PLACEHOLDER = re.compile(r"(?<!\$)\{\{|\{%|<%")
_SUBSTITUTION = re.compile(r"\$\{\w+\}|\$\(\w+\)")  # Compose fills these in itself
_DIRECTIVE = re.compile(r"^[ \t]*(\{\{|\{%|<%)", re.M)
_KUSTOMIZATIONS = ("kustomization.yaml", "kustomization.yml")


class PassedOver(NamedTuple):
    """A file or folder that may describe a container, and was not audited."""

    file: str
    why: str


def paths_in(folder: str, files: Files, excluded: Sequence[str]) -> Iterator[str | PassedOver]:
    """Each file whose name may be of an audited format."""
    try:
        unwanted = GitIgnoreSpec.from_lines(excluded)
    except ValueError as cause:
        raise PolicyError(f"--exclude: {cause}") from None
    pending, count = [folder], 0
    while pending:
        here = pending.pop()
        try:
            entries = sorted(files.entries(here))
        except OSError as cause:
            fix = "Make it readable, or leave it out with --exclude."
            raise PolicyError(f"cannot list {here}: {cause.strerror}. {fix}") from None
        if (count := count + len(entries)) > MAX_ENTRIES:
            raise PolicyError(f"{folder} has over {MAX_ENTRIES:,} entries; audit less at a time")
        for name, is_folder, is_link in entries:
            path = os.path.normpath(os.path.join(here, name))
            if name == ".git" or unwanted.match_file(
                os.path.relpath(path, folder) + "/" * is_folder
            ):
                continue
            if is_folder and name in PACKAGE_FOLDERS:
                yield PassedOver(path, "it holds installed packages")
            elif is_folder and is_link and not _is_linked_settings(path, files):
                if not within(files.real(path), files.real(folder)):
                    yield PassedOver(path, "it is a link to a folder elsewhere")
            elif is_folder:
                pending.append(path)
            elif _CANDIDATE.fullmatch(name):
                yield f"./{path}" if path in (*PRESETS, "-") else path


def _is_linked_settings(path: str, files: Files) -> bool:
    *above, name = path.split("/")
    is_loop = within(files.real(os.path.dirname(path) or "."), files.real(path))
    return name in LINKED_SETTINGS and not is_loop and not set(above) & set(LINKED_SETTINGS)


def read_found(
    path: str, files: Files, read: Callable[[str], Source]
) -> Source | PassedOver | None:
    """Read a file that `paths_in` found. Return None if it is none of the audited formats."""
    if not files.is_file(path):
        return None
    named = formats.named_by(path)
    has_suffix = "." in os.path.basename(path)[1:]
    try:
        text = _loosely_decoded(files.raw(path))
    except TooLargeError:
        return PassedOver(path, "it is too large") if has_suffix else None
    except OSError as cause:
        fix = "Make it readable, or leave it out with --exclude."
        raise PolicyError(f"cannot read {path}: {cause.strerror}. {fix}") from None
    if script.is_script(path, text) or not has_suffix:
        return read(path) if script.is_script(path, text) and script.RUN.search(text) else None
    if named is formats.PIPELINE and not script.RUN.search(text):
        return None
    if not (named or path.lower().endswith(".toml") or _WORDS.search(text)):
        return None
    is_marked = bool(named or _MARKS.search(text))
    if (name := _CANDIDATE.fullmatch(os.path.basename(path))) and name["template"]:
        return PassedOver(path, "it is a template; audit what it renders") if is_marked else None
    try:
        return read(path)
    except ForeignFileError:
        return None
    except PolicyError as error:
        if why := _why_partial(path, text, error, files):
            return PassedOver(path, why) if is_marked else None
        if is_marked or not isinstance(error, UnparsedError):
            raise
        return None


def _loosely_decoded(raw: bytes) -> str:
    try:
        return decode(raw)
    except UnicodeDecodeError:
        return raw.decode(errors="replace")  # enough to tell whether the fault matters


def _why_partial(path: str, text: str, error: PolicyError, files: Files) -> str | None:
    """Why a file that is not understood was never meant to be read as it is, or None."""
    if not isinstance(error, FileError) or error.file != path:
        return None
    # A parser may stop a little after the placeholder, or far from a directive that misled it.
    is_syntax = isinstance(error, UnparsedError) and "is set twice" not in str(error)
    lines = text.split("\n")[max(0, error.line - 1 - is_syntax) : error.line]
    near = re.sub(r"(?m)(^|\s)#.*", "", "\n".join(lines))
    is_substituted = "apiVersion" in text and _SUBSTITUTION.search(near)
    if _PLACEHOLDER.search(near) or is_substituted or (is_syntax and _DIRECTIVE.search(text)):
        return "it is a template; audit what it renders"
    folder = os.path.dirname(path)
    for above in (folder, os.path.dirname(folder)):
        for name in _KUSTOMIZATIONS:
            other = os.path.join(above, name)
            if files.is_file(other) and _is_patch(os.path.basename(path), files.text(other)):
                return "it is a patch; audit what `kustomize build` prints"
    return None


def _is_patch(name: str, kustomization: str) -> bool:
    patches = re.findall(r"^patches\w*:.*\n(?:[\s#-].*\n?)*", kustomization, re.M)
    return any(name in block for block in patches)
