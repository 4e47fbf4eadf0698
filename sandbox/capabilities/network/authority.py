"""A certificate authority for one sandbox. Its key never leaves the holder's memory."""

import datetime
import os
import ssl
import tempfile

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from fumehood.policies.hosts import as_address

_LIFE = datetime.timedelta(days=3650)  # the key is destroyed with the sandbox anyway
_CLOCK_SKEW = datetime.timedelta(days=1)
_PEM = serialization.Encoding.PEM


class Authority:
    """Signs the certificates with which the proxy intercepts TLS to fill in secrets."""

    def __init__(self, sandbox_id: str) -> None:
        self._key = ec.generate_private_key(ec.SECP256R1())
        self._name = _name(f"fumehood sandbox {sandbox_id}")
        may_sign = x509.KeyUsage(False, False, False, False, False, True, True, False, False)
        self.certificate = self._sign(
            self._name, self._key, [x509.BasicConstraints(ca=True, path_length=0), may_sign], []
        )

    def context_for(self, host: str) -> ssl.SSLContext:
        """A server context with a new certificate for `host`. Call it in a worker."""
        key, address = ec.generate_private_key(ec.SECP256R1()), as_address(host)
        names = [x509.DNSName(host) if address is None else x509.IPAddress(address)]
        uses = [
            x509.SubjectAlternativeName(names),
            x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]),
            x509.AuthorityKeyIdentifier.from_issuer_public_key(self._key.public_key()),
        ]
        not_a_ca = x509.BasicConstraints(ca=False, path_length=None)
        certificate = self._sign(_name("fumehood proxy"), key, [not_a_ca], uses)
        # `ssl` loads keys only from files, so this one is written encrypted.
        password = os.urandom(32).hex().encode()
        locked = serialization.BestAvailableEncryption(password)
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.set_alpn_protocols(["http/1.1"])
        with tempfile.NamedTemporaryFile() as file:
            file.write(certificate)
            file.write(key.private_bytes(_PEM, serialization.PrivateFormat.PKCS8, locked))
            file.flush()
            context.load_cert_chain(file.name, password=password)
        return context

    def _sign(
        self,
        subject: x509.Name,
        key: ec.EllipticCurvePrivateKey,
        critical: list[x509.ExtensionType],
        others: list[x509.ExtensionType],
    ) -> bytes:
        now, public = datetime.datetime.now(datetime.UTC), key.public_key()
        builder = (
            x509.CertificateBuilder(self._name, subject, public, x509.random_serial_number())
            .not_valid_before(now - _CLOCK_SKEW)
            .not_valid_after(now + _LIFE)
        )
        for extension in (*critical, *others, x509.SubjectKeyIdentifier.from_public_key(public)):
            builder = builder.add_extension(extension, critical=extension in critical)
        return builder.sign(self._key, hashes.SHA256()).public_bytes(_PEM)


def _name(text: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, text)])
