"""Reads DNS queries and writes their answers. No I/O, and no decisions.

A message here has no id, its first two bytes, so that a repeated query costs only a cache look-up.
"""

import functools
from typing import NamedTuple

import dns.exception
import dns.flags
import dns.message
import dns.opcode
import dns.rcode
import dns.rdataclass
import dns.rdatatype
import dns.rrset

from fumehood.policies.hosts import Address, as_address, normal_host

_CACHED = 1024
_NO_ID = bytes(2)
_TTL = 0  # the policy can change at any moment
_VERSIONS = {dns.rdatatype.A: 4, dns.rdatatype.AAAA: 6}


class Question(NamedTuple):
    name: str | None  # in its normal form; None if no host can have it
    ip_version: int | None  # None if it asks for anything but an address


@functools.lru_cache(_CACHED)
def question_in(query: bytes) -> Question | None:
    """None for anything but a plain query with one question."""
    if not (message := _parse(query)):
        return None
    asked = message.question[0]
    try:
        name = normal_host(asked.name.to_text())
    except ValueError:
        return Question(None, None)
    if as_address(name) is not None or asked.rdclass != dns.rdataclass.IN:
        return Question(None, None)
    return Question(name, _VERSIONS.get(asked.rdtype))


@functools.lru_cache(_CACHED)
def answer_to(query: bytes, exists: bool, address: Address | None) -> bytes:
    """The answer to a query in which `question_in` found a question."""
    message = _parse(query)
    assert message
    response = dns.message.make_response(message, recursion_available=True)
    response.flags |= dns.flags.AA
    if not exists:
        response.set_rcode(dns.rcode.NXDOMAIN)
    elif address is not None:
        asked = message.question[0]
        record = dns.rrset.from_text(asked.name, _TTL, asked.rdclass, asked.rdtype, str(address))
        response.answer.append(record)
    return response.to_wire()[len(_NO_ID) :]


def _parse(query: bytes) -> dns.message.Message | None:
    try:
        message = dns.message.from_wire(_NO_ID + query, question_only=True)
    except (dns.exception.DNSException, ValueError):
        return None
    is_query = message.opcode() == dns.opcode.QUERY and not message.flags & dns.flags.QR
    return message if is_query and len(message.question) == 1 else None


dns.rrset.from_text(".", _TTL, "IN", "A", "127.0.0.1")  # the library imports a type at its first
dns.rrset.from_text(".", _TTL, "IN", "AAAA", "::1")  # use, which must not be on the hub
