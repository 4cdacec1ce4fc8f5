"""Every host, method and path that a server could read out of a request's head."""

import re
from collections.abc import Iterable

from hutch.core.network.addresses import canonical_host
from hutch.core.network.rules import HttpRequest

_ABSOLUTE = re.compile(rb"https?://([^/?#]*)/?(.*)", re.IGNORECASE)
_AUTHORITY = re.compile(r"(\[[^\]]+\]|[^:]+)(?::[0-9]*)?")
# Web frameworks let these override the request line.
_METHOD_OVERRIDES = (b"x-http-method-override", b"x-http-method", b"x-method-override")
_PATH_OVERRIDES = (b"x-original-url", b"x-rewrite-url")
_METHOD_IN_QUERY = re.compile(rb"[?&;]_method=([A-Za-z]+)")


def origin_form(target: bytes) -> tuple[bytes, bytes | None]:
    """Split a request target into its origin form and, if it was absolute, its authority."""
    found = _ABSOLUTE.fullmatch(target)
    return (b"/" + found[2], found[1] or b"?") if found else (target, None)


def claimed_host(authority: bytes) -> str | None:
    found = _AUTHORITY.fullmatch(authority.decode("ascii", "replace"))
    return canonical_host(found[1]) if found else None


def interpretations(
    method: bytes, target: bytes, headers: Iterable[tuple[bytes, bytes]]
) -> list[HttpRequest]:
    """The literal request, then those that overrides make of it. Header names are lower case."""
    methods, targets = [method, *_METHOD_IN_QUERY.findall(target)[:8]], [target]
    for name, value in headers:
        if name.replace(b"_", b"-") in _METHOD_OVERRIDES:
            methods.append(value)
        elif name.replace(b"_", b"-") in _PATH_OVERRIDES:
            targets.append(value)
    return [
        HttpRequest(each.decode("latin-1"), path.partition(b"?")[0].decode("latin-1"))
        for each in dict.fromkeys(methods)
        for path in dict.fromkeys(targets)
    ]
