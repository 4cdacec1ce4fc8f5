"""The decisions, with no network."""

from ipaddress import ip_address
from urllib.parse import quote

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hutch.core.config import Network
from hutch.core.network.addresses import canonical_host
from hutch.core.network.allow_lists import locked, widened
from hutch.core.network.policy import Policy, ResolvedAddress
from hutch.core.network.proxies import is_exempt
from hutch.core.network.rules import HttpRequest, parse_binding, parse_rule
from hutch.core.records import NetworkAttempt
from hutch.errors import InvalidInput, Refused

seeded = settings(derandomize=True, deadline=None, max_examples=150, database=None)
PUBLIC = ip_address("11.0.0.1")


def allows(host, port=443, address=None, request=None, **network):
    request = request and HttpRequest(*request.split(" ", 1))
    address = ip_address(address) if isinstance(address, str) else address
    return Policy(Network(**network)).refusal(host, port, address, request) is None


@pytest.mark.parametrize(
    ("rule", "host", "port", "expected"),
    [
        ("example.com", "example.com", 22, True),
        ("Example.COM.", "example.com", 443, True),
        ("example.com", "www.example.com", 443, False),
        ("*.example.com", "a.b.example.com", 443, True),
        ("*.example.com", "example.com", 443, False),
        ("*.example.com", "badexample.com", 443, False),
        ("example.com:8443", "example.com", 443, False),
        ("*:443", "example.com", 443, True),
        ("example.com:8000-8999", "example.com", 8999, True),
        ("bücher.example", "xn--bcher-kva.example", 443, True),
        ("10.1.0.0/16", "10.1.2.3", 443, True),
        ("10.1.0.0/16:5432", "10.1.2.3", 443, False),
        ("10.1.0.0/16", "10.2.0.1", 443, False),
        ("fd00::/8", "fd00::1", 443, True),
        ("[fd00::/8]:80", "fd00::1", 80, True),
        ("[::1]:80", "::1", 80, True),
    ],
)
def test_what_a_rule_allows(rule, host, port, expected):
    assert allows(host, port, mode="allow", allow=(rule,)) is expected


@pytest.mark.parametrize(
    "rule",
    [
        *("", " ", "https://example.com", "example.com:0", "example.com:70000", "example.com:9-1"),
        *(
            "a.*.com",
            "*example.com",
            "exa mple.com",
            "GTE example.com",
            "10.0.0.1/8",
            "10.0.0.0/33",
        ),
        *("127.1", "0x7f000001", "a..b", "example.com/a?b", "example.com/a/../b", "*.1.2.3.4"),
        *("example.com:http", "a\nb", "user@example.com"),
    ],
)
def test_a_malformed_rule_is_refused_with_examples(rule):
    with pytest.raises(InvalidInput, match="is not a network rule") as raised:
        parse_rule(rule)
    assert "*.example.com" in raised.value.hint


def test_a_secret_is_never_bound_to_every_host():
    assert parse_binding("http://api.test:80").allows_plain_http
    assert not parse_binding("https://api.test").allows_plain_http
    with pytest.raises(InvalidInput):
        parse_binding("*")


@pytest.mark.parametrize(
    "address",
    [
        *("127.0.0.1", "0.0.0.0", "10.0.0.1", "172.16.0.1", "192.168.1.1", "169.254.169.254"),
        *("100.64.0.1", "168.63.129.16", "224.0.0.1", "255.255.255.255", "::1", "::", "fe80::1"),
        *("fd00::1", "::ffff:127.0.0.1", "64:ff9b::a00:1", "2002:7f00:1::"),
    ],
)
@pytest.mark.parametrize("allow", [(), ("*",), ("*.example.com",), ("0.0.0.0/0", "::/0")])
def test_only_an_exact_rule_reaches_beyond_the_public_internet(address, allow):
    assert allows("a.example.com", 443, PUBLIC, allow=allow)
    assert not allows("a.example.com", 443, address, allow=allow)


def test_an_exact_name_reaches_a_private_address_but_not_the_machine():
    exact = {"allow": ("wiki.example.com",)}
    assert allows("wiki.example.com", 443, "10.0.0.1", **exact)
    assert not allows("wiki.example.com", 443, "127.0.0.1", **exact)
    assert not allows("wiki.example.com", 80, "169.254.169.254", **exact)
    assert allows("wiki.example.com", hosts={"wiki.example.com": "127.0.0.1"}, **exact)
    assert allows("wiki.example.com", 443, "127.0.0.1", allow=("127.0.0.1:443",))
    assert not allows("wiki.example.com", 443, ResolvedAddress(PUBLIC, is_own=True))


def test_allowing_an_untrusted_name_trusts_that_rule_alone():
    network = Network(mode="allow", allow=("wiki.test",), untrusted=("wiki.test",))
    private = ip_address("10.0.0.1")
    assert not Policy(network).refusal("wiki.test", 80, PUBLIC)
    assert "`hutch trust`" in Policy(network).refusal("wiki.test", 80, private)

    one_port = Policy(widened(network, ["wiki.test:80"]))
    assert not one_port.refusal("wiki.test", 80, private)
    assert one_port.refusal("wiki.test", 22, private)
    assert not Policy(widened(network, ["wiki.test"])).refusal("wiki.test", 22, private)


def test_a_range_does_not_cause_a_name_to_be_looked_up():
    assert not allows("data.example.com", mode="allow", allow=("11.0.0.0/8",))
    assert not allows("example.com", 443, PUBLIC, deny=("11.0.0.0/8",))


def test_an_address_cannot_replace_a_denied_name():
    assert allows("11.0.0.1")
    assert not allows("11.0.0.1", deny=("ads.test",))
    assert allows("11.0.0.1", deny=("ads.test",), allow=("11.0.0.1",))
    assert not allows(
        "11.0.0.1", deny=("ads.test",), allow=("11.0.0.1",), hosts={"ads.test": "11.0.0.1"}
    )


