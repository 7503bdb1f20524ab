"""The federation's certificate authority, and the keys of its hosts."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import (
    Encoding,
    NoEncryption,
    PrivateFormat,
    PublicFormat,
    load_pem_private_key,
)
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from healsplit_flwr.errors import HealSplitError
from healsplit_flwr.provision.addresses import IpAddress

_CLOCK_SKEW = timedelta(days=1)


@dataclass(frozen=True)
class Identity:
    certificate: x509.Certificate
    key: ec.EllipticCurvePrivateKey

    @classmethod
    def load(cls, certificate: Path, key: Path) -> "Identity":
        try:
            public = x509.load_pem_x509_certificate(certificate.read_bytes())
            private = load_pem_private_key(key.read_bytes(), password=None)
        except (OSError, TypeError, ValueError) as error:
            raise HealSplitError(f"Cannot read {certificate} and {key}: {error}") from error
        if not isinstance(private, ec.EllipticCurvePrivateKey) or private.public_key() != public.public_key():
            raise HealSplitError(f"{key} is not the key of {certificate}.")
        return cls(public, private)

    @property
    def certificate_pem(self) -> bytes:
        return self.certificate.public_bytes(Encoding.PEM)

    @property
    def key_pem(self) -> bytes:
        return self.key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())


def new_authority(days: int) -> Identity:
    key, name = ec.generate_private_key(ec.SECP256R1()), _name("HealSplit authority")
    draft = _draft(name, key, name, key, datetime.now(UTC) + timedelta(days=days))
    draft = draft.add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
    return Identity(
        draft.add_extension(_usage(authority=True), critical=True).sign(key, hashes.SHA256()), key
    )


def issue(authority: Identity, name: str, *, serves: Sequence[str | IpAddress] = ()) -> Identity:
    """Certify a party until the authority expires. One that `serves` no host can only be a client."""
    expires = authority.certificate.not_valid_after_utc
    if expires <= datetime.now(UTC):
        raise HealSplitError(
            f"The authority expired on {expires:%Y-%m-%d}. Run `healsplit deploy init` again."
        )
    key = ec.generate_private_key(ec.SECP256R1())
    draft = _draft(_name(name), key, authority.certificate.subject, authority.key, expires)
    draft = draft.add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
    draft = draft.add_extension(_usage(authority=False), critical=True)
    purposes = [ExtendedKeyUsageOID.CLIENT_AUTH]
    if serves:
        purposes.append(ExtendedKeyUsageOID.SERVER_AUTH)
        hosts = [x509.DNSName(host) if isinstance(host, str) else x509.IPAddress(host) for host in serves]
        draft = draft.add_extension(x509.SubjectAlternativeName(dict.fromkeys(hosts)), critical=False)
    draft = draft.add_extension(x509.ExtendedKeyUsage(purposes), critical=False)
    return Identity(draft.sign(authority.key, hashes.SHA256()), key)


def new_node_key() -> tuple[bytes, bytes]:
    """The private and the public key with which a SuperNode authenticates, in OpenSSH's format."""
    key = ec.generate_private_key(ec.SECP384R1())
    public = key.public_key().public_bytes(Encoding.OpenSSH, PublicFormat.OpenSSH)
    return key.private_bytes(Encoding.PEM, PrivateFormat.OpenSSH, NoEncryption()), public + b"\n"


def _name(text: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, text)])


def _draft(
    subject: x509.Name,
    key: ec.EllipticCurvePrivateKey,
    issuer: x509.Name,
    issuer_key: ec.EllipticCurvePrivateKey,
    expires: datetime,
) -> x509.CertificateBuilder:
    return (
        x509.CertificateBuilder()
        .subject_name(subject)
        .issuer_name(issuer)
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(datetime.now(UTC) - _CLOCK_SKEW)
        .not_valid_after(expires)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
        .add_extension(
            x509.AuthorityKeyIdentifier.from_issuer_public_key(issuer_key.public_key()), critical=False
        )
    )


def _usage(*, authority: bool) -> x509.KeyUsage:
    return x509.KeyUsage(
        digital_signature=not authority,
        key_cert_sign=authority,
        crl_sign=authority,
        content_commitment=False,
        key_encipherment=False,
        data_encipherment=False,
        key_agreement=False,
        encipher_only=False,
        decipher_only=False,
    )
