"""The users of an environment: looking one up, and giving it a name and a home."""

import os
import posixpath
import stat
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import replace

from hutch.errors import ConfigError, Error
from hutch.worker.images import host
from hutch.worker.images.store import Image
from hutch.worker.layers.overlay import Overlay
from hutch.worker.layers.root import FOLDER, Root
from hutch.worker.layers.store import LayerStore, Stack
from hutch.worker.layers.view import View
from hutch.worker.sandbox.runtime import User
from hutch.worker.system import linux
from hutch.worker.system.id_maps import container_id_count

_PASSWD, _GROUP = "/etc/passwd", "/etc/group"
_MAX_TABLE_BYTES = 4 << 20
_NO_HOME = ("/nonexistent", "/var/empty", "/dev/null")


def find_user(name: str, view: View) -> User:
    """Look `USER[:GROUP]` up in a stack's own files. An empty name means root."""

    def read(path: str) -> bytes:
        found = view.find(path[1:])
        is_small = found and found.status.st_size < _MAX_TABLE_BYTES
        return (view.read(path[1:]) if is_small else None) or b""

    return _Accounts(read).find(name)


def mounted_user(name: str, root: Root) -> User:
    """Look a user up in a mounted file system."""
    return _Accounts(lambda path: _read(root, path)).find(name)


def provide_user(name: str, root: Root) -> User:
    """Look a user up in a mounted file system, and add the name and home that it lacks.

    Nothing is written for root, or for a user who has both.
    """
    accounts = _Accounts(lambda path: _read(root, path))
    user = accounts.find(name)
    if user.name != "root":
        # A file system that takes no account, such as one with a read-only /etc, still runs it.
        with suppress(Error, OSError):
            if not _claim_home(root, user):
                user = replace(user, home=f"/home/{user.name}")
                _claim_home(root, user)
            for path, text in accounts.changes_for(user).items():
                root.write(path, [os.fsencode(text)])
            host.share_roots_packages(root, user.home, user.ids)
    return user


def with_account(store: LayerStore, stack: Stack, name: str) -> Stack:
    """The stack, with one more layer if `provide_user` has something to add."""
    if find_user(name, store.view(stack)).name == "root":
        return stack
    with store.building(key := f"account {name} {container_id_count()} {stack}"):
        if (added := store.recall(key)) is None:
            with store.draft() as draft:
                with closing(Overlay(store, stack, upper=draft)) as overlay:
                    provide_user(name, overlay.root)
                added = (store.seal(draft),) if any(draft.iterdir()) else ()
            store.remember(key, added)
    return (*stack, *added)


def user_variables(image: Image, user: User) -> dict[str, str]:
    """The image's variables, with those that name the user and its home."""
    own = {"HOME": user.home, "USER": user.name, "LOGNAME": user.name}
    if (image.user.partition(":")[0] or "0") in (user.name, str(user.uid)):
        return own | image.env
    # Where an image sets these, it does so for its own user.
    variables = image.env | own
    return host.at_home(variables, user.home) if image.is_host else variables


class _Accounts:
    """The lines of /etc/passwd and /etc/group, split at colons."""

    def __init__(self, read: Callable[[str], bytes]) -> None:
        self._lines = {
            path: [line.split(":") for line in os.fsdecode(read(path)).split("\n") if line]
            for path in (_PASSWD, _GROUP)
        }
        self._users = [row for row in self._lines[_PASSWD] if len(row) == 7 and _are_ids(*row[2:4])]
        self._groups = [row for row in self._lines[_GROUP] if len(row) == 4 and _are_ids(row[2])]

    def find(self, name: str) -> User:
        wanted, _, group = (name or "0").partition(":")
        login, _, uid, gid, _, home, _ = self._account(wanted)
        if group:
            gid = next((row[2] for row in self._groups if row[0] == group), group)
        if not _are_ids(gid):
            raise ConfigError(
                f"the environment has no group {group!r}",
                hint="Add it with `groupadd`, in `setup` or as root, or choose another `user`.",
            )
        if (count := container_id_count()) == 1:
            return User(name=login, home=home or "/")
        if max(int(uid), int(gid)) >= count:
            raise ConfigError(
                f"the id of user {name!r} is not below {count}", hint="Choose another `user`."
            )
        others = [int(row[2]) for row in self._groups if login in row[3].split(",")]
        groups = tuple(each for each in others if each < count)
        return User(int(uid), int(gid), groups, login, home or "/")

    def changes_for(self, user: User) -> dict[str, str]:
        """The new text of each file that lacks this user's name, home or group."""
        changed = set()
        if not (account := next((row for row in self._users if row[0] == user.name), None)):
            ids = map(str, user.ids)
            shell = next((row[6] for row in self._users if row[6].endswith("sh")), "/bin/sh")
            self._lines[_PASSWD].append([user.name, "*", *ids, "", user.home, shell])
            changed.add(_PASSWD)
        elif account[5] != user.home:
            account[5] = user.home
            changed.add(_PASSWD)
        if not any(int(row[2]) == user.gid for row in self._groups):
            name = _unused(user.name if user.gid == user.uid else f"group{user.gid}", self._groups)
            self._lines[_GROUP].append([name if user.gid else "root", "x", str(user.gid), ""])
            changed.add(_GROUP)
        return {
            path: "".join(f"{':'.join(row)}\n" for row in self._lines[path]) for path in changed
        }

    def _account(self, wanted: str) -> list[str]:
        uid = int(wanted) if _are_ids(wanted) else None
        for row in self._users:
            if row[0] == wanted or int(row[2]) == uid:
                return row
        if wanted == "root" or uid == 0:
            return ["root", "", "0", "0", "", "/root", ""]
        if uid is None:
            raise ConfigError(
                f"the image has no user {wanted!r}",
                hint="Add it with `useradd`, in `setup` or as root, or choose another `user`.",
            )
        return [_unused(f"user{uid}", self._users), "", str(uid), "0", "", "/", ""]


def _are_ids(*texts: str) -> bool:
    return all(text.isascii() and text.isdecimal() and len(text) < 20 for text in texts)


def _unused(name: str, rows: list[list[str]]) -> str:
    taken = {row[0] for row in rows}
    while name in taken:
        name += "_"
    return name


def _read(root: Root, path: str) -> bytes:
    text = b""
    with suppress(Error), root.reader(path) as file:
        text = file.read(_MAX_TABLE_BYTES)
    if len(text) == _MAX_TABLE_BYTES:
        raise ConfigError(f"{path} is larger than 4 MB", hint="Shorten it, or rewind.")
    return text


def _claim_home(root: Root, user: User) -> bool:
    """Make the user's home, or hand it over. False for one such as `/`, which is not its own."""
    home = posixpath.normpath(user.home)
    if home in ("/", *_NO_HOME) or not home.startswith("/"):
        return False
    is_new = not root.is_folder(home)
    try:
        if is_new:
            root.make_folders(home)
        folder = root.open(home, FOLDER, linux.RESOLVE_NO_XDEV | linux.RESOLVE_NO_SYMLINKS)
    except (Error, OSError):
        # A link or a mount was put there on purpose, and its owner is not ours to change.
        return root.is_folder(home) and (is_new or posixpath.dirname(home) == "/home")
    with linux.descriptor(folder):
        status = os.fstat(folder)
        is_shared = status.st_gid in (user.gid, *user.groups) and status.st_mode & stat.S_IWGRP
        if status.st_uid == user.uid or is_shared or status.st_mode & stat.S_IWOTH:
            return True
        if is_new or (status.st_uid == 0 and posixpath.dirname(home) == "/home"):
            os.fchown(folder, *user.ids)
            return True
        return False
