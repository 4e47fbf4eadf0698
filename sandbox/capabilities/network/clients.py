"""The files and variables that programs inside need, beyond the usual proxy variables.

All of it blocks, so it runs in a worker.
"""

import contextlib
import re
import ssl
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from fumehood.base.rpc.operations import FileOperations
from fumehood.capabilities.files.jobs import run_job, write_own_file
from fumehood.capabilities.network.secrets import Secret
from fumehood.capabilities.network.upstream import Upstreams
from fumehood.policies.report import Control
from fumehood.policies.resolved import ResolvedPolicy

if TYPE_CHECKING:
    from fumehood.capabilities.network.authority import Authority

MAX_BUNDLE = 4 << 20

_TRUST_VARIABLES = (
    *("SSL_CERT_FILE", "CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE", "PIP_CERT", "GIT_SSL_CAINFO"),
    *("NODE_EXTRA_CA_CERTS", "CARGO_HTTP_CAINFO", "AWS_CA_BUNDLE"),
)
_SYSTEM_BUNDLES = (
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/cert.pem",
)
_CERTIFICATE = re.compile(
    rb"-----BEGIN CERTIFICATE-----[A-Za-z0-9+/=\s]+-----END CERTIFICATE-----", re.ASCII
)


def load_secrets(
    policy: ResolvedPolicy, sandbox_id: str
) -> tuple[list[Secret], "Authority | None"]:
    """The policy's secrets, and the authority that lets the proxy put them into TLS requests."""
    if not policy.secrets:
        return [], None
    # Imported late, because cryptography is slow to load and only secrets need it.
    from fumehood.capabilities.network.authority import Authority  # noqa: PLC0415

    return [Secret.load(name, rule) for name, rule in policy.secrets.items()], Authority(sandbox_id)


def controls(secrets: list[Secret]) -> list[Control]:
    how = "a proxy outside the sandbox, which dials the address that it checked"
    if Upstreams():
        how = "a proxy outside the sandbox; the upstream proxy resolves names again"
    added = [Control("network.allow", True, how)]
    if secrets:
        how = "placeholders inside; the proxy fills in request headers, over verified TLS"
        added.append(Control("secrets", True, how))
    return added


async def install_files(
    operations: FileOperations, env: Mapping[str, str], authority: "Authority | None"
) -> dict[str, str]:
    """Write the files into the sandbox, and return the variables that name them."""
    files = _Files(operations)
    script = Path(__file__).with_name("node-proxy.cjs").read_bytes()
    preload = await files.write("node-proxy.cjs", script)
    added = {"NODE_OPTIONS": f"--require={preload} {env.get('NODE_OPTIONS', '')}".strip()}
    if authority:
        # These variables replace a program's trust, so the bundle keeps what it had before.
        trusted = await _system_certificates(files)
        for path in dict.fromkeys(env[name] for name in _TRUST_VARIABLES if env.get(name)):
            trusted += await files.certificates(path)
        bundle = b"\n".join((*dict.fromkeys(trusted), authority.certificate))
        added |= dict.fromkeys(_TRUST_VARIABLES, await files.write("certificates.pem", bundle))
    return added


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
