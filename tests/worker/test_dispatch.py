import msgspec
import pytest

from hutch.core.records import Step
from hutch.core.version import VERSION
from hutch.errors import InvalidInput, Unavailable
from hutch.sdk.environment import connection_of
from hutch.wire.frames import Envelope
from hutch.wire.messages.base import PROTOCOL
from hutch.wire.messages.files import DeleteFile


def delete_readme(env, *, protocol=PROTOCOL, name="DeleteFile", **more):
    fields = msgspec.to_builtins(connection_of(env).request(DeleteFile, path="README.md")) | more
    body = msgspec.Raw(msgspec.msgpack.encode(fields))
    return connection_of(env).worker.forward(Envelope(protocol, name, body, VERSION), Step).result()


def test_a_call_of_a_newer_protocol_is_refused_undone(env):
    with pytest.raises(Unavailable, match=f"speaks protocol {PROTOCOL}, not"):
        delete_readme(env, protocol=PROTOCOL + 1)
    assert env.inspect().step == 0


def test_an_unknown_call_or_field_is_refused_undone(env):
    with pytest.raises(Unavailable, match="does not know the call Shred"):
        delete_readme(env, name="Shred")
    with pytest.raises(InvalidInput, match=r"unknown field, DeleteFile\.dry_run"):
        delete_readme(env, dry_run=True)
    assert delete_readme(env).step == 1
