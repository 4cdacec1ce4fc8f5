"""The certificate authority with which the gateway intercepts TLS to some hosts.

Its key exists only in this worker's memory, and only environments trust it.
"""

import os
import ssl
import warnings
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import lru_cache

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import (
    Encoding,
    NoEncryption,
    PrivateFormat,
    pkcs12,
)
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from hutch.core.network.addresses import as_address
from hutch.core.network.certificates import split_bundle
from hutch.worker.system.linux import memory_file

_KEY_USAGES = """digital_signature content_commitment key_encipherment data_encipherment
key_agreement key_cert_sign crl_sign encipher_only decipher_only"""


class Authority:
    def __init__(self) -> None:
        self._key = ec.generate_private_key(ec.SECP256R1())
        self._name = _common_name(f"Hutch gateway {os.urandom(4).hex()}")
        uses = {use: use in ("key_cert_sign", "crl_sign") for use in _KEY_USAGES.split()}
        self.certificate = self._sign(
            self._name, self._key, x509.BasicConstraints(True, 0), x509.KeyUsage(**uses)
        )
        self.server_context = lru_cache(256)(self._new_server_context)
        """The TLS context that presents a certificate for the given host."""

    def issue(self, host: str) -> bytes:
        """A new private key and its certificate, as PEM."""
        key = ec.generate_private_key(ec.SECP256R1())
        address = as_address(host)
        certificate = self._sign(
            _common_name(host[-64:]),
            key,
            x509.BasicConstraints(False, None),
            x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]),
            x509.SubjectAlternativeName(
                [x509.IPAddress(address) if address else x509.DNSName(host)]
            ),
        )
        return key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()) + certificate

    def _new_server_context(self, host: str) -> ssl.SSLContext:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.set_alpn_protocols(["http/1.1"])
        with open(memory_file("key"), "wb") as file:  # `ssl` reads keys only from files.
            file.write(self.issue(host))
            file.flush()
            context.load_cert_chain(f"/proc/self/fd/{file.fileno()}")
        return context

    def _sign(
        self, subject: x509.Name, key: ec.EllipticCurvePrivateKey, *extensions: x509.ExtensionType
    ) -> bytes:
        now = datetime.now(UTC)
        builder = x509.CertificateBuilder(
            issuer_name=self._name,
            subject_name=subject,
            public_key=key.public_key(),
            serial_number=x509.random_serial_number(),
            not_valid_before=now - timedelta(days=1),
            not_valid_after=now + timedelta(days=365),
        )
        for each in (
            *extensions,
            x509.SubjectKeyIdentifier.from_public_key(key.public_key()),
            x509.AuthorityKeyIdentifier.from_issuer_public_key(self._key.public_key()),
        ):
            builder = builder.add_extension(
                each, critical=isinstance(each, x509.BasicConstraints | x509.KeyUsage)
            )
        return builder.sign(self._key, hashes.SHA256()).public_bytes(Encoding.PEM)


@lru_cache(4)
def java_truststore(bundle: bytes) -> bytes:
    certificates = []
    with warnings.catch_warnings(action="ignore"):  # Some public roots do not follow RFC 5280.
        for number, each in enumerate(split_bundle(bundle)):
            with suppress(ValueError):
                certificate = x509.load_pem_x509_certificate(each)
                certificates.append(pkcs12.PKCS12Certificate(certificate, b"%d" % number))
    return pkcs12.serialize_java_truststore(certificates, NoEncryption())


def _common_name(name: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, name)])
