"""Puts secrets into request headers, and masks them in whatever comes back."""

import base64
import binascii
import json
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from urllib.parse import quote_from_bytes

from fumehood.policies import schema
from fumehood.policies.errors import StartError
from fumehood.policies.hosts import HostList

MAX_VALUE = 16 << 10

_MIN_ENCODED = 8  # a shorter run of base64 would turn up by chance


@dataclass(frozen=True)
class Secret:
    """A secret's real value, the placeholder that the sandbox sees, and its allowed hosts."""

    name: str
    placeholder: bytes
    hosts: HostList
    value: bytes = field(repr=False)

    @classmethod
    def load(cls, name: str, rule: schema.SecretPolicy) -> "Secret":
        value = os.fsencode(os.environ.get(rule.from_env, "")).strip()
        if not value:
            fault = "is not set, or empty. Set it, or remove the secret from the policy"
        elif len(value) > MAX_VALUE or re.search(rb"[\x00-\x1f\x7f]", value):
            fault = f"cannot go in a header. Give it one line of at most {MAX_VALUE} bytes"
        else:
            placeholder = f"fumehood_secret_{os.urandom(16).hex()}".encode()
            return cls(name, placeholder, HostList(rule.hosts), value)
        raise StartError(f"secrets.{name} needs the variable {rule.from_env}, which {fault}.")


class SecretInjector:
    """Fills a destination's secrets into one request, and masks them in the response."""

    def __init__(self, secrets: Sequence[Secret]) -> None:
        self.secrets = secrets
        self.used: set[str] = set()
        self._encodings = {form for secret in secrets for form in _encodings(secret.value)}
        self._buffered = b""

    def fill(self, header: bytes) -> bytes:
        """Replace the placeholders in a header's value, also inside a Basic login."""
        scheme, _, token = header.partition(b" ")
        if scheme.lower() != b"basic":
            return self._replace(header)
        try:
            login = base64.b64decode(token.strip(), validate=True)
        except binascii.Error:  # the secret may be the encoded login itself
            return self._replace(header)
        if (filled := self._replace(login)) == login:
            return header
        token = base64.b64encode(filled)
        self._encodings.add(token)
        return scheme + b" " + token

    def mask(self, data: bytes) -> bytes:
        """Replace each secret with as many stars, so that Content-Length stays correct."""
        for form in sorted(self._encodings, key=len, reverse=True):
            data = data.replace(form, b"*" * len(form))
        return data

    def mask_part(self, data: bytes) -> bytes:
        """Mask one part of a body, and buffer its end, where a secret may begin.

        How much is buffered does not depend on any secret's content, or the delay would leak it.
        No secret spans lines, so an event stream is never delayed.
        """
        if not self._encodings:
            return data
        data = self.mask(self._buffered + data)
        cut = max(len(data) - max(map(len, self._encodings)) + 1, data.rfind(b"\n") + 1)
        self._buffered = data[cut:]
        return data[:cut]

    def flush(self) -> bytes:
        """The buffered end of the body."""
        return self._buffered

    def _replace(self, text: bytes) -> bytes:
        for secret in self.secrets:
            if secret.placeholder in text:
                self.used.add(secret.name)
                text = text.replace(secret.placeholder, secret.value)
        return text


def _encodings(value: bytes) -> Iterator[bytes]:
    """How a server that echoes a value is likely to write it."""
    in_json = json.dumps(value.decode(errors="replace"))[1:-1].encode()
    yield from (value, in_json, in_json.replace(b"/", b"\\/"))
    yield from (quote_from_bytes(value, safe).encode() for safe in ("", "/"))
    for skipped in range(3):  # base64 differs with where in a group of three the value starts
        groups = value[skipped:]
        encoded = base64.b64encode(groups[: len(groups) // 3 * 3])
        if len(encoded) >= _MIN_ENCODED:
            yield encoded
