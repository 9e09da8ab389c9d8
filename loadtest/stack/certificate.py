"""A throwaway self-signed certificate for a server on loopback."""

import ipaddress
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from loadtest.stack.process import LOOPBACK


def write_self_signed(
    certificate: Path, key: Path, more_addresses: Sequence[str] = (), names: Sequence[str] = ()
) -> None:
    addresses = [x509.IPAddress(ipaddress.ip_address(each)) for each in (LOOPBACK, *more_addresses)]
    private = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, f"sublet-stack-{certificate.stem}")])
    now = datetime.now(UTC)
    signed = (
        x509.CertificateBuilder(name, name, private.public_key(), x509.random_serial_number())
        .not_valid_before(now - timedelta(hours=1))
        .not_valid_after(now + timedelta(days=365))
        .add_extension(x509.SubjectAlternativeName([*addresses, *map(x509.DNSName, names)]), False)
        .sign(private, hashes.SHA256())
    )
    pem = serialization.Encoding.PEM
    certificate.write_bytes(signed.public_bytes(pem))
    key.touch(0o600)
    key.write_bytes(
        private.private_bytes(
            pem, serialization.PrivateFormat.TraditionalOpenSSL, serialization.NoEncryption()
        )
    )
