"""The files and variables with which programs inside trust the host's authorities and the proxy.

All of it blocks, so it runs in a worker.
"""

import contextlib
import hashlib
import os
import re
import ssl
import struct
from collections.abc import Mapping

from fumehood.base.rpc.operations import FileOperations
from fumehood.capabilities.files.jobs import run_job, write_own_file
from fumehood.capabilities.network.variables import TRUST_VARIABLES

MAX_BUNDLE = 4 << 20

_SETTINGS_FILES = {  # for the programs that take a bundle from no variable
    "SYSTEM_WGETRC": ("wgetrc", "ca_certificate = {}\n"),
    "APT_CONFIG": ("apt.conf", 'Acquire::https::CaInfo "{}";\n'),
}
_JKS_MAGIC, _JKS_VERSION, _TRUSTED_ENTRY = 0xFEEDFEED, 2, 2
# The checksum starts with Java's usual password, for programs that give it, and a fixed phrase.
_JKS_SALT = "changeit".encode("utf-16-be") + b"Mighty Aphrodite"
_SYSTEM_BUNDLES = (
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/cert.pem",
)
_CERTIFICATE = re.compile(
    rb"-----BEGIN CERTIFICATE-----[A-Za-z0-9+/=\s]+-----END CERTIFICATE-----", re.ASCII
)


async def install(
    operations: FileOperations, env: Mapping[str, str], own_authority: bytes | None
) -> dict[str, str]:
    """Have programs inside trust what the host's variables name, and the sandbox's own authority.

    Returns the variables to add. With no authority, those that `env` has are left as they are.
    """
    files, extra = _Files(operations), [*_named_on_host(), *filter(None, [own_authority])]
    if not extra:
        return {}
    system_bundle, found = await _system_certificates(files)
    if system_bundle and set(extra) <= set(found):  # pip and Node still have to be told of it
        return {name: system_bundle for name in TRUST_VARIABLES if name not in env}
    # These variables replace a program's trust, so the bundle keeps what it had before.
    for path in dict.fromkeys(env[name] for name in TRUST_VARIABLES if env.get(name)):
        found += await files.certificates(path)
    trusted = list(dict.fromkeys([*found, *extra]))
    bundle = await files.write("certificates.pem", b"\n".join(trusted) + b"\n")
    added = dict.fromkeys(TRUST_VARIABLES, bundle)
    if not own_authority:
        added = {name: path for name, path in added.items() if name not in env}
    for name, (file, line) in _SETTINGS_FILES.items():
        if name not in env:
            added[name] = await files.write(file, line.format(bundle).encode())
    if "-Djavax.net.ssl.trustStore=" not in (options := env.get("JAVA_TOOL_OPTIONS", "")):
        for_java = await files.write("certificates.jks", _java_key_store(trusted))
        added["JAVA_TOOL_OPTIONS"] = f"{options} -Djavax.net.ssl.trustStore={for_java}".strip()
    return added


def _named_on_host() -> list[bytes]:
    paths = dict.fromkeys(filter(None, map(os.environ.get, TRUST_VARIABLES)))
    return [certificate for path in paths for certificate in _on_host(path)]


def _on_host(path: str) -> list[bytes]:
    """Only the certificates, since such a file may hold a key too."""
    with contextlib.suppress(OSError):
        if os.path.isfile(path):
            with open(path, "rb") as file:
                return _certificates_in(file.read(MAX_BUNDLE))
    return []


def _certificates_in(content: bytes) -> list[bytes]:
    return _CERTIFICATE.findall(content.replace(b"\r\n", b"\n"))


def _java_key_store(certificates: list[bytes]) -> bytes:
    """A JKS file, which Java reads with no password.

    `cryptography` writes only PKCS #12, and must parse each certificate, which fails for old roots.
    """
    entries = []
    for number, text in enumerate(certificates):
        with contextlib.suppress(ValueError):
            der = ssl.PEM_cert_to_DER_cert(text.decode())
            fields = (_TRUSTED_ENTRY, 8, b"%08d" % number, 0, 5, b"X.509", len(der))
            entries.append(struct.pack(">IH8sQH5sI", *fields) + der)
    store = struct.pack(">III", _JKS_MAGIC, _JKS_VERSION, len(entries)) + b"".join(entries)
    return store + hashlib.sha1(_JKS_SALT + store, usedforsecurity=False).digest()


async def _system_certificates(files: "_Files") -> tuple[str | None, list[bytes]]:
    """The sandbox's bundle and its certificates, or the host's certificates if it has none."""
    for path in _SYSTEM_BUNDLES:
        if found := await files.certificates(path):
            return path, found
    return None, _on_host(ssl.get_default_verify_paths().openssl_cafile)


class _Files:
    def __init__(self, operations: FileOperations) -> None:
        self._operations = operations

    async def write(self, name: str, content: bytes) -> str:
        return await write_own_file(self._operations, name, content, "proxy")

    async def certificates(self, path: str) -> list[bytes]:
        content = bytearray()

        async def keep(data: bytes) -> None:
            content.extend(data)
            if len(content) > MAX_BUNDLE:
                raise OSError("more than was asked for")

        with contextlib.suppress(OSError):
            await run_job(self._operations, "read", path, 0, MAX_BUNDLE, sink=keep)
        return _certificates_in(bytes(content))
