"""Showing environments the user's branches and tags, as their remote `origin`."""

import hashlib
from fnmatch import fnmatchcase

from hutch.client.git import packs
from hutch.client.git.ref_stamps import Stamp
from hutch.client.git.repository import Repository
from hutch.client.git.transfer import send_history, send_submodules_and_lfs
from hutch.wire.connection import Connection
from hutch.wire.messages.git import CheckOrigin, SendPack, SharedBranches, Tag, UpdateOrigin

_LOCAL, _REMOTE = "refs/heads/", "refs/remotes/origin/"


def update_origin(
    repository: Repository,
    connection: Connection,
    shown: SharedBranches,
    refs: Stamp,
    *,
    start: str | None = None,
) -> None:
    """This does nothing if the worker knows the stamp `refs`.

    `start` is the commit of a new environment. Without it, no further branch is shared: a pulled
    environment can name any as its own.
    """
    stamp = hashlib.sha256(repr(refs).encode()).hexdigest()
    state = connection.call(
        CheckOrigin(project=repository.id, shown=shown, stamp=stamp, start=start)
    )
    if state == "current" or (state == "absent" and not start):
        return
    branches, has_default = _branches(repository, shown)
    for commit in dict.fromkeys(branches.values()):
        send_history(repository, connection, commit)
    if not start and shown.own in branches:
        send_submodules_and_lfs(repository, connection, branches[shown.own], None)
    request = UpdateOrigin(
        project=repository.id,
        shown=shown,
        stamp=stamp,
        branches=branches,
        has_default=has_default,
        start=start,
        tags=_tags(repository),
    )
    if missing := connection.call(request):
        revisions = [each for tag in missing for each in (tag.oid, f"^{tag.target}")]
        upload = SendPack(project=repository.id, namespace="base", tip=None)
        packs.send_pack(repository, connection, upload, revisions)
        connection.call(request)


def _branches(repository: Repository, shown: SharedBranches) -> tuple[dict[str, str], bool]:
    """Also whether the first is the default branch. One that is not local is `origin`'s."""
    layout = "--format=%(refname) %(objectname) %(symref)"
    listed = repository.git("for-each-ref", layout, _LOCAL, _REMOTE).split("\n")
    commits: dict[str, str] = {}
    defaults = ["main", "master", repository.settings.get("init.defaultbranch", "trunk")]
    for ref, commit, target in (line.split(" ") for line in listed if line):
        if ref == f"{_REMOTE}HEAD":
            defaults.insert(0, target.removeprefix(_REMOTE))
        elif _is_text(ref):
            commits.setdefault(
                ref.removeprefix(_LOCAL if ref.startswith(_LOCAL) else _REMOTE), commit
            )
    default = [name for name in defaults if name in commits][:1]
    if packs.is_partial_clone(repository):
        default = []  # Another branch's files would have to be downloaded.
    names = [*default, shown.own]
    names += (name for name in commits if any(fnmatchcase(name, glob) for glob in shown.globs))
    return {name: commits[name] for name in names if name in commits}, bool(default)


def _tags(repository: Repository) -> dict[str, Tag]:
    tags: dict[str, Tag] = {}
    for line in repository.git("show-ref", "--tags", "--dereference", check=False).split("\n"):
        oid, _, ref = line.partition(" refs/tags/")
        if (name := ref.removesuffix("^{}")) and _is_text(name):
            tags[name] = Tag(tags[name].oid if name in tags else oid, oid)
    return tags


def _is_text(name: str) -> bool:
    return name.isascii() or name.isprintable()
