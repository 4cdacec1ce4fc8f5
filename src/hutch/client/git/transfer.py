"""Moving commits between the user's repository and a worker, as packs over the connection."""

import itertools
import os
import subprocess
import tempfile
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, suppress
from pathlib import Path

from msgspec.structs import replace

from hutch.client.git import packs
from hutch.client.git.command import GitFailed, git_error
from hutch.client.git.refs import BRANCHES, REMOTE, branch_ref, records_ref, taken_ref
from hutch.client.git.repository import Repository
from hutch.core.environments import Base
from hutch.errors import Damaged, Error
from hutch.wire.connection import Connection, Progress
from hutch.wire.messages.git import FetchPack, OfferBase, SendPack, Tips

_MOST_UNPACKED = 100
_REFSPEC = f"+{BRANCHES}/*:{BRANCHES}/*"


def send_base(
    repository: Repository, connection: Connection, base: Base, progress: Progress | None = None
) -> None:
    """Give the worker what it lacks of a base."""
    _add_remote(repository)
    repository.keep_id()
    offer = OfferBase(
        project=repository.id, commit=base.commit, dirty=base.dirty, excludes=_excludes(repository)
    )
    held = connection.call(offer)
    if not held.has_commit:
        if progress and not held.bases:
            progress("Sending the repository's history")
        extent = packs.extent_of(repository, base.commit)
        tags = packs.nearest_tag(repository, base.commit, extent)
        request = SendPack(
            project=repository.id, shelf="base", tip=base.commit, shallow=extent.cuts, tags=tags
        )
        revisions = packs.lacked(repository, [base.commit, *tags.values()], extent.cuts, held)
        send_pack(repository, connection, request, revisions)
    if base.dirty and not held.has_dirty:
        request = SendPack(project=repository.id, shelf="work", tip=base.dirty)
        send_pack(repository, connection, request, [base.dirty, f"^{base.commit}"])
    _send_extras(repository, connection, base.start, progress)


def send_commit(
    repository: Repository,
    connection: Connection,
    commit: str,
    known: Sequence[str] = (),
    *,
    users: str | None = None,
) -> None:
    """Give the worker a commit that environments may not read. It has the `known` ones.

    `users` is a commit of the user's own behind it, whose history the worker can do without.
    """
    held = connection.call(OfferBase(project=repository.id, commit=commit, dirty=commit))
    if not held.has_dirty:
        cuts = (
            packs.extent_of(repository, users).cuts if users else packs.shallow_commits(repository)
        )
        request = SendPack(project=repository.id, shelf="work", tip=commit, shallow=cuts)
        revisions = packs.lacked(repository, [commit, *(f"^{each}" for each in known)], cuts, held)
        send_pack(repository, connection, request, revisions)
    _send_extras(repository, connection, commit, None)


def send_pack(
    source: Repository, connection: Connection, request: SendPack, revisions: Iterable[str]
) -> None:
    with (
        packs.packed(source, revisions) as pack,
        connection.open(replace(request, index_size=pack.index_size)) as call,
    ):
        for chunk in pack.chunks:
            call.send(chunk)
        call.end()
        call.result()


def fetch(
    repository: Repository, connection: Connection, env_id: str, *, settle: bool = False
) -> Tips:
    """Make `hutch/ID` and the records' ref current. `settle` records background writes first."""
    refs = branch_ref(env_id), records_ref(env_id)
    with _fetching(repository, env_id):
        known = repository.refs(*refs)
        for has_bases in (True, False):
            request = FetchPack(
                project=repository.id,
                env=env_id,
                has=list(known.values()),
                has_bases=has_bases,
                settle=settle,
            )
            with connection.open(request) as call:
                _take_pack(repository, call.chunks())
                tips = call.result()
            wanted = dict(zip(refs, (tips.commit, tips.record), strict=True))
            if wanted == known:
                return tips
            if _is_whole(repository, wanted.values()):
                break
        else:
            raise Damaged(
                f"the worker sent an incomplete history of {env_id}",
                hint="`hutch fsck` checks the worker's data.",
            )
        if tips.large_files:
            from hutch.client.git.submodules import fetch_large_files

            fetch_large_files(repository, connection, tips.large_files)
        update_refs(repository, wanted)
    return tips


