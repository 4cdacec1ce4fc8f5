"""The proxies that the user's environment variables name."""

import os
from urllib.parse import unquote, urlsplit

from hutch.core.network.addresses import canonical_host, endpoint, is_loopback
from hutch.core.network.proxies import DEFAULT_PORTS, UNUSABLE


def user_proxies(is_local: bool = True) -> tuple[dict[str, str], dict[str, str]]:
    """The proxies and their logins, as `HostSettings.proxies` and `Access.proxy_logins`."""
    proxies, logins = {}, {}
    for scheme in ("http", "https"):
        variable, url = _setting(scheme, "all")
        if not url:
            continue
        try:
            proxies[scheme], login = _parse(url, is_local)
        except _Unusable as problem:
            proxies[scheme], login = f"{UNUSABLE}{variable} {problem}", ""
        if login:
            logins[scheme] = login
    return (proxies | {"no": _setting("no")[1]} if proxies else {}), logins


class _Unusable(Exception):
    """Its text never quotes the URL, which may hold a password."""


def _setting(*prefixes: str) -> tuple[str, str]:
    names = (name for each in prefixes for name in (f"{each}_proxy", f"{each.upper()}_PROXY"))
    return next(((name, url) for name in names if (url := os.environ.get(name))), ("", ""))


def _parse(url: str, is_local: bool) -> tuple[str, str]:
    """The URL without its login, and the login."""
    try:
        parts = urlsplit(url.strip() if "://" in url else f"http://{url.strip()}")
        host, port = canonical_host(parts.hostname or ""), parts.port
    except ValueError:
        raise _Unusable("is not a valid URL") from None
    if parts.scheme not in DEFAULT_PORTS:
        raise _Unusable(f"names a kind of proxy other than {', '.join(DEFAULT_PORTS)}")
    if not host or "@" in parts.path + parts.query + parts.fragment:
        raise _Unusable("is not a valid URL")
    if is_loopback(host) and not is_local:
        raise _Unusable("names a proxy on your machine's loopback, which the runner cannot reach")
    address = endpoint(host, port or DEFAULT_PORTS[parts.scheme])
    return f"{parts.scheme}://{address}", unquote(parts.netloc.rpartition("@")[0])
