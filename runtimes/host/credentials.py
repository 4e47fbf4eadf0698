"""Which files hold credentials, in the toolchains that a sandbox is shown and in a project."""

import os
import re
import stat
from collections.abc import Iterable
from pathlib import Path

from fumehood.policies.paths import outermost
from fumehood.runtimes.host.folder_index import UNLISTED, FolderFindings, FolderIndex
from fumehood.runtimes.hostfs.files import trace

MAX_AGE_SECONDS = 300  # how long a new file deep in a toolchain may go unnoticed

_KIND = "toolchain credentials 2"  # raise the number when the names below change

# Lower-case file name -> the content to show instead. Some tools fail on an empty file.
_STAND_INS = {
    **dict.fromkeys((".condarc", "condarc", ".mambarc", "mambarc"), b""),
    **dict.fromkeys(("pip.conf", "pip.ini", ".pypirc", "uv.toml", "auth.toml"), b""),
    **dict.fromkeys((".npmrc", "npmrc", ".yarnrc", "yarnrc", "bunfig.toml", ".bunfig.toml"), b""),
    **dict.fromkeys((".netrc", "_netrc", ".git-credentials", ".pgpass", ".env"), b""),
    **dict.fromkeys(("credentials", "credentials.toml", ".credentials"), b""),
    **dict.fromkeys((".yarnrc.yml", ".yarnrc.yaml", ".gemrc", "gemrc"), b"{}\n"),
    **dict.fromkeys(("auth.json", "credentials.tfrc.json", ".dockercfg"), b"{}\n"),
    "settings.xml": b"<settings/>\n",
    "settings-security.xml": b"<settingsSecurity/>\n",
    "nuget.config": b"<configuration/>\n",
}
# Names that are credentials only in a folder of a certain name.
_IN_FOLDER = {
    **dict.fromkeys(("pkgs/urls", "pkgs/urls.txt", ".bundle/config"), b""),
    ".gradle/gradle.properties": b"",
    ".docker/config.json": b"{}\n",
}
_CONDA_FOLDER = "condarc.d"  # every YAML file in it is read as a condarc
_LEAVES = frozenset({*_STAND_INS, *(name.partition("/")[2] for name in _IN_FOLDER)})
# Inside an installed package, files with these names are its code or data, not secrets.
_COMMON_NAMES = frozenset({"credentials", "auth.json", "settings.xml"})
_PACKAGE_FOLDERS = frozenset({"site-packages", "dist-packages", "node_modules", "testdata"})
# /usr is too large to scan, and belongs to the system's package manager.
_IN_USR = (
    *(".condarc", ".env", ".netrc", ".npmrc", "credentials", "credentials.toml", "pip.conf"),
    *("etc/npmrc", "pkgs/urls", "pkgs/urls.txt"),
)

_WORKSPACE_LEAVES = (
    r"\.env(\..+)?|\.dev\.vars",
    r"\.(npmrc|pypirc|netrc|git-credentials|pgpass|my\.cnf|s3cfg|boto|dockercfg|htpasswd)|_netrc",
    r"\.(vault-token|vault_pass(\.txt)?|terraformrc|sentryclirc|yarnrc\.yml|condarc)|pip\.conf",
    r"id_(rsa|dsa|ecdsa|ed25519)([_-][^.]*)?",
    r".*\.(tfstate(\.\d+)?(\.backup)?|auto\.tfvars(\.json)?)|terraform\.tfvars(\.json)?",
    r".*(service[_-]?account|firebase-adminsdk).*\.json|client_secret.*\.json",
    r"(application_default_)?credentials\.json|credentials\.tfrc\.json|kubeconfig",
)
# Common names, with the folders that make them credentials.
_WORKSPACE_IN_FOLDER = frozenset(
    {
        *(".aws/credentials", ".gem/credentials", ".cargo/credentials", ".cargo/credentials.toml"),
        *(".docker/config.json", ".kube/config", ".m2/settings.xml", ".composer/auth.json"),
        *("config/master.key", ".streamlit/secrets.toml"),
    }
)
_COMMON_LEAVES = frozenset(name.partition("/")[2] for name in _WORKSPACE_IN_FOLDER)
_EXAMPLES = frozenset({"example", "sample", "template", "dist", "defaults", "schema", "tpl"})

