"""Where the repository is in the container, and what becomes of each mount."""

import os
import posixpath
from collections.abc import Sequence
from pathlib import Path

from hutch.client.config.devcontainer.mounts import MountSpec
from hutch.client.config.formats import FORMATS
from hutch.client.config.readers import BadValue, Table
from hutch.core.config import Config, Format
from hutch.core.paths import is_within

_SYSTEM = ("/dev", "/proc", "/sys", "/run", "/var/run")


class Workspace:
    def __init__(
        self, root: Path, prefix: str, wanted: str | None, mounts: Sequence[MountSpec]
    ) -> None:
        """`prefix` is the project's folder in the repository, and `wanted` is `workspaceFolder`."""
        self.links: dict[str, str] = {}
        self.folders: list[str] = []
        self.mounts: list[Table] = []
        """Those of the user's machine, in the form of the config's."""
        self.sockets: list[str] = []
        self.has_engine = False
        self.unsupported: list[str] = []
        self._root, self._prefix = root, prefix
        # Of several at one target, the last counts.
        mounts = list({each.target: each for each in mounts}.values())
        places = [place for each in mounts if (place := self._place_of(each))]
        self.workdir, self.folder = self._choose(wanted, places)
        if not (places or wanted):
            places = [(f"/workspaces/{root.name}", "")]
        for path, part in places:
            self._link(path, part)
        for each in mounts:
            if not self._place_of(each):
                self._add(each)

    @property
    def lacks_folder(self) -> bool:
        """Whether commands start in a folder that neither the repository nor a mount has."""
        is_mounted = posixpath.join(self.workdir, self.folder) in self.folders
        return not (is_mounted or os.path.isdir(self._root / self.folder))

    def _source_of(self, mount: MountSpec) -> str:
        return os.path.normpath(self._root / self._prefix / os.path.expanduser(mount.source))

    def _place_of(self, mount: MountSpec) -> tuple[str, str] | None:
        """For a mount that shows the repository: a path inside, and the part that is there."""
        source, root = self._source_of(mount), str(self._root)
        if mount.kind != "bind" or not mount.source or mount.is_engine_socket:
            return None
        if is_within(source, root):
            return mount.target, _relative(source, root)
        if source == os.path.dirname(root):  # As in `../..:/workspaces`.
            return posixpath.join(mount.target, self._root.name), ""
        return None

    def _choose(self, wanted: str | None, places: list[tuple[str, str]]) -> tuple[str, str]:
        """The workspace, and the folder in it where commands start."""
        tops = [path for path, part in places if not part and _is_usable(path)]
        workdir = tops[0] if tops else Config().workdir
        if wanted is None or wanted == "/":
            return workdir, self._prefix
        for path, part in sorted(places, key=lambda place: -len(place[0])):
            if is_within(wanted, path):
                folder = posixpath.join(part, _relative(wanted, path)).rstrip("/")
                return path if path in tops else workdir, folder
        if any(is_within(path, wanted) for path, _ in places):
            return workdir, self._prefix
        # The name after /workspaces is that of the author's clone, which may not be this one's.
        names = wanted.split("/")
        folder = "/".join(names[3:])
        if names[1] == "workspaces" and folder and os.path.isdir(self._root / folder):
            return "/".join(names[:3]), folder
        if self._prefix:
            self.links[wanted] = self._prefix
            return workdir, self._prefix
        return wanted, ""

    def _link(self, path: str, part: str) -> None:
        if path == posixpath.join(self.workdir, part).rstrip("/"):
            return
        is_new = not os.path.lexists(self._root / part)  # Docker would make an empty folder.
        is_inside = is_within(path, self.workdir)
        if is_inside and is_new:
            self.folders.append(path)
        elif is_inside or is_within(self.workdir, path) or not _is_usable(path):
            if not path.endswith("/.vscode"):
                self.unsupported.append(f"the mount of {part or 'the repository'} at {path}")
        else:
            self.links[path] = part
            self.folders += [posixpath.join(self.workdir, part)] * is_new

    def _add(self, mount: MountSpec) -> None:
        if mount.is_engine_socket:
            self.has_engine = True
            self.sockets.append(mount.target)
        elif mount.kind in ("volume", "tmpfs"):
            self.folders += [mount.target] if _is_usable(mount.target) else []
        elif reason := self._why_not(mount):
            self.unsupported.append(f"the mount at {mount.target} ({reason})")
        else:
            source, writable = self._source_of(mount), not mount.read_only
            self.mounts.append({"from": source, "to": mount.target, "writable": writable})

    def _why_not(self, mount: MountSpec) -> str | None:
        if mount.kind != "bind":
            return f"of the type {mount.kind}"
        source = os.path.realpath(self._source_of(mount))
        if not (mount.source and os.path.exists(source)):
            return f"there is no {mount.source or 'source'}"
        # A socket there could be that of the user's engine, or of their desktop.
        is_plain = os.path.isfile(source) or os.path.isdir(source)
        is_system = any(is_within(source, it) or is_within(it, source) for it in _SYSTEM)
        if is_system or not is_plain or source.endswith("/.X11-unix"):
            return "devices and sockets stay on your machine"
        if is_within(str(self._root), source):
            return "it would show your checkout"
        if not _is_usable(mount.target) or is_within(self.workdir, mount.target):
            return "the environment needs that path"
        return None


def _relative(path: str, folder: str) -> str:
    return path[len(folder) :].strip("/")


def _is_usable(path: str) -> bool:
    try:
        FORMATS[Format.CONTAINER_PATH].read(path)
    except BadValue:
        return False
    return True
