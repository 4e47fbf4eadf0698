"""The files and variables with which programs inside trust the proxy, for the sake of secrets.

All of it blocks, so it runs in a worker.
"""

import contextlib
import hashlib
import re
import ssl
import struct
from collections.abc import Mapping
from pathlib import Path

from fumehood.base.rpc.operations import FileOperations
from fumehood.capabilities.files.jobs import run_job, write_own_file
from fumehood.capabilities.network.authority import Authority

MAX_BUNDLE = 4 << 20

_TRUST_VARIABLES = (
    *("SSL_CERT_FILE", "CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE", "PIP_CERT", "GIT_SSL_CAINFO"),
    *("NODE_EXTRA_CA_CERTS", "CARGO_HTTP_CAINFO", "AWS_CA_BUNDLE"),
)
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


async def install_files(
    operations: FileOperations, env: Mapping[str, str], authority: Authority
) -> dict[str, str]:
    """Write the files into the sandbox, and return the variables that name them."""
    files = _Files(operations)
    # These variables replace a program's trust, so the bundle keeps what it had before.
    found = await _system_certificates(files)
    for path in dict.fromkeys(env[name] for name in _TRUST_VARIABLES if env.get(name)):
        found += await files.certificates(path)
    trusted = [*dict.fromkeys(found), authority.certificate]
    bundle = await files.write("certificates.pem", b"\n".join(trusted))
    for_java = await files.write("certificates.jks", _java_key_store(trusted))
    options = f"{env.get('JAVA_TOOL_OPTIONS', '')} -Djavax.net.ssl.trustStore={for_java}".strip()
    return {**dict.fromkeys(_TRUST_VARIABLES, bundle), "JAVA_TOOL_OPTIONS": options}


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


async def _system_certificates(files: "_Files") -> list[bytes]:
    """The sandbox's trusted certificates, or the host's if the sandbox has none."""
    for path in _SYSTEM_BUNDLES:
        if found := await files.certificates(path):
            return found
    if hosts := ssl.get_default_verify_paths().cafile:
        with contextlib.suppress(OSError):
            return _CERTIFICATE.findall(Path(hosts).read_bytes())
    return []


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
        return _CERTIFICATE.findall(bytes(content))
