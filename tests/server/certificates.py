"""A certificate authority for tests."""

from datetime import datetime, timedelta, timezone

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

PEM = serialization.Encoding.PEM


class Authority:
    def __init__(self, folder, name):
        self._folder, self._name = folder, name
        self._key = ec.generate_private_key(ec.SECP256R1())
        self.ca = folder / f"{name}.crt"
        self.ca.write_bytes(self._sign(name, self._key, x509.BasicConstraints(True, None)))

    def issue(self, host):
        """The paths of a certificate for this host name, and of its key."""
        key, stem = ec.generate_private_key(ec.SECP256R1()), f"{self._name}-{host}"
        cert_file, key_file = self._folder / f"{stem}.crt", self._folder / f"{stem}.key"
        names = x509.SubjectAlternativeName([x509.DNSName(host)])
        cert_file.write_bytes(self._sign(host, key, names))
        key_file.write_bytes(
            key.private_bytes(PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
        )
        return cert_file, key_file

    def _sign(self, subject, key, extension):
        now = datetime.now(timezone.utc)
        builder = x509.CertificateBuilder(
            x509.Name.from_rfc4514_string(f"CN={self._name}"),
            x509.Name.from_rfc4514_string(f"CN={subject}"),
            key.public_key(),
            x509.random_serial_number(),
            now - timedelta(days=1),
            now + timedelta(days=1),
        )
        signed = builder.add_extension(extension, critical=False).sign(self._key, hashes.SHA256())
        return signed.public_bytes(PEM)
