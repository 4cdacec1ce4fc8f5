"""The user's git remotes."""

import re

from hutch.client.git.refs import REMOTE
from hutch.client.git.repository import Repository
from hutch.errors import InvalidInput, NotFound

_HINT = "Name one with --remote NAME or --remote URL, or add one with `git remote add`."


def choose_remote(repository: Repository, wanted: str | None) -> str:
    """A remote's name or an address; by default the current branch's, `origin`, or the only one."""
    if wanted is not None:
        if not wanted or wanted.startswith("-") or wanted == REMOTE:
            raise InvalidInput(f"{wanted!r} is no remote to share through", hint=_HINT)
        return wanted
    names = [name for name in repository.git("remote").split() if name != REMOTE]
    for name in (repository.settings.get(f"branch.{repository.branch()}.remote"), "origin"):
        if name in names:
            return name
    if len(names) != 1:
        raise NotFound("there are several remotes" if names else "there is no remote", hint=_HINT)
    return names[0]


def move_large_files(repository: Repository, verb: str, remote: str, commit: str) -> None:
    """Git LFS pushes from a hook, and hooks are off."""
    is_installed = "filter.lfs.clean" in repository.settings
    attributes = repository.git("cat-file", "blob", f"{commit}:.gitattributes", check=False)
    if is_installed and "filter=lfs" in attributes:
        repository.run("lfs", verb, remote, commit)


def without_login(address: str) -> str:
    """An HTTP address may hold a token."""
    return re.sub(r"^(https?://)[^/]*@", r"\1", address)
