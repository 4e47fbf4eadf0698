"""Reads the keys that say whom a service reaches, and who reaches it."""

import ipaddress
import re

from fumehood.building.image_config import port_range
from fumehood.compose import values
from fumehood.compose.model import Port
from fumehood.compose.source import Fields, Source, merged
from fumehood.policies.audit.tree import Node
from fumehood.policies.hosts import normal_host

PUBLISHED = re.compile(r"(?:(?:(\[.*\]|[^:]*):)?([0-9-]*):)?([0-9-]+(?:/\w+)?)")
_EXTRA_HOST = re.compile(r"([^:=]+)[:=]\[?([^\]]+)\]?")
_LONG_PORT_KEYS = ("target", "published", "host_ip", "protocol", "mode", "name", "app_protocol")


def host_name(node: Node) -> str:
    return normal_host(node.required().scalar())


def networks(node: Node, _: Source) -> Fields:
    if isinstance(node.value, list):
        return {"networks": {name: [] for name in values.texts(node)}}
    found = {}
    for name, each in node.entries().items():
        if each["ipv4_address"].is_set or each["ipv6_address"].is_set:
            raise each.fault("has a fixed address, and services have only names; use the name")
        found[name] = list(map(host_name, values.only(each, ("aliases",))["aliases"].items()))
    return {"networks": found}


def network_mode(node: Node, source: Source) -> Fields:
    mode = node.required().scalar()
    if mode == "host" and source.policy.network.mode != "open":
        raise node.fault('is host, which needs a policy with network.mode = "open"')
    if mode not in ("none", "host", "bridge", "default"):
        raise node.fault(f"cannot be {mode!r:.60}; put the services on one network instead")
    return {"network_mode": mode}


def links(node: Node, _: Source) -> Fields:
    parts = [text.partition(":") for text in values.texts(node)]
    return {"links": {normal_host(alias or name): name for name, _, alias in parts}}


def extra_hosts(node: Node, source: Source) -> Fields:
    if isinstance(node.value, list):
        entries = [(each.scalar(), each) for each in node.items()]
    else:
        entries = [(f"{name}={each.scalar()}", each) for name, each in node.entries().items()]
    parts = []
    for text, each in entries:
        if not (found := _EXTRA_HOST.fullmatch(text)):
            raise each.fault("must be NAME:ADDRESS")
        if is_host := found[2] == "host-gateway":
            effect = "is 127.0.0.1, so it leads to the host only on ports that the policy allows"
            parts.append(source.notice(each, effect))
        address = ipaddress.ip_address("127.0.0.1" if is_host else found[2])
        parts.append({"extra_hosts": {normal_host(found[1]): address}})
    return merged(*parts)


def expose(node: Node, source: Source) -> Fields:
    parts = []
    for each in node.items():
        numbers, protocol = port_range(each.scalar())
        parts.append({"expose": list(numbers)} if protocol == "tcp" else _not_carried(each, source))
    return merged(*parts)


def ports(node: Node, source: Source) -> Fields:
    return merged(*(_port(each, source) for each in node.items()))


def _port(node: Node, source: Source) -> Fields:
    if isinstance(node.value, dict):
        address, published = (
            values.only(node, _LONG_PORT_KEYS)[k] for k in ("host_ip", "published")
        )
        target = f"{node['target'].required().scalar()}/{node['protocol'].text() or 'tcp'}"
        fields = address.text(), published.scalar(), target
    elif found := PUBLISHED.fullmatch(node.scalar()):
        fields = found[1] or "", found[2] or "", found[3]
    else:
        raise node.fault("must be [[ADDRESS:]HOST_PORT:]PORT")
    inside, protocol = port_range(fields[2])
    outside = list(port_range(fields[1])[0]) if fields[1] else [0] * len(inside)
    if protocol != "tcp":
        return _not_carried(node, source)
    if len(inside) not in (1, len(outside)):
        raise node.fault("has ranges of different lengths; make them equal")
    is_local = fields[0] in ("", "127.0.0.1")
    notice = {} if is_local else source.notice(node, "is offered on 127.0.0.1 only")
    return {"ports": list(map(Port, inside, outside)), **notice}


def _not_carried(node: Node, source: Source) -> Fields:
    return source.notice(node, "has no effect, because only TCP is carried")


def is_internal(node: Node) -> bool:
    """Read an entry under the top-level `networks`. Its name matters only to Docker."""
    if values.flag(node["external"]):
        raise node.fault("is external, and a project joins no other's network; take that out")
    values.one_of(node["driver"], ("bridge",), "bridge")
    known = ("driver", "internal", "external", "name", "labels", "attachable")
    return values.flag(values.only(node, known)["internal"])
