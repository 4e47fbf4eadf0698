"""The syslog servers that get a copy of one audit log, and which of them a ceiling requires."""

import contextlib
import logging
from collections.abc import Sequence
from typing import TYPE_CHECKING

from fumehood.base.settings import ceilings
from fumehood.base.settings.locations import configured_syslog
from fumehood.policies.errors import PolicyError, StateError, UsageError

if TYPE_CHECKING:
    from fumehood.state.audit.syslog import SyslogSender

_REQUIRED_SECONDS = 10.0
_OPTIONAL_SECONDS = 1.0


class Copies:
    """Only `send` is for the hub.

    Attributes:
        is_known: Whether the settings have been read, so that `send` knows every server.
        required: The addresses that ceilings name, each with that ceiling's path.
    """

    def __init__(self) -> None:
        self.is_known = False
        self.required: dict[str, str] = {}
        self._given: set[str] = set()
        self._senders: dict[str, SyslogSender] = {}

    def __bool__(self) -> bool:
        return bool(self._senders)

    def read_settings(self, given: str | None = None) -> None:
        """Find the servers anew. One that a sandbox's config has `given` stays among them."""
        self._given = self._given | {given} if given else self._given
        with contextlib.suppress(PolicyError):  # an unreadable ceiling lifts nothing
            bound = ceilings.in_force().each
            self.required = {c.table.syslog: c.path for c in bound if c.table.syslog}
        addresses = {*self._given, *self.required}
        try:
            addresses.update(filter(None, [configured_syslog()]))
        except UsageError as error:
            logging.getLogger("fumehood").warning("%s", error)
        self._senders = {each: self._senders.get(each) or _sender(each) for each in addresses}
        self.is_known = True

    def send(self, lines: Sequence[bytes]) -> None:
        for sender in self._senders.values():
            sender.add(lines)

    def require_sent(self) -> None:
        """Wait until each required server has all the lines so far, or raise StateError."""
        senders = self._senders
        for address, ceiling in self.required.items():
            if address in senders and (why := senders[address].flush(_REQUIRED_SECONDS)):
                raise StateError(unsent_message(ceiling, address, why))

    def flush(self) -> None:
        """Give the last lines a moment to leave, since this program may be about to end."""
        for address, sender in self._senders.items():
            sender.flush(_REQUIRED_SECONDS if address in self.required else _OPTIONAL_SECONDS)

    def reset_after_fork(self) -> None:
        """The threads are the parent's, and so are the lines that wait."""
        self._senders = {address: _sender(address) for address in self._senders}


def unsent_message(ceiling: str, address: str, why: str) -> str:
    return (
        f"the ceiling {ceiling} requires the audit log to be sent to syslog at "
        f"{address} (ceiling.syslog), and that fails: {why}. Start that server."
    )


def _sender(address: str) -> "SyslogSender":
    # Imported late, because most programs send to no syslog.
    from fumehood.policies.syslog_address import SyslogAddress  # noqa: PLC0415
    from fumehood.state.audit.syslog import SyslogSender  # noqa: PLC0415

    return SyslogSender(SyslogAddress.parse(address))
