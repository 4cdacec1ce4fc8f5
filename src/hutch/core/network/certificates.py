"""PEM bundles of CA certificates."""

import re

SYSTEM_BUNDLES = (
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
)
BUNDLE_VARIABLES = (
    "SSL_CERT_FILE",
    "CURL_CA_BUNDLE",
    "REQUESTS_CA_BUNDLE",
    "PIP_CERT",
    "GIT_SSL_CAINFO",
    "NODE_EXTRA_CA_CERTS",
    "AWS_CA_BUNDLE",
    "CARGO_HTTP_CAINFO",
    "DENO_CERT",
    "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH",
)

_CERTIFICATE = re.compile(rb"-----BEGIN CERTIFICATE-----[^-]+-----END CERTIFICATE-----")


def split_bundle(bundle: bytes) -> list[bytes]:
    """The certificates, and nothing else: such a file may hold a private key too."""
    return [each + b"\n" for each in _CERTIFICATE.findall(bundle)]


def merge_bundles(*bundles: bytes) -> bytes:
    return b"".join(dict.fromkeys(each for bundle in bundles for each in split_bundle(bundle)))
