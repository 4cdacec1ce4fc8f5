"""Showing environments the user's branches and tags, as their remote `origin`."""

import hashlib
from fnmatch import fnmatchcase

from hutch.client.git import packs
from hutch.client.git.ref_stamps import Stamp
from hutch.client.git.repository import Repository
from hutch.client.git.transfer import send_history
from hutch.wire.connection import Connection
from hutch.wire.messages.git import CheckOrigin, SendPack, SharedBranches, Tag, UpdateOrigin

_LOCAL, _REMOTE = "refs/heads/", "refs/remotes/origin/"


def update_origin(
    repository: Repository,
    connection: Connection,
    shown: SharedBranches,
    refs: Stamp,
    *,
    create: bool = False,
) -> dict[str, str]:
    """Returns the branches' commits. If the worker knows the stamp `refs`, that is empty.

    Without `create`, no further branch is shared: a pulled environment can name any as its own.
    """
    stamp = hashlib.sha256(repr(refs).encode()).hexdigest()
    state = connection.call(CheckOrigin(project=repository.id, shown=shown, stamp=stamp))
    if state == "current" or (state == "absent" and not create):
        return {}
    branches = _branches(repository, shown)
    for commit in dict.fromkeys(branches.values()):
        send_history(repository, connection, commit)
    request = UpdateOrigin(
        project=repository.id, shown=shown, stamp=stamp, branches=branches, tags=_tags(repository)
    )
    if missing := connection.call(request):
        revisions = [each for tag in missing for each in (tag.oid, f"^{tag.target}")]
        upload = SendPack(project=repository.id, namespace="base", tip=None)
        packs.send_pack(repository, connection, upload, revisions)
        connection.call(request)
    return branches


def _branches(repository: Repository, shown: SharedBranches) -> dict[str, str]:
    """The default branch comes first. One that the user has not checked out is their origin's."""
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
    names = [*[name for name in defaults if name in commits][:1], shown.own]
    if packs.is_partial_clone(repository):
        names = [shown.own]  # Another branch's files would have to be downloaded.
    names += (name for name in commits if any(fnmatchcase(name, glob) for glob in shown.globs))
    return {name: commits[name] for name in names if name in commits}


def _tags(repository: Repository) -> dict[str, Tag]:
    tags: dict[str, Tag] = {}
    for line in repository.git("show-ref", "--tags", "--dereference", check=False).split("\n"):
        oid, _, ref = line.partition(" refs/tags/")
        if (name := ref.removesuffix("^{}")) and _is_text(name):
            tags[name] = Tag(tags[name].oid if name in tags else oid, oid)
    return tags


def _is_text(name: str) -> bool:
    return name.isascii() or name.isprintable()