def drop(repository: Repository, env_id: str) -> None:
    """Remove an environment's refs."""
    refs = branch_ref(env_id), records_ref(env_id), taken_ref(env_id)
    with _fetching(repository, env_id):
        update_refs(repository, dict.fromkeys(refs))


def update_refs(repository: Repository, refs: dict[str, str] | dict[str, str | None]) -> None:
    """All at once. None deletes a ref."""
    script = "".join(f"update {r} {oid}\n" if oid else f"delete {r}\n" for r, oid in refs.items())
    patient = ("-c", "core.filesRefLockTimeout=5000", "-c", "core.packedRefsTimeout=5000")
    repository.run(*patient, "update-ref", "--no-deref", "--stdin", input=os.fsencode(script))


def _fetching(repository: Repository, env_id: str) -> AbstractContextManager[None]:
    """The link fetches too. A few locks are shared, since a lock's file can never be removed."""
    return repository.locked(f"fetch-{zlib.crc32(env_id.encode()) % 16}")


def _add_remote(repository: Repository) -> None:
    """The remote is the repository itself, so that fetching or pruning it changes nothing."""
    settings = {"fetch": _REFSPEC, "skipfetchall": "true", "tagopt": "--no-tags", "url": "."}
    url = repository.settings.get(f"remote.{REMOTE}.url")
    if url is None:
        with repository.locked("config"):
            for key, value in settings.items():
                repository.run("config", f"remote.{REMOTE}.{key}", value)
                repository.settings[f"remote.{REMOTE}.{key}"] = value
    elif url != ".":
        raise Error(
            f"this repository has a remote named {REMOTE!r}, a name that Hutch needs",
            hint=f"Rename it: `git remote rename {REMOTE} NEW`.",
        )


def _excludes(repository: Repository) -> bytes:
    config_home = os.environ.get("XDG_CONFIG_HOME") or "~/.config"
    personal = repository.settings.get("core.excludesfile", f"{config_home}/git/ignore")
    texts = []
    for path in (os.path.expanduser(personal), repository.common_folder / "info/exclude"):
        with suppress(OSError):
            texts.append(Path(repository.root, path).read_bytes())
    return b"\n".join(texts)


def _send_extras(
    repository: Repository, connection: Connection, commit: str, progress: Progress | None
) -> None:
    signs = (repository.root / ".gitmodules", repository.common_folder / "lfs")
    if any(sign.exists() for sign in signs) or "lfs.storage" in repository.settings:
        from hutch.client.git.submodules import send_extras

        send_extras(repository, connection, commit, progress or (lambda line: None))


def _take_pack(repository: Repository, chunks: Iterator[bytes]) -> None:
    if not (first := next(chunks, b"")):
        return
    is_small = int.from_bytes(first[8:12]) <= _MOST_UNPACKED
    command = ("unpack-objects", "-q") if is_small else ("index-pack", "--stdin")
    with tempfile.TemporaryFile() as complaints:
        with repository.start(*command, stdout=subprocess.DEVNULL, stderr=complaints) as process:
            assert process.stdin
            with suppress(BrokenPipeError), process.stdin as sink:
                sink.writelines(itertools.chain([first], chunks))
        if process.returncode:
            complaints.seek(0)
            raise git_error(complaints.read())


def _is_whole(repository: Repository, commits: Iterable[str]) -> bool:
    revisions = "".join(f"{commit}^{{commit}}\n" for commit in commits).encode()
    try:
        check = ("rev-list", "--objects", "--quiet", "--stdin", "--not", "--all")
        repository.run(*check, input=revisions)
    except GitFailed:
        return False
    return True
