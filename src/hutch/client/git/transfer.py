"""Moving commits between the user's repository and a worker, as packs over the connection."""

import itertools
import os
import subprocess
import tempfile
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, suppress
from pathlib import Path

from hutch.client.git import lfs, packs
from hutch.client.git.command import GitFailed, git_error
from hutch.client.git.refs import (
    BRANCHES,
    RECORDS,
    REMOTE,
    applied_ref,
    branch_ref,
    records_ref,
    update_refs,
)
from hutch.client.git.repository import Repository
from hutch.client.git.submodules import send_submodules
from hutch.core.environments import Base
from hutch.core.streams import Progress
from hutch.errors import Damaged, Error
from hutch.wire.connection import Call, Connection
from hutch.wire.messages.git import (
    FetchPack,
    FetchStepCommit,
    KnownCommits,
    NegotiateUpload,
    OwnCommitIds,
    SendPack,
    Tips,
)
from hutch.wire.messages.sharing import ScrubbedRecords

_UNPACK_LIMIT = 100
"""As with git's `transfer.unpackLimit`, a pack of up to so many objects is stored loose."""
_REFSPEC = f"+{BRANCHES}/*:{BRANCHES}/*"


def send_base(
    repository: Repository, connection: Connection, base: Base, progress: Progress | None = None
) -> None:
    """Send the worker what it lacks of the commit that an environment starts from."""
    _add_remote(repository)
    repository.save_id()
    offer = NegotiateUpload(
        project=repository.id, commit=base.commit, dirty=base.dirty, excludes=_excludes(repository)
    )
    held = connection.call(offer)
    if not held.has_commit:
        if progress and not held.bases:
            progress("Sending the repository's history")
        send_history(repository, connection, base.commit, held)
    if base.dirty and not held.has_dirty:
        request = SendPack(project=repository.id, namespace="work", tip=base.dirty)
        packs.send_pack(repository, connection, request, [base.dirty, f"^{base.commit}"])
    send_submodules_and_lfs(repository, connection, base.start, progress)


def send_history(
    repository: Repository, connection: Connection, commit: str, held: KnownCommits | None = None
) -> None:
    """Send one of the user's commits, which environments may then read with its history."""
    held = held or connection.call(NegotiateUpload(project=repository.id, commit=commit))
    if not held.has_commit:
        shallow = packs.history_boundary(repository, commit)
        request = SendPack(project=repository.id, namespace="base", tip=commit, shallow=shallow)
        revisions = packs.missing_revisions(repository, [commit], shallow, held)
        packs.send_pack(repository, connection, request, revisions)


def send_commit(
    repository: Repository,
    connection: Connection,
    commit: str,
    known: Sequence[str] = (),
    *,
    user_commit: str | None = None,
) -> None:
    """Send a commit that environments may not read. The worker already has the `known` ones.

    `user_commit` is an ancestor from the user's side, whose history may be cut short.
    """
    held = connection.call(NegotiateUpload(project=repository.id, commit=commit, dirty=commit))
    if not held.has_dirty:
        shallow = (
            packs.history_boundary(repository, user_commit)
            if user_commit
            else packs.shallow_commits(repository)
        )
        request = SendPack(project=repository.id, namespace="work", tip=commit, shallow=shallow)
        revisions = packs.missing_revisions(
            repository, [commit, *(f"^{each}" for each in known)], shallow, held
        )
        packs.send_pack(repository, connection, request, revisions)
    send_submodules_and_lfs(repository, connection, commit, None)


def fetch(
    repository: Repository, connection: Connection, env_id: str, *, flush: bool = False
) -> Tips:
    """Make `hutch/ID` and the records' ref current. `flush` records background writes first."""
    refs = branch_ref(env_id), records_ref(env_id)
    with _fetch_lock(repository, env_id):
        known = _intact(repository, repository.refs(*refs))
        # The second try sends the base too, in case git has pruned it here.
        for has_bases in (True, False):
            request = FetchPack(
                project=repository.id,
                env=env_id,
                has=list(known.values()),
                has_bases=has_bases,
                flush=flush,
            )
            with connection.open(request) as call:
                _receive_pack(repository, call.chunks())
                tips = call.result()
            wanted = dict(zip(refs, (tips.commit, tips.record), strict=True))
            if wanted == known:
                return tips
            if _is_connected(repository, wanted.values()):
                break
            # Another environment's broken ref fails that check too.
            _intact(repository, repository.refs(BRANCHES, RECORDS))
        else:
            raise Damaged(
                f"the worker sent an incomplete history of {env_id}",
                hint="`hutch fsck` checks the worker's data.",
            )
        lfs.fetch_objects(repository, connection, tips.large_files)
        update_refs(repository, wanted)
    return tips


