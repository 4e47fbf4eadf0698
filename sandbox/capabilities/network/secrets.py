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

_LEAST_ENCODED = 8  # a shorter run of base64 would turn up by chance


@dataclass(frozen=True)
class Secret:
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


class Courier:
    """Carries one destination's secrets through one exchange. With none, it changes nothing."""

    def __init__(self, secrets: Sequence[Secret]) -> None:
        self.secrets = secrets
        self.used: set[str] = set()
        self._forms = {form for secret in secrets for form in _forms(secret.value)}
        self._held = b""

    def fill(self, header: bytes) -> bytes:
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
        self._forms.add(token)
        return scheme + b" " + token

    def mask(self, data: bytes) -> bytes:
        """Lengths stay the same, so that Content-Length and other framing stay true."""
        for form in sorted(self._forms, key=len, reverse=True):
            data = data.replace(form, b"*" * len(form))
        return data

    def mask_part(self, data: bytes) -> bytes:
        """For a body that comes in parts; `rest` gives its end.

        What is held back depends on no secret's content, or its delay would give that away.
        No secret spans lines, so an event stream is never delayed.
        """
        if not self._forms:
            return data
        data = self.mask(self._held + data)
        cut = max(len(data) - max(map(len, self._forms)) + 1, data.rfind(b"\n") + 1)
        self._held = data[cut:]
        return data[:cut]

    def rest(self) -> bytes:
        return self._held

    def _replace(self, text: bytes) -> bytes:
        for secret in self.secrets:
            if secret.placeholder in text:
                self.used.add(secret.name)
                text = text.replace(secret.placeholder, secret.value)
        return text


def _forms(value: bytes) -> Iterator[bytes]:
    """How a server that echoes a value is likely to write it."""
    in_json = json.dumps(value.decode(errors="replace"))[1:-1].encode()
    yield from (value, in_json, in_json.replace(b"/", b"\\/"))
    yield from (quote_from_bytes(value, safe).encode() for safe in ("", "/"))
    for skipped in range(3):  # base64 differs with where in a group of three the value starts
        groups = value[skipped:]
        encoded = base64.b64encode(groups[: len(groups) // 3 * 3])
        if len(encoded) >= _LEAST_ENCODED:
            yield encoded
