"""The refs that `push` writes on a remote, and the manifest that describes them."""

import msgspec
from msgspec import Struct

from hutch.core.config import Config
from hutch.core.environments import ObjectId
from hutch.core.names import check_name
from hutch.errors import Damaged

FORMAT = 1
MANIFEST_FILE = "environment.json"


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


def shared_refs(env: str) -> tuple[str, str, str]:
    """On a remote: the branch, the records and the manifest."""
    folder = f"refs/hutch/shared/{check_name(env)}"
    return f"refs/heads/hutch/{env}", f"{folder}/records", f"{folder}/manifest"


def decode_manifest(data: bytes) -> Manifest:
    try:
        if msgspec.json.decode(data, type=_Header).format > FORMAT:
            raise Damaged("a newer Hutch pushed this environment", hint="Upgrade Hutch.")
        return msgspec.json.decode(data, type=Manifest)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise Damaged(
            f"the pushed {MANIFEST_FILE} is damaged: {error}", hint="Have it pushed again."
        ) from None