@pytest.mark.parametrize(
    "path",
    [
        *("/v1/../admin", "/v1/%2e%2e/admin", "/v1/..%2fadmin", "/v1/%252e%252e/admin"),
        *("/v1/..;/admin", "/v1/..\\admin", "/v1/%5c..%5cadmin", "/v1/.. /admin", "/v1/%00"),
        *("/V1/a", "/v1", "/v10/a", "//v1/a", "/v1%2fa", "/v1/%ef%bc%8e%ef%bc%8e/admin"),
    ],
)
def test_no_spelling_leaves_an_allowed_path(path):
    rules = {"mode": "allow", "allow": ("GET api.test/v1/*",)}
    assert allows("api.test", request="GET /%761/@scope%2fname", **rules)
    assert not allows("api.test", request=f"GET {path}", **rules)


@pytest.mark.parametrize(
    "path",
    [
        *("/admin", "/admin/", "/ADMIN/a", "//admin//a", "/%61dmin/a", "/%2561dmin/a", "/./admin"),
        *("/a/../admin/b", "/admin;x=1/a", "/admin%2fa", "/admin./a", "/admin#", "/admin%3f"),
    ],
)
def test_no_spelling_enters_a_denied_path(path):
    assert allows("api.test", request="GET /administrators", deny=("api.test/admin/*",))
    assert not allows("api.test", request=f"GET {path}", deny=("api.test/admin/*",))


hosts = st.sampled_from(["a.test", "b.a.test", "b.test", "11.0.0.1", "10.0.0.1"])
ports = st.sampled_from([80, 443])
requests = st.builds(
    HttpRequest, st.sampled_from(["GET", "POST"]), st.sampled_from(["/", "/v1/a", "/v1/../b"])
)
rules = st.builds(
    "{}{}{}{}".format,
    st.sampled_from(["", "", "GET ", "GET,POST "]),
    hosts | st.sampled_from(["*", "*.test", "*.a.test", "10.0.0.0/8", "0.0.0.0/0"]),
    st.sampled_from(["", ":443", ":1-100"]),
    st.sampled_from(["", "", "/v1/*", "/*"]),
)
lists = st.lists(rules, max_size=3).map(tuple)
networks = st.builds(Network, mode=st.sampled_from(["open", "allow"]), allow=lists, deny=lists)


@seeded
@given(networks, rules, hosts, ports, requests)
def test_deny_wins_and_never_opens(network, extra, host, port, request):
    stricter = Network(mode=network.mode, allow=network.allow, deny=(*network.deny, extra))
    rule = parse_rule(extra)
    if Policy(network).refusal(host, port, None, request) or (
        rule.covers(host, port) and rule.matches_strictly(request)
    ):
        assert Policy(stricter).refusal(host, port, None, request)


@seeded
@given(networks, hosts, ports, requests)
def test_a_connection_that_goes_unread_could_carry_any_request(network, host, port, request):
    policy = Policy(network)
    if policy.refusal(host, port):
        assert policy.refusal(host, port, None, request)
    elif not policy.has_request_rules(host, port, None):
        assert not policy.refusal(host, port, None, request)


@seeded
@given(rules, rules, hosts, ports, requests)
def test_a_rule_that_includes_another_allows_all_that_it_does(wide, narrow, host, port, request):
    wide, narrow = parse_rule(wide), parse_rule(narrow)
    if wide.includes(narrow) and narrow.covers(host, port) and narrow.matches_strictly(request):
        assert wide.covers(host, port) and wide.matches_strictly(request)


@seeded
@given(st.lists(st.booleans(), min_size=8, max_size=8), st.sampled_from(["", "."]))
def test_case_and_escapes_change_nothing_for_a_denial(flips, dot):
    name = "".join(c.upper() if flip else c for c, flip in zip("ads.test", flips, strict=True))
    path = "".join(
        f"%{ord(c):x}" if f else quote(c) for c, f in zip("settings", flips, strict=True)
    )
    assert not allows(
        canonical_host(name + dot), request=f"GET /{path}", deny=("ads.test/settings",)
    )


@seeded
@given(st.text() | st.text("GET *.:/[]a01-,%", max_size=20))
def test_any_text_is_a_rule_or_a_clear_error(text):
    try:
        assert parse_rule(text).includes(parse_rule(text))
    except InvalidInput as error:
        assert error.hint


def test_allowing_a_host_when_the_network_is_off_opens_nothing_else():
    opened = widened(Network(mode="off", allow=("old.test",)), ["new.test"])
    assert (opened.mode, opened.allow) == ("allow", ("new.test",))
    with pytest.raises(Refused, match="deny wins"):
        widened(Network(deny=("*.test",)), ["ads.test:443"])


def test_locking_keeps_path_rules_and_leaves_out_what_failed():
    attempts = [
        NetworkAttempt("api.test", 443, True, "GET", "/v1/a"),
        NetworkAttempt("cdn.a.test", 443, True),
        NetworkAttempt("ads.test", 443, False),
        NetworkAttempt("typo.a.test", 53, True, reason="it has no address"),
    ]
    network = Network(mode="allow", allow=("GET api.test/v1/*", "*.a.test", "unused.test"))
    assert locked(network, attempts) == ["GET api.test/v1/*", "cdn.a.test:443"]


def test_no_proxy_is_read_as_curl_reads_it():
    listed = "corp.test, .lab.test,10.0.0.0/8"
    assert all(is_exempt(host, listed) for host in ("corp.test", "a.lab.test", "10.1.1.1"))
    assert not any(is_exempt(host, listed) for host in ("notcorp.test", "11.0.0.1"))
