import base64
import json
import random
import urllib.parse

import pytest

from hutch.core.credentials import credentials_in, parts_of
from hutch.core.scrubbing import Scrubber, distinct_finder, finder_of
from hutch.core.secret_templates import resolved, with_references

VALUE = 'k9/Zq+"é?>~x7Lm2Pw4Tn8Rb5Yc1Hd6Jf3Gs0Va'.encode() * 2
PEM = "-----BEGIN PRIVATE KEY-----\nMIIEvQIBADANBgkqhkiG9w0BAQEF\n"
PEM += "AASCBKcwggSjAg3E\n-----END PRIVATE KEY-----"


def encodings(value):
    for before in (b"", b"a", b"ab", b"user:"):
        for encode in (base64.b64encode, base64.urlsafe_b64encode, base64.encodebytes):
            yield encode(before + value + b"\nNEXT=1")
    yield from (value.hex().encode(), value.hex().upper().encode(), value.hex(" ").encode())
    yield from (urllib.parse.quote(value, safe).encode() for safe in ("", "/"))
    for only_ascii in (True, False):
        yield json.dumps(value.decode(), ensure_ascii=only_ascii).encode()


def test_each_encoding_is_masked_however_the_output_is_cut():
    chance = random.Random(1)
    for encoded in encodings(VALUE):
        assert distinct_finder([VALUE]).is_in(encoded)
        for largest in (1, 7, 1000):
            scrubber, rest, shown = Scrubber([VALUE]), b"before\n" + encoded + b"\nafter", b""
            while rest:
                size = chance.randint(1, largest)
                shown, rest = shown + scrubber.feed(rest[:size]), rest[size:]
            shown += scrubber.flush()
            assert shown.startswith(b"before\n") and shown.endswith(b"\nafter")
            assert shown.count(b"***") == 1 and len(shown) < 45, shown


def test_references_give_back_each_encoding_and_follow_a_renewed_secret():
    for encoded in encodings(VALUE):
        stored = with_references(b"<%b>" % encoded, {"KEY": VALUE})
        assert not distinct_finder([VALUE]).is_in(stored)
        assert resolved(stored, {"KEY": VALUE.decode()}) == b"<%b>" % encoded
    stored = with_references(b"wJalr7K7MDENG", {"AWS": b"ASIAQ3EG7XAMPLE9\twJalr7K7MDENG"})
    assert resolved(stored, {"AWS": "ASIA0THER7XAMPLE99\tA1renewed2Value3"}) == b"A1renewed2Value3"


def test_a_letter_that_starts_an_encoding_is_not_held_back():
    scrubber = Scrubber([b"hunter22"])
    assert [scrubber.feed(each) for each in (b"a", b" ", b"6", b"\n")] == [b"a", b" ", b"6", b"\n"]


@pytest.mark.parametrize(
    ("secret", "parts"),
    [
        (
            "ASIAQ3EG7XAMPLE9\twJalr/K7MDENG+bPx\tFwoGZXIvYXdzEBYa==",
            {"ASIAQ3EG7XAMPLE9", "wJalr/K7MDENG+bPx", "FwoGZXIvYXdzEBYa=="},
        ),
        ("postgres://app:s3cr%40t-pw@db.example.com/shop", {"s3cr%40t-pw", "s3cr@t-pw"}),
        ("deploy:hunter2222", {"hunter2222"}),
        ("Bearer token for production us-east-1", set()),
        ("[default]\nregion = eu-central-1\naws_secret_access_key = abc/def+ghi", {"abc/def+ghi"}),
        (
            json.dumps(
                {"type": "service_account", "private_key": PEM, "uri": "https://oauth2.test/token"}
            ),
            {PEM, *PEM.split("\n")[1:3]},
        ),
    ],
)
def test_only_parts_that_give_something_away_are_masked(secret, parts):
    assert parts_of(secret) == parts
    finder = finder_of((secret.encode(),))
    assert all(finder.scrub_text(f"<{each}>") == "<***>" for each in parts)


def test_names_and_ids_are_no_credentials():
    uuid = "3f2b8c1e-9a4d-4e7b-b6c5-0d1e2f3a4b5c"
    for line in (
        *("SESSION_COOKIE_KEY=myapp_session", "CACHE_KEY=shop:user-list:v2", f"TENANT_ID={uuid}"),
        *("PRICE_ID=price_1MoBy5LkdIwHu7ixZhnattbh", f"AZURE_CLIENT_ID={uuid}"),
    ):
        assert not credentials_in(".env", line), line
    for line in (
        *("SECRET_KEY=myapp_session", "DB_PASSWORD=myapp_session", "API_KEY=plain_words"),
        *("COOKIE_KEY=correct_horse_battery_staple", "COOKIE_KEY=my_secret", "MAIL_KEY=qzx_wkrtp"),
        *(f"HEROKU_KEY={uuid}", f"VAULT_SECRET_ID={uuid}", f"SESSION_ID={uuid}"),
        *("AWS_ACCESS_KEY_ID=AKIAIOSFODNN7EXAMPLE", "STRIPE_ID=sk_live_4eC39HqLyjWD"),
        f"TOKEN={uuid}\nTENANT_ID={uuid}",
    ):
        assert line.rpartition("=")[2] in credentials_in(".env", line), line


def test_a_key_of_plain_words_counts():
    for path, line, value in (
        (".env", "API_KEY=swordfish", "swordfish"),
        (".env", "MAIL_KEY=blue_river_stone", "blue_river_stone"),
        (".env", "MAILGUN=blue-river-stone", "blue-river-stone"),
        (".env", "export WALLET=correct horse battery # mine", "correct horse battery"),
        (".env", "DB_PASSWORD='hunter2'", "hunter2"),
        (".env", "DATABASE_URL=postgres://app:swordfish@db/app", "swordfish"),
        ("secrets.yml", "db:\n  password: open sesame now\n", "open sesame now"),
        ("local.json", '{"apiKey": "swordfish", "key": "heading"}', "swordfish"),
        ("passphrase.txt", "correct horse battery\n", "correct horse battery"),
    ):
        assert [*credentials_in(path, line)] == [value], line
    settings = """NODE_ENV=development
        APP_NAME=My Little Shop
        DB_HOST=db.internal.example.com
        AWS_REGION=eu-central-1
        CACHE=memcached
        MAX_BYTES=104857600
        PASSWORD_RESET_URL=https://example.com/reset
        CONTACT=help@example.com
        SECRET_KEY=changeme"""
    assert not credentials_in(".env", settings)


def test_credentials_are_told_from_settings():
    dotenv = """# The key is below
        export API_KEY="very-secret-value"
        STRIPE=sk_live_4eC39HqLyjWD
        DATABASE_URL=postgres://app:Tr0ub4dor@localhost:5432/app
        DB_PASSWORD=postgres
        PORT=3000
        MODEL=claude-3-5-sonnet-20241022
        SITE=https://staging.example.com/api/v1
        SSL_KEY=/etc/ssl/site.key
        TOKEN=${OTHER_TOKEN}"""
    assert {"very-secret-value", "sk_live_4eC39HqLyjWD", "Tr0ub4dor"} == {
        each for each in credentials_in(".env.local", dotenv) if "://" not in each
    }
    assert not credentials_in("app.py", "token = request.headers\nid = 'a1b2c3d4e5f6a7b8'")
    assert not credentials_in("data.json", '{"sha": "a1b2c3d4e5f6a7b8", "key": "name"}')
    assert PEM in credentials_in("id.pem", PEM)
    assert credentials_in("config/master.key", "0f1e2d3c4b5a6978\n") == {"0f1e2d3c4b5a6978": ""}
