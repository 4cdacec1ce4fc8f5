"""Parsing a PostgreSQL connection URL."""

from dataclasses import dataclass, field
from urllib.parse import unquote, urlsplit

from hutch.errors import InvalidInput

_SSL_MODES = ("disable", "allow", "prefer", "require", "verify-ca", "verify-full")
_FORM = "Write it like postgresql://USER:PASSWORD@HOST:5432/NAME?sslmode=verify-full."


@dataclass(frozen=True)
class DatabaseUrl:
    scheme: str
    host: str
    port: int
    user: str
    password: str = field(repr=False)
    database: str
    ssl_mode: str
    root_certificate: str | None
    """A path on the user's machine."""
    options: str | None


def _is_postgres(text: str) -> bool:
    """A driver's name may follow the scheme, as SQLAlchemy writes it."""
    return text.partition("://")[0].partition("+")[0] in ("postgres", "postgresql")


def parse_database_url(text: str) -> DatabaseUrl:
    """An error continues the sentence "the URL ...", and never quotes it."""
    if not _is_postgres(text):
        raise InvalidInput("is not one of PostgreSQL", hint=_FORM)
    try:
        url = urlsplit(text)
        pairs = (pair.partition("=") for pair in url.query.split("&"))
        query = {key: unquote(value) for key, _, value in pairs}
        host = query.get("host") or unquote(url.hostname or "")
        port = int(query.get("port") or url.port or 5432)
    except ValueError:
        raise InvalidInput("is malformed", hint=_FORM) from None
    user = query.get("user") or unquote(url.username or "")
    if not host or host.startswith("/") or "," in host or not user or not 0 < port < 65536:
        raise InvalidInput("needs a user and one TCP host", hint=_FORM)
    root = query.get("sslrootcert")
    ssl_mode = query.get("sslmode") or ("verify-full" if root == "system" else "prefer")
    if ssl_mode not in _SSL_MODES:
        raise InvalidInput("has an unknown sslmode", hint=f"Use one of {', '.join(_SSL_MODES)}.")
    return DatabaseUrl(
        scheme=url.scheme,
        host=host,
        port=port,
        user=user,
        password=query.get("password") or unquote(url.password or ""),
        database=query.get("dbname") or unquote(url.path[1:]) or user,
        ssl_mode=ssl_mode,
        root_certificate=None if root == "system" else root,
        options=query.get("options"),
    )
