"""What is known of a command that failed, from which its refusals are explained."""

from collections.abc import Sequence
from typing import NamedTuple

from fumehood.state.spool import Spool


class Failure(NamedTuple):
    line: str | Sequence[str]
    cwd: str
    output: Sequence[tuple[Spool, int, int]]  # each stream with its range, stderr last