def fetch_step_commit(
    repository: Repository, connection: Connection, env_id: str, commit: str
) -> bool:
    """Returns whether the repository now has it. After a rewind, no ref here may lead to it."""
    if repository.resolve(commit):
        return True
    fetch(repository, connection, env_id)
    if not repository.resolve(commit):
        request = FetchStepCommit(project=repository.id, env=env_id, commit=commit)
        with connection.open(request) as call:
            _receive_pack(repository, call.chunks())
            lfs.fetch_objects(repository, connection, call.result())
    return bool(repository.resolve(commit))


def receive_own_commits(
    repository: Repository, connection: Connection, call: Call[OwnCommitIds]
) -> list[str]:
    """The commits that were made inside, oldest first. No ref points to them."""
    _receive_pack(repository, call.chunks())
    own = call.result()
    if not _is_connected(repository, own.commits):
        raise Damaged(
            "the worker sent incomplete commits",
            hint="`hutch fsck` checks the worker's data.",
        )
    lfs.fetch_objects(repository, connection, own.large_files)
    return own.commits


def receive_scrubbed_records(
    repository: Repository, call: Call[ScrubbedRecords]
) -> ScrubbedRecords:
    """The records as they may leave the machine. No ref points to them."""
    _receive_pack(repository, call.chunks())
    return call.result()


def delete_refs(repository: Repository, env_id: str) -> None:
    refs = branch_ref(env_id), records_ref(env_id), applied_ref(env_id)
    with _fetch_lock(repository, env_id):
        update_refs(repository, dict.fromkeys(refs))


def _fetch_lock(repository: Repository, env_id: str) -> AbstractContextManager[None]:
    """The link fetches too. Environments share 16 locks, since a lock file is never removed."""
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


def send_submodules_and_lfs(
    repository: Repository, connection: Connection, commit: str, progress: Progress | None
) -> None:
    markers = (repository.root / ".gitmodules", repository.common_folder / "lfs")
    if any(marker.exists() for marker in markers) or "lfs.storage" in repository.settings:
        progress = progress or (lambda line: None)
        missing = send_submodules(repository, connection, commit, progress)
        lfs.send_objects(repository, connection, missing.large_files, progress)


def _receive_pack(repository: Repository, chunks: Iterator[bytes]) -> None:
    if not (first := next(chunks, b"")):
        return
    is_small = int.from_bytes(first[8:12]) <= _UNPACK_LIMIT
    command = ("unpack-objects", "-q") if is_small else ("index-pack", "--stdin")
    with tempfile.TemporaryFile() as stderr:
        with repository.start(*command, stdout=subprocess.DEVNULL, stderr=stderr) as process:
            assert process.stdin
            with suppress(BrokenPipeError), process.stdin as sink:
                sink.writelines(itertools.chain([first], chunks))
        if process.returncode:
            stderr.seek(0)
            raise git_error(stderr.read())


def _intact(repository: Repository, refs: dict[str, str]) -> dict[str, str]:
    """The others are deleted. `git gc --prune=now` can take a commit just as it is fetched."""
    objects = repository.common_folder / "objects"
    if unsure := {oid for oid in refs.values() if not (objects / oid[:2] / oid[2:]).exists()}:
        query = "".join(f"{oid}\n" for oid in unsure).encode()
        answers = repository.run("cat-file", "--batch-check=", input=query).stdout.decode()
        if broken := [ref for ref, oid in refs.items() if f"{oid} missing" in answers]:
            update_refs(repository, dict.fromkeys(broken))
            return {ref: oid for ref, oid in refs.items() if ref not in broken}
    return refs


def _is_connected(repository: Repository, commits: Iterable[str]) -> bool:
    """Whether the repository has every object that these commits reach."""
    revisions = "".join(f"{commit}^{{commit}}\n" for commit in commits).encode()
    try:
        check = ("rev-list", "--objects", "--quiet", "--stdin", "--not", "--all")
        repository.run(*check, input=revisions)
    except GitFailed:
        return False
    return True
