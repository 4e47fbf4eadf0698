"""The lines that we send to control a shell, and the parsing of its reports.

The shell is a real interactive one. While it is *driven* it reads its next line from a pipe and
prints its prompt to nowhere; while it is *typed at* it reads the terminal like any other. A command
is never part of a line: it is sourced from a file in memory. Its status comes from the next line,
which the shell reaches even after Ctrl-C or a syntax error. Every line keeps `$?`, and starts with
a space to stay out of the history.
"""

import posixpath
from typing import NamedTuple

BEGUN = 0  # the serial number of the report that says a command is about to run
MARK = b"__fumehood"

_LONGEST_REPORT = 1 << 16
_MOST_REPORTS = 16  # the most parsed from one read; a real shell sends only a few at a time
_BOURNE_SHELLS = ("sh", "dash", "ash")


class Report(NamedTuple):
    serial: int
    status: int
    cwd: str


def is_drivable(shell: str) -> bool:
    return posixpath.basename(shell) in ("bash", *_BOURNE_SHELLS)


class Dialogue:
    def __init__(self, shell: str) -> None:
        is_bash = posixpath.basename(shell) == "bash"
        self.argv = [shell, *(["--norc", "--noprofile"] if is_bash else []), "-i"]
        self.first_fd = 250 if is_bash else 6  # plain sh cannot name a descriptor above 9
        self._control, self._status, self._script, self._terminal = range(
            self.first_fd, self.first_fd + 4
        )
        self._unread = b""
        # BusyBox prints its prompt on stdout.
        self._prompt_fds = (2,) if is_bash else (1, 2)

    def _prompt_to(self, target: str) -> str:
        return " ".join(f"{fd}>{target}" for fd in self._prompt_fds)

    def setup(self) -> bytes:
        muted, shown = self._prompt_to("/dev/null"), self._prompt_to(f"&{self._terminal}")
        return (
            f""" __fumehood_report() {{ command printf '%s %s %s\\000' "$1" "$2" "${{PWD-}}" """
            f""">&{self._status}; return "$2"; }};"""
            f""" __fumehood_drive() {{ exec <&{self._control} {muted}; return "$1"; }};"""
            f""" __fumehood_type() {{ exec <&{self._terminal} {shown};"""
            """ return "$1"; }; PS1='$ '; HISTCONTROL=ignorespace; unset HISTFILE MAILCHECK;"""
            f""" readonly __fumehood_run='__fumehood_report {BEGUN} $? && :;"""
            f""" . /proc/self/fd/{self._script} <&{self._terminal} {shown}"""
            f""" {self._control}<&- {self._status}>&- {self._terminal}>&-';"""
            f""" exec {muted}; command history -c; :\n"""
        ).encode()

    def report(self, serial: int) -> bytes:
        return f" __fumehood_report {serial} $? && :\n".encode()

    def run(self) -> bytes:
        return b' eval "$__fumehood_run"\n'  # short, as a shell reads its pipe byte by byte

    def hand_to_terminal(self) -> bytes:
        return b" __fumehood_type $? && :\n"

    def take_from_terminal(self, erase_line: bool) -> bytes:
        """Return the line to type at the prompt, to make the shell read our pipe again."""
        return b"\x05\x15" * erase_line + b" __fumehood_drive $? && :\n"

    def read(self, data: bytes) -> list[Report]:
        """Parse the status pipe's bytes. Only the newest reports count: a command can flood it."""
        *records, unread = (self._unread + data).rsplit(b"\0", _MOST_REPORTS)
        if records:
            records[0] = records[0].rpartition(b"\0")[2]
        self._unread = unread[:_LONGEST_REPORT]
        reports = []
        for record in records:
            fields = record[:_LONGEST_REPORT].split(b" ", 2)
            if len(fields) == 3 and all(f.isdigit() and len(f) < 16 for f in fields[:2]):
                cwd = fields[2].decode(errors="replace")
                reports.append(Report(int(fields[0]), int(fields[1]) & 0xFF, cwd))
        return reports
