"""A certificate authority for servers and users of the lab."""

import ipaddress
from datetime import UTC, datetime, timedelta
from pathlib import Path
from uuid import uuid4

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import NameOID


class Authority:
    """`cert` is the path of its own certificate. `old=True` leaves out what strict X.509 asks of a CA."""

    def __init__(self, folder, *, old=False):
        self._folder = Path(folder)
        self._key = ec.generate_private_key(ec.SECP256R1())
        self._name = _name(f"lab-ca-{uuid4().hex[:8]}")
        extensions = [(x509.BasicConstraints(True, None), not old)]
        if not old:
            extensions.append(
                (x509.KeyUsage(True, False, False, False, False, True, True, False, False), True)
            )
        self.cert, _ = self._sign(self._name, self._key, extensions)

    def issue(self, name, *, groups=(), hosts=()):
        """Return the paths of a new certificate and its key: a user's, or with `hosts` a server's."""
        extensions = [(x509.AuthorityKeyIdentifier.from_issuer_public_key(self._key.public_key()), False)]
        if hosts:
            extensions.append((x509.SubjectAlternativeName(map(_host, hosts)), False))
        return self._sign(_name(name, groups), ec.generate_private_key(ec.SECP256R1()), extensions)

    def _sign(self, subject, key, extensions):
        now, day = datetime.now(UTC), timedelta(days=1)
        builder = x509.CertificateBuilder(
            self._name, subject, key.public_key(), x509.random_serial_number(), now - day, now + 7 * day
        ).add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), False)
        for extension, critical in extensions:
            builder = builder.add_extension(extension, critical)
        pem = serialization.Encoding.PEM
        cert_file = self._folder / f"{uuid4().hex[:8]}.crt"
        cert_file.write_bytes(builder.sign(self._key, hashes.SHA256()).public_bytes(pem))
        key_file = cert_file.with_suffix(".key")
        key_file.write_bytes(
            key.private_bytes(
                pem, serialization.PrivateFormat.TraditionalOpenSSL, serialization.NoEncryption()
            )
        )
        return cert_file, key_file


def _name(name, groups=()):
    parts = [x509.NameAttribute(NameOID.ORGANIZATION_NAME, group) for group in groups]
    return x509.Name([*parts, x509.NameAttribute(NameOID.COMMON_NAME, name)])


def _host(host):
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        return x509.DNSName(host)
