"""`fumehood allow`, `disallow` and `forward`, which change a running sandbox."""

import click

from fumehood.api.forward import Forward
from fumehood.api.hosts import Hosts
from fumehood.api.sync_context import SandboxContext
from fumehood.cli.options import json_option, parse_ports
from fumehood.cli.printing import print_json, print_table, print_text
from fumehood.policies.errors import UsageError


@click.command()
@click.argument("name")
@click.argument("hosts", nargs=-1, metavar="[HOST]...")
@json_option
def allow(name: str, hosts: tuple[str, ...], as_json: bool) -> None:
    """Let the running sandbox NAME reach more hosts, and list those in force.

    A HOST is an entry of network.allow: example.com, '*.example.com:8443' or 10.0.0.5:5432.
    With no HOST, this only lists.
    """
    with SandboxContext.connect(name) as box:
        _print_hosts(box.allow(*hosts) if hosts else box.hosts(), as_json)


@click.command()
@click.argument("name")
@click.argument("hosts", nargs=-1, required=True, metavar="HOST...")
@json_option
def disallow(name: str, hosts: tuple[str, ...], as_json: bool) -> None:
    """Take hosts from the running sandbox NAME, and list those in force.

    Their open connections are cut. A HOST with no port is taken on every port.
    """
    with SandboxContext.connect(name) as box:
        _print_hosts(box.disallow(*hosts), as_json)


def _print_hosts(hosts: Hosts, as_json: bool) -> None:
    if as_json:
        print_json(hosts.to_dict())
    elif hosts.mode == "open":
        print_text('every host is reached, because network.mode is "open"')
    else:
        rows = [(host, "ask", "policy") for host in hosts.ask]
        rows += [
            (
                e.host,
                "allowed" if e.allowed else "disallowed",
                "change" if e.is_change else "policy",
            )
            for e in hosts.entries
        ]
        print_table(("HOST", "ACCESS", "FROM"), rows)


@click.command()
@click.argument("name")
@click.argument("ports", required=False, metavar="[[HOST_PORT:]PORT]")
@click.option("--all-users", is_flag=True, help="Answer any local user, not only you and root.")
@click.option("--close", is_flag=True, help="Stop forwarding the port.")
@json_option
def forward(name: str, ports: str | None, all_users: bool, close: bool, as_json: bool) -> None:
    """Offer a port of the running sandbox NAME on the host's loopback, and print its URL.

    HOST_PORT is the same as PORT unless given, and 0 takes any free one. The port stays open after
    this command ends. With no PORT, this lists the forwarded ports.
    """
    if ports is None and (close or all_users):
        raise UsageError(f"give a port with that; `fumehood forward {name}` lists the open ones")
    if close and all_users:
        raise UsageError("--all-users is for opening a port; leave it out with --close")
    port, host_port = (0, 0) if ports is None else parse_ports("forward", ports)
    with SandboxContext.connect(name) as box:
        if ports is None:
            _print_forwards(box.forwards(), as_json)
        elif close:
            closing = _matching(box.forwards(), port, host_port if ":" in ports else 0)
            if not closing:
                raise UsageError(
                    f"{ports} is not forwarded; `fumehood forward {name}` lists the ports that are"
                )
            for each in closing:
                each.close()
            if as_json:
                print_json([each.to_dict() for each in closing])
        else:
            opened = box.forward(port, host_port, all_users=all_users)
            print_json(opened.to_dict()) if as_json else print_text(opened.url)


def _matching(forwards: list[Forward], port: int, host_port: int) -> list[Forward]:
    """The forwards of the sandbox's `port`. If it has none, a lone number is a host's port."""
    found = [f for f in forwards if f.sandbox_port == port and host_port in (0, f.port)]
    return found if found or host_port else [f for f in forwards if f.port == port]


def _print_forwards(forwards: list[Forward], as_json: bool) -> None:
    if as_json:
        print_json([each.to_dict() for each in forwards])
        return
    rows = (
        (each.sandbox_port, each.url, "all users" if each.all_users else "you and root")
        for each in forwards
    )
    print_table(("PORT", "URL", "ANSWERS"), rows)
