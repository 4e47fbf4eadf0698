"""Which host paths no hint may advise opening. It goes by names alone, and reads no such path."""

import re

from fumehood.policies.credential_paths import IN_HOME, IN_SYSTEM, KEY_FILE
from fumehood.policies.paths import within, within_any
from fumehood.runtimes.host import homes
from fumehood.runtimes.host.credentials import is_workspace_credential

_HOME = re.compile(r"/root(?=/|$)|/(home|Users)/[^/]+")
_SOCKETS = (".sock", ".socket")  # a socket stands for its daemon's rights


def is_credential(path: str) -> bool:
    """Whether an absolute, normalised path is a well-known credential, or lies in one."""
    if within_any(path, IN_SYSTEM) or any(f"/{name}/" in f"{path}/" for name in IN_HOME):
        return True
    is_key = KEY_FILE.fullmatch(path.rpartition("/")[2]) or path.lower().endswith(_SOCKETS)
    return is_workspace_credential(path) or bool(is_key)


def may_hold_credentials(path: str) -> bool:
    """Whether a path is a credential, a folder above a well-known one, or a whole home."""
    own = {*homes.all_homes(), homes.caller_home()}
    own |= {match[0]} if (match := _HOME.match(path)) else set()
    known = (*IN_SYSTEM, *(f"{home}/{name}" for home in own for name in IN_HOME))
    is_above = any(within(each, path) for each in known) or path in ("/home", "/Users")
    return is_above or is_credential(path)
