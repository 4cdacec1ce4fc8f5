"""Seeded fuzzing. It uses only the standard library, so that it also runs inside."""

import random
import ssl
from contextlib import suppress


def client_hello(name):
    out = ssl.MemoryBIO()
    client = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).wrap_bio(ssl.MemoryBIO(), out, False, name)
    with suppress(ssl.SSLWantReadError):
        client.do_handshake()
    return out.read()


def damaged(sound, count):
    """Copies of `sound` with bytes changed, dropped, repeated or cut off."""
    chance = random.Random(sound[:1])
    for _ in range(count):
        data = bytearray(sound)
        for _ in range(chance.randint(1, 4)):
            at = chance.randrange(len(data) + 1)
            span = slice(at, at + chance.choice([1, 1, 1, 4, 1000]))
            data[span] = chance.choice([b"", b"\0", b"\xff", chance.randbytes(1), data[span] * 2])
        yield bytes(data)
