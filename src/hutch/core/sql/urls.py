"""Parsing a PostgreSQL connection URL. An option works as in libpq, or is refused by name."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from urllib.parse import unquote, urlsplit

from hutch.errors import InvalidInput

_FORM = "Write it like postgresql://USER:PASSWORD@HOST:5432/NAME?sslmode=verify-full."
_CHOICES = {
    "channel_binding": ("disable", "prefer", "require"),
    "gssencmode": ("disable", "prefer"),
    "ssl_min_protocol_version": ("TLSv1", "TLSv1.1", "TLSv1.2", "TLSv1.3"),
    "sslcertmode": ("allow", "disable"),
    "sslmode": ("disable", "allow", "prefer", "require", "verify-ca", "verify-full"),
    "sslnegotiation": ("postgres",),
    "sslsni": ("1",),
    "target_session_attrs": ("any",),
}
_FREE_TEXT = "dbname host options password port sslcert sslkey sslpassword sslrootcert user"
# They tune a driver or Prisma, and have no bearing on who is reached or how safely.
_IGNORED = """application_name client_encoding connect_timeout fallback_application_name keepalives
keepalives_count keepalives_idle keepalives_interval load_balance_hosts sslcompression
tcp_user_timeout connection_limit pgbouncer pool_timeout schema socket_timeout
statement_cache_size"""
# libpq takes an empty path for the default file.
_NO_FILE = (("sslcert", ""), ("sslkey", ""), ("sslrootcert", ""))
_ALIASES = {
    ("ssl", "true"): ("sslmode", "require"),
    ("requiressl", "1"): ("sslmode", "require"),
    ("requiressl", "0"): ("sslmode", "prefer"),
}


@dataclass(frozen=True)
class DatabaseUrl:
    """Its paths are on the user's machine."""

    scheme: str
    host: str
    port: int
    user: str
    password: str = field(repr=False)
    database: str
    options: str | None
    ssl_mode: str
    needs_tls_1_3: bool
    channel_binding: str
    root_certificate: str | None
    """None stands for the system's authorities."""
    certificate: str | None
    key: str | None
    key_password: str = field(repr=False)


def _is_postgres(text: str) -> bool:
    """A driver's name may follow the scheme, as SQLAlchemy writes it."""
    return text.partition("://")[0].partition("+")[0] in ("postgres", "postgresql")


def parse_database_url(text: str, defaults: Mapping[str, str] | None = None) -> DatabaseUrl:
    """An error continues the sentence "the URL ...", and never quotes it."""
    if not _is_postgres(text):
        raise InvalidInput("is not one of PostgreSQL", hint=_FORM)
    try:
        url = urlsplit(text, allow_fragments=False)
        given = map(_option, filter(None, url.query.split("&")))
        query = {**(defaults or {}), **dict(each for each in given if each not in _NO_FILE)}
        host = query.get("host") or unquote(url.hostname or "")
        port = int(query.get("port") or url.port or 5432)
    except ValueError:
        raise InvalidInput("is malformed", hint=_FORM) from None
    user = query.get("user") or unquote(url.username or "")
    if not host or host.startswith("/") or "," in host or not user or not 0 < port < 65536:
        raise InvalidInput("needs a user and one TCP host", hint=_FORM)
    for name, value in query.items():
        _check_option(name, value)
    root = query.get("sslrootcert") or None
    ssl_mode = query.get("sslmode") or ("verify-full" if root == "system" else "prefer")
    if root == "system" and ssl_mode != "verify-full":
        raise InvalidInput(
            f"has sslrootcert=system with sslmode={ssl_mode}", hint="Use sslmode=verify-full."
        )
    return DatabaseUrl(
        scheme=url.scheme,
        host=host,
        port=port,
        user=user,
        password=query.get("password") or unquote(url.password or ""),
        database=query.get("dbname") or unquote(url.path[1:]) or user,
        options=query.get("options"),
        ssl_mode=ssl_mode,
        needs_tls_1_3=query.get("ssl_min_protocol_version") == "TLSv1.3",
        channel_binding=query.get("channel_binding", "prefer"),
        root_certificate=None if root == "system" else root,
        certificate=None if query.get("sslcertmode") == "disable" else query.get("sslcert"),
        key=query.get("sslkey"),
        key_password=query.get("sslpassword", ""),
    )


def _option(pair: str) -> tuple[str, str]:
    name, value = map(unquote, pair.split("=", 1))
    # An error would otherwise show the rest of a password that has a bare & in it.
    if not re.fullmatch(r"[A-Za-z_-]+", name):
        raise ValueError
    return _ALIASES.get((name, value), (name, value))


def _check_option(name: str, value: str) -> None:
    if choices := _CHOICES.get(name):
        if value not in choices:
            raise InvalidInput(
                f"has an unknown {name}" if name == "sslmode" else f"has an unsupported {name}",
                hint=f"Use one of {', '.join(choices)}.",
            )
    elif name not in f"{_FREE_TEXT} {_IGNORED}".split():
        raise InvalidInput(
            f"has the option {name}, which Hutch does not support",
            hint="Check its spelling, or take it out if the connection is safe without it.",
        )
