"""The TLS settings and files that libpq would use for a database URL on the user's machine."""

import os
from pathlib import Path

from msgspec.structs import replace

from hutch.core.network.certificates import merge_bundles
from hutch.core.sql.urls import parse_database_url
from hutch.errors import ConfigError, InvalidInput
from hutch.wire.messages.network import Access

_VARIABLES = {
    "channel_binding": "PGCHANNELBINDING",
    "gssencmode": "PGGSSENCMODE",
    "require_auth": "PGREQUIREAUTH",
    "service": "PGSERVICE",
    "ssl_min_protocol_version": "PGSSLMINPROTOCOLVERSION",
    "sslcert": "PGSSLCERT",
    "sslcertmode": "PGSSLCERTMODE",
    "sslcrl": "PGSSLCRL",
    "sslcrldir": "PGSSLCRLDIR",
    "sslkey": "PGSSLKEY",
    "sslmode": "PGSSLMODE",
    "sslrootcert": "PGSSLROOTCERT",
}
_FILES = {
    "sslcert": "~/.postgresql/postgresql.crt",
    "sslcrl": "~/.postgresql/root.crl",
    "sslkey": "~/.postgresql/postgresql.key",
    "sslrootcert": "~/.postgresql/root.crt",
}


def with_database_tls(access: Access, root: Path) -> Access:
    """Add what the URLs in `access` need. Relative paths start at `root`."""
    defaults = {key: path for key, path in _FILES.items() if os.path.isfile(_path(path, root))}
    sources = dict(defaults)
    if os.environ.get("PGREQUIRESSL", "").startswith("1"):
        defaults["sslmode"], sources["sslmode"] = "require", "PGREQUIRESSL"
    for key, variable in _VARIABLES.items():
        if value := os.environ.get(variable):
            defaults[key], sources[key] = value, variable
    authorities, identities = {}, {}
    for name, text in access.databases.items():
        try:
            url = parse_database_url(text, defaults)
        except InvalidInput as error:
            raise ConfigError(
                f"the URL of the database {name}, with {', '.join(sources.values())}, "
                f"{error.message}",
                hint=error.hint,
            ) from None
        if url.ssl_mode == "verify-ca" and not url.root_certificate:
            raise ConfigError(
                f"the URL of the database {name} has sslmode=verify-ca but no sslrootcert",
                hint="Name the server's authority in `sslrootcert`, or use sslmode=verify-full.",
            )
        if url.root_certificate and url.ssl_mode != "disable":
            authorities[url.root_certificate] = _authorities(url.root_certificate, root)
        if url.certificate and url.ssl_mode != "disable":
            certificate = _read(url.certificate, "sslcert", root)
            identities[name] = certificate + b"\n" + _private_key(url.key or _FILES["sslkey"], root)
    return replace(
        access,
        database_defaults=defaults,
        database_authorities=authorities,
        database_identities=identities,
    )


def _authorities(path: str, root: Path) -> bytes:
    if not (certificates := merge_bundles(_read(path, "sslrootcert", root))):
        raise ConfigError(f"{path} holds no certificate", hint="Check `sslrootcert` in the URL.")
    return certificates


def _private_key(path: str, root: Path) -> bytes:
    key, status = _read(path, "sslkey", root), _path(path, root).stat()
    if status.st_mode & (0o037 if status.st_uid == 0 else 0o077):  # Root may share it with a group.
        raise ConfigError(
            f"the private key {path} is open to other users", hint="Run `chmod 600` on it."
        )
    return key


def _read(path: str, option: str, root: Path) -> bytes:
    try:
        return _path(path, root).read_bytes()
    except (OSError, ValueError):
        raise ConfigError(f"{path} cannot be read", hint=f"Check `{option}` in the URL.") from None


def _path(path: str, root: Path) -> Path:
    return root / os.path.expanduser(path)
