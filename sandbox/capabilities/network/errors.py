"""Why the proxy will not, or cannot, carry a request."""

from fumehood.base.results import Blocked
from fumehood.policies.hosts import Destination


class ProxyError(Exception):
    """Its message goes to the client, so it holds no secret and nothing that a server said."""

    status = 502


class BadRequestError(ProxyError):
    status = 400


class RefusedError(ProxyError):
    """The policy does not allow the destination."""

    status = 403

    def __init__(self, destination: Destination, why: str, target: str | None = None) -> None:
        super().__init__(why)
        self.destination = destination
        self.blocked = Blocked("host", target or str(destination), "network.allow")


def check_name(destination: Destination, claimed: str, where: str) -> None:
    """Raise if the client claims another host than the one that it connected to.

    Otherwise an allowed name would lead to every site on the same server. An allowed IP address
    does grant whatever is served there.
    """
    if destination.address is None:
        try:
            other = Destination.parse(claimed, destination.port)._replace(port=destination.port)
        except ValueError:
            raise BadRequestError(f"{where} does not name a host") from None
        if other != destination:
            why = f"{where} names {other.host}, on a connection to {destination}; connect to it"
            raise RefusedError(
                destination, f"{why} directly, and list it in network.allow", str(other)
            )
