"""The keys of a policy file's `[ceiling]` table, as they are written, and how each is checked."""

import re
from collections.abc import Callable, Sequence
from typing import Annotated, Any, TypedDict

from pydantic import AfterValidator, Field

from fumehood.policies.ceiling_table import APPROVALS
from fumehood.policies.document import suggest
from fumehood.policies.schema import PolicyKeys
from fumehood.policies.syslog_address import SyslogAddress
from fumehood.policies.values import MAX_ENTRIES


def _folder(path: str) -> str:
    if not re.match("/|~(/|$)", path) or re.search("[*?$\0]", path):
        raise ValueError(
            f'{path!r:.60} is not a folder\'s whole path; start it with "/" or "~/", and use no '
            "wildcard or variable. It stands for all that lies in it"
        )
    return path


def _approval(name: str) -> str:
    if name not in APPROVALS:
        raise ValueError(f"{name!r:.60} is not an approval. {suggest(name, list(APPROVALS))}")
    return name


def _list(check: Callable[[str], str]) -> object:
    entry: Any = Annotated[str, AfterValidator(check)]
    return Annotated[tuple[entry, ...], Field(max_length=MAX_ENTRIES)]


class CeilingKeys(TypedDict, total=False):
    """As in `values`, each is `Annotated[what a user may write, the type that checks it]`."""

    runtimes: Annotated[Sequence[str], _list(str)]  # their names are checked where they are known
    workspaces: Annotated[Sequence[str], _list(_folder)]
    approve: Annotated[Sequence[str], _list(_approval)]
    syslog: Annotated[str, Annotated[str, AfterValidator(SyslogAddress.check)]]


class FileKeys(PolicyKeys, total=False):
    """All that a policy file may hold."""

    ceiling: CeilingKeys