# Matches the last part of every name that `is_workspace_credential` accepts, and of a few more.
WORKSPACE_CREDENTIAL_LEAF = re.compile(
    rf"\A(?:{'|'.join((*_WORKSPACE_LEAVES, *map(re.escape, sorted(_COMMON_LEAVES))))})\Z", re.S
)


def is_workspace_credential(relative_name: str) -> bool:
    """Whether a file of this name in a project is well known to hold credentials."""
    folder, _, leaf = relative_name.rpartition("/")
    if leaf in _COMMON_LEAVES:
        return f"{folder.rpartition('/')[2]}/{leaf}" in _WORKSPACE_IN_FOLDER
    return bool(WORKSPACE_CREDENTIAL_LEAF.match(leaf)) and _EXAMPLES.isdisjoint(leaf.split("."))


def is_credential(path: str) -> bool:
    """Whether a file of this name is well known to hold credentials, wherever it lies."""
    return is_workspace_credential(path) or _stand_in(*os.path.split(path)) is not None


def in_toolchains(roots: Iterable[str], cache: Path) -> dict[str, bytes]:
    """The real path of each credential file under the roots, and the content to show instead.

    A root is a real path, of a folder or of one file. Empty files are left out. So is what lies
    in a folder that cannot be listed. `cache` is a private folder for the scans' results.
    """
    roots = set(roots)
    paths: list[str] = []
    if "/usr" in roots:
        paths += (f"/usr/{name}" for name in _IN_USR if os.access(f"/usr/{name}", os.F_OK))
        roots = roots - {"/usr"} | {"/usr/local"}
    for root in outermost(roots):
        if os.path.isdir(root):
            names = FolderIndex(root, cache, _KIND, _examine).cached(MAX_AGE_SECONDS)
            paths += (f"{root}/{name}" for name in names if not name.endswith(UNLISTED))
        else:
            paths.append(root)
    # Match on the full path, because the root itself may be a `pkgs` or `node_modules` folder.
    stand_ins = ((path, _stand_in(*os.path.split(path))) for path in paths)
    return {
        real: content
        for path, content in stand_ins
        if content is not None and (real := _real_file(path))
    }


def _examine(folder: str, entries: list[os.DirEntry[str]]) -> FolderFindings:
    prefix = f"{folder}/" if folder else ""
    is_conda = folder.rpartition("/")[2] == _CONDA_FOLDER
    listing = FolderFindings([], [])
    for entry in entries:
        if entry.is_dir(follow_symlinks=False):
            if _is_worth_entering(folder, entry.name):
                listing.folders.append(prefix + entry.name)
        elif (is_conda or entry.name.lower() in _LEAVES) and (
            not folder or _stand_in(folder, entry.name) is not None
        ):
            listing.findings.append(prefix + entry.name)
    return listing


def _is_worth_entering(folder: str, name: str) -> bool:
    """Skip manuals and the insides of published packages, which are most of a toolchain.

    Nobody keeps settings there, and listing them all would add seconds to the first start.
    """
    *_, above, own = ("", *folder.split("/"))
    if name in ("__pycache__", "testdata") or (own, name) == ("share", "doc"):
        return False
    is_package = above in _PACKAGE_FOLDERS and not own.startswith("@")
    return not is_package or name in ("conf", "config", "etc") or name.startswith(".")


def _stand_in(folder: str, name: str) -> bytes | None:
    """What to show instead of a file, or None if its name is not a credential file's."""
    name, parts = name.lower(), folder.split("/")
    if parts[-1] == _CONDA_FOLDER and name.endswith((".yml", ".yaml")):
        return b""
    if name in _COMMON_NAMES:
        is_in_package = not _PACKAGE_FOLDERS.isdisjoint(parts)
        is_for_settings = parts[-1] in ("conf", "etc") or parts[-1].startswith(".")
        if parts[-1] in ("bin", "shims", ".bin") or (is_in_package and not is_for_settings):
            return None
    return _STAND_INS.get(name, _IN_FOLDER.get(f"{parts[-1]}/{name}"))


def _real_file(path: str) -> str | None:
    """The real path of a regular file that is not empty."""
    try:
        status = os.stat(path)
    except OSError:
        return None
    return trace(path)[0] if stat.S_ISREG(status.st_mode) and status.st_size else None
