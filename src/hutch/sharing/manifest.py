"""The refs that `push` writes on a remote, and the manifest that describes them."""

import uuid
from collections.abc import Iterator
from contextlib import contextmanager

import msgspec
from msgspec import Struct

from hutch.client.git.repository import Repository
from hutch.core.config import Config
from hutch.core.environments import Base, ObjectId
from hutch.core.names import check_name
from hutch.errors import Damaged

FORMAT = 1
MANIFEST_FILE = "environment.json"
_PUSH_AGAIN = "Have it pushed again, with --force."


class _Header(Struct):
    format: int


class Manifest(Struct, frozen=True, kw_only=True):
    format: int = FORMAT
    title: str
    base_ref: str
    base_commit: ObjectId
    base_dirty: ObjectId | None = None
    commit: ObjectId
    record: ObjectId
    config: Config
    """As it is now. The record of step 0 has the config that a replay starts from."""
    checkpoint: str | None = None

    @property
    def base(self) -> Base:
        return Base(self.base_ref, self.base_commit, self.base_dirty)


def shared_refs(env: str) -> tuple[str, str, str]:
    """On a remote: the branch, the records and the manifest."""
    folder = f"refs/hutch/shared/{check_name(env)}"
    return f"refs/heads/hutch/{env}", f"{folder}/records", f"{folder}/manifest"


@contextmanager
def fetched_manifest(repository: Repository, remote: str, id: str) -> Iterator[Manifest]:
    """A ref keeps the commits that it names in the user's repository during the block."""
    ref = f"refs/hutch/incoming/{uuid.uuid4().hex}"
    fetch = ("-c", "fetch.fsckObjects=true", "fetch", "--no-tags", "--no-write-fetch-head", "--")
    try:
        repository.run(*fetch, remote, f"+{shared_refs(id)[2]}:{ref}")
        data = repository.run("cat-file", "blob", f"{ref}:{MANIFEST_FILE}", check=False).stdout
        manifest = decode_manifest(data)
        start = manifest.base.start
        chain = [(manifest.base_commit, start), (start, manifest.commit), (manifest.commit, ref)]
        if not all(repository.is_ancestor(*link) for link in (*chain, (manifest.record, ref))):
            raise Damaged("the pushed commits do not belong together", hint=_PUSH_AGAIN)
        yield manifest
    finally:
        repository.run("update-ref", "-d", ref)


def decode_manifest(data: bytes) -> Manifest:
    try:
        if msgspec.json.decode(data, type=_Header).format > FORMAT:
            raise Damaged("a newer Hutch pushed this environment", hint="Upgrade Hutch.")
        return msgspec.json.decode(data, type=Manifest)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise Damaged(f"the pushed {MANIFEST_FILE} is damaged: {error}", hint=_PUSH_AGAIN) from None
