"""Where a syslog server listens, as a setting or a ceiling writes it."""

from typing import Literal, NamedTuple

from fumehood.policies.hosts import Destination

DEFAULT_PORT = 514
_MAX_SOCKET_PATH = 103  # bytes: what Linux and macOS both take


class SyslogAddress(NamedTuple):
    transport: Literal["unix", "udp", "tcp"]
    place: str  # a socket's path, or a host
    port: int = 0

    @classmethod
    def parse(cls, text: object) -> "SyslogAddress":
        """Raises ValueError."""
        if isinstance(text, str) and text.isprintable():
            if text.startswith("/") and len(text.encode()) <= _MAX_SOCKET_PATH:
                return cls("unix", text)
            scheme, _, rest = text.lower().partition("://")
            if scheme in ("udp", "tcp"):
                try:
                    host, port = Destination.parse(rest.removesuffix("/"), DEFAULT_PORT)
                    return cls("udp" if scheme == "udp" else "tcp", host, port)
                except ValueError:
                    pass
        raise ValueError(
            f"{text!r:.120} is not a syslog address. Write a socket's path of up to "
            f'{_MAX_SOCKET_PATH} bytes, such as "/dev/log", or "udp://HOST:PORT" or '
            '"tcp://HOST:PORT"'
        )

    @classmethod
    def check(cls, text: object) -> str:
        """The address in its usual form. Raises ValueError."""
        return str(cls.parse(text))

    def __str__(self) -> str:
        if self.transport == "unix":
            return self.place
        return f"{self.transport}://{Destination(self.place, self.port)}"
