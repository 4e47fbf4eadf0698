"""Finds the files to audit in a folder, and tells templates and other programs' files apart."""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from pathspec import GitIgnoreSpec

from fumehood.policies.audit.files import FileError, Files, ForeignFileError, UnparsedError
from fumehood.policies.audit.formats import CODEX, STRUCTURED
from fumehood.policies.audit.model import Source
from fumehood.policies.audit.readers import script
from fumehood.policies.errors import PolicyError
from fumehood.policies.presets import PRESETS
from fumehood.policies.protected import PACKAGE_FOLDERS
from fumehood.policies.reading import TooLargeError, decode

MAX_ENTRIES = 1_000_000

_CANDIDATE = re.compile(
    r"(?i).*\.(ya?ml|jsonc?|toml|sh|bash|zsh)(?P<template>\.(j2|jinja2?|tpl|tmpl|template|erb))?"
    r"|\.?[^.]*",
    re.S,
)
# A file with none of these words has no audited format, and need not be parsed.
_WORDS = re.compile(
    r"apiVersion|services|ociVersion|HostConfig|SCMP_ACT|sandbox|allowedDomains|runArgs"
    r"|dockerComposeFile|\\u00[4-7]|\\x[4-7]"
)
# A file that cannot be parsed is an error if it has one of these, and otherwise another program's.
_MARKS = re.compile(
    r"""^[ \t{-]*["']?(apiVersion["']?\s*:|ociVersion"|HostConfig"|defaultAction"|runArgs")"""
    r"""|^services:\s(?s:.*?)^\s+(image|build):|^\s*(extends|sandbox_mode)\s*=""",
    re.M,
)
_PLACEHOLDER = re.compile(r"(?<!\$)\{\{|\{%|<%|\$\{\w+\}|\$\(\w+\)")
_DIRECTIVE = re.compile(r"^\s*(\{\{|\{%|<%)", re.M)
_KUSTOMIZATIONS = ("kustomization.yaml", "kustomization.yml")


class PassedOver(NamedTuple):
    """A file or folder that may describe a container, and was not audited."""

    file: str
    why: str


def paths_in(folder: str, files: Files, excluded: Sequence[str]) -> Iterator[str | PassedOver]:
    """Each file whose name may be of an audited format. Links to folders are not followed."""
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
        for name, is_folder in entries:
            path = os.path.normpath(os.path.join(here, name))
            if name == ".git" or unwanted.match_file(
                os.path.relpath(path, folder) + "/" * is_folder
            ):
                continue
            if is_folder and name in PACKAGE_FOLDERS:
                yield PassedOver(path, "it holds installed packages")
            elif is_folder:
                pending.append(path)
            elif _CANDIDATE.fullmatch(name):
                yield f"./{path}" if path in (*PRESETS, "-") else path


def read_found(
    path: str, files: Files, read: Callable[[str], Source]
) -> Source | PassedOver | None:
    """Read a file that `paths_in` found. Return None if it is none of the audited formats."""
    if not files.is_file(path):
        return None
    is_named = any(each.is_named_by(os.path.abspath(path)) for each in (*STRUCTURED, CODEX))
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
    if not (is_named or path.lower().endswith(".toml") or _WORDS.search(text)):
        return None
    is_marked = is_named or bool(_MARKS.search(text))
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
    near = "\n".join(text.split("\n")[max(0, error.line - 2) : error.line])
    if _PLACEHOLDER.search(near) or _DIRECTIVE.search(text):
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
