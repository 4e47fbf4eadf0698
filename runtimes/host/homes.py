"""Whose homes are on this host, and where they keep credentials."""

import contextlib
import functools
import os
import pwd

from fumehood.runtimes.host.system import FOLDERS
from fumehood.runtimes.hostfs.files import existing, read_text

_LOGIN_UIDS = range(1000, 60000)  # other accounts have homes such as /bin and /var/www

# Hidden even when a home is granted by name.
CREDENTIALS = (
    *(".ssh", ".gnupg", ".netrc", ".git-credentials", ".password-store", ".local/share/keyrings"),
    *(".aws", ".azure", ".config/gcloud", ".config/gh", ".docker", ".kube"),
    *(".cargo/credentials", ".cargo/credentials.toml", ".npmrc", ".pypirc"),
)


def caller_home() -> str:
    return os.path.normpath(os.path.join("/", os.path.expanduser("~")))


def all_homes() -> tuple[str, ...]:
    homes = {*existing(caller_home()), *_account_homes(os.geteuid())}
    return tuple(sorted(homes - {"/", "/tmp", "/dev/null", "/usr/bin", "/usr/sbin", *FOLDERS}))


@functools.cache
def _account_homes(uid: int) -> list[str]:
    # pwd.getpwall() could list a whole company's directory service.
    rows = (line.split(":") for line in read_text("/etc/passwd").splitlines())
    homes = [
        row[5] for row in rows if len(row) > 5 and row[2].isdigit() and int(row[2]) in _LOGIN_UIDS
    ]
    with contextlib.suppress(KeyError):  # common inside a container
        homes.append(pwd.getpwuid(uid).pw_dir)
    return existing("/root", *(home for home in homes if home.startswith("/")))
