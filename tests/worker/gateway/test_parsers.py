"""Every parser of bytes from inside, fed with damaged input."""

import base64
import random
from contextlib import suppress
from ipaddress import IPv4Address

import pytest
from dnslib import RCODE, DNSRecord
from hypothesis import given, settings
from hypothesis import strategies as st

from hutch.core.config import Database
from hutch.core.network import dns
from hutch.core.network.placeholders import placeholder_for, substitute
from hutch.core.network.requests import claimed_host, interpretations, origin_form
from hutch.core.network.sniffing import Incomplete, WireProtocol, classify, server_name
from hutch.core.scrubbing import Scrubber
from hutch.core.sql.policy import refusal
from hutch.worker.gateway.postgres.protocol import Filter, Malformed, message
from tests.support.fuzzing import client_hello, damaged

seeded = settings(derandomize=True, deadline=None, max_examples=300, database=None)


def test_the_server_name_is_found_however_the_hello_is_cut():
    hello = client_hello("api.test")
    in_pieces = b"".join(hello[:3] + b"\0\1" + bytes([byte]) for byte in hello[5:])
    assert server_name(hello) == server_name(in_pieces) == "api.test"
    assert server_name(client_hello("127.0.0.1")) is None
    for length in range(len(hello)):
        with pytest.raises(Incomplete):
            server_name(hello[:length])


def test_a_damaged_hello_gives_a_name_or_a_known_error():
    for data in damaged(client_hello("api.test"), 3000):
        assert classify(data) in WireProtocol
        with suppress(Incomplete, ValueError):
            assert isinstance(server_name(data), str | None)


@pytest.mark.parametrize(
    ("data", "opening"),
    [
        (b"GET / HTTP/1.1\r\n", WireProtocol.HTTP),
        (b"\r\n\r\nget\t/\xff\x01\thttp/1.1\n", WireProtocol.HTTP),
        (b"GET /unfinished", WireProtocol.UNDECIDED),
        (b"SSH-2.0-OpenSSH\r\n", WireProtocol.OTHER),
        (b"\0\0\0\x08\x04\xd2\x16\x2f", WireProtocol.OTHER),
        (b"PRI * HTTP/2.0\r\n", WireProtocol.HTTP2),
    ],
)
def test_the_protocol_is_detected_from_the_first_bytes(data, opening):
    assert classify(data) is opening


def test_a_damaged_question_gets_a_valid_answer_or_none():
    packet, address = bytes(DNSRecord.question("Api.Test").pack()), IPv4Address("198.19.0.1")
    question = dns.read_question(packet)
    assert (question.name, question.wants_address) == ("api.test", True)
    assert DNSRecord.parse(question.reply(dns.NO_SUCH_NAME)).header.rcode == RCODE.NXDOMAIN
    looping = packet[:12] + b"\xc0\x0c\0\1\0\1"
    for data in (packet, looping, *damaged(packet, 3000)):
        if (question := dns.read_question(data)) and question.name:
            answer = DNSRecord.parse(question.reply(dns.NO_ERROR, address))
            assert (answer.header.id.to_bytes(2), str(answer.a.rdata)) == (data[:2], "198.19.0.1")


def test_a_damaged_target_is_still_read():
    for target in damaged(b"http://api.test:80/v1/a?_method=PUT", 2000):
        path, named = origin_form(target)
        assert interpretations(b"GET", path, [(b"x-original-url", target)])[0].method == "GET"
        assert isinstance(claimed_host(named or target), str | None)


def test_database_messages_pass_unchanged_or_end_the_connection():
    stream = message(b"Q", b"select 1\0") + message(b"d", bytes(300)) + message(b"S", b"")
    chance = random.Random(1)
    for data in (stream, *damaged(stream, 2000)):
        passing, cut = Filter(b"QS", message), chance.randrange(len(data) + 1)
        with suppress(Malformed):
            passed = passing(data[:cut]) + passing(data[cut:])
            assert data.startswith(passed) and (data != stream or passed == stream)


def test_damaged_sql_is_checked_without_an_exception():
    sql = b"with a as (select $x$;$x$, E'\\'' /*/**/*/ from \"orders\") table a; copy a to stdout"
    for data in damaged(sql, 1000):
        assert isinstance(refusal(data.decode(errors="replace"), Database(url="")), str | None)
    assert refusal("select " + "(" * 5000, Database(url=""))


@seeded
@given(
    st.lists(st.text("ab", min_size=1, max_size=4).map(str.encode), min_size=1, max_size=3),
    st.lists(st.text("abc", max_size=6).map(str.encode), max_size=8),
)
def test_scrubbing_does_not_depend_on_how_output_is_cut(secrets, pieces):
    def scrubbed(chunks):
        scrubber = Scrubber(secrets)
        return b"".join(map(scrubber.feed, chunks)) + scrubber.flush()

    assert scrubbed(pieces) == scrubbed([b"".join(pieces)])
    assert not any(secret in scrubbed(pieces) for secret in secrets)


def test_the_scrubber_holds_back_only_what_could_be_a_secret():
    scrubber = Scrubber([b"hunter2"])
    assert scrubber.feed(b"prompt> ") == b"prompt> "
    assert scrubber.feed(b"a hunt") == b"a "
    assert scrubber.feed(b"ing trip") == b"hunting trip"


@pytest.mark.parametrize(
    "form",
    [
        lambda key: b"Bearer " + key,
        lambda key: b"Basic " + base64.b64encode(b"user:" + key),
        lambda key: b"Basic " + base64.b64encode(key + b":"),
        lambda key: b"a=1; session=" + base64.b64encode(b'{"k":"' + key + b'"}') + b"; b=2",
    ],
)
def test_a_placeholder_is_substituted_in_any_encoding(form):
    placeholder = placeholder_for("TOKEN").encode()
    assert substitute(form(placeholder), placeholder, b"real~?>key") == form(b"real~?>key")
    assert substitute(form(b"another"), placeholder, b"real") == form(b"another")


def test_an_escaped_placeholder_gets_an_escaped_value():
    placeholder = placeholder_for("TOKEN").encode()
    assert substitute(b"k=" + placeholder.replace(b"_", b"%5F"), placeholder, b"a b") == b"k=a%20b"
