"""The one host key of all environments. It is trusted for `*.hutch` alone, in a file of its own."""

import os
from contextlib import suppress
from pathlib import Path
from tempfile import NamedTemporaryFile

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.serialization import (
    Encoding,
    NoEncryption,
    PrivateFormat,
    PublicFormat,
    load_ssh_private_key,
)

from hutch.util.files import write_atomically


def known_hosts(home: Path) -> Path:
    return home / "ssh/known_hosts"


def host_key(home: Path) -> bytes:
    """The private key. It is made if need be, and `known_hosts` then lists it."""
    path, listing = home / "ssh/host_key", known_hosts(home)
    if not path.exists():
        path.parent.mkdir(0o700, parents=True, exist_ok=True)
        key = Ed25519PrivateKey.generate()
        with NamedTemporaryFile(dir=path.parent, buffering=0) as file:
            file.write(key.private_bytes(Encoding.PEM, PrivateFormat.OpenSSH, NoEncryption()))
            os.fsync(file.fileno())
            with suppress(FileExistsError):  # An editor opens several connections at once.
                os.link(file.name, path)
    public = load_ssh_private_key(private := path.read_bytes(), None).public_key()
    line = b"*.hutch %b\n" % public.public_bytes(Encoding.OpenSSH, PublicFormat.OpenSSH)
    if not (listing.exists() and listing.read_bytes() == line):
        write_atomically(listing, line)
    return private
