"""Mounting a service's volumes: parts of other sandboxes, and files and folders in memory."""

import itertools
import os
import posixpath
import stat
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from hutch.core.config import Volume
from hutch.errors import ConfigError, Error
from hutch.worker.environments.journal import Metadata
from hutch.worker.environments.read_only import protecting_binds
from hutch.worker.layers.copier import copy_permissions, merge
from hutch.worker.layers.overlay import Bind
from hutch.worker.layers.root import explained
from hutch.worker.layers.view import View
from hutch.worker.sandbox.sandbox import Sandbox
from hutch.worker.system import linux
from hutch.worker.system.mounts import PRIVATE

_numbers = itertools.count()
_TEXT_FILE_BYTES = 1 << 20
"""The room that a file from text has to grow."""


class Mounts:
    """Those of one service. A mount must come before those that lie inside it."""

    def __init__(self, sandbox: Sandbox, metadata: Metadata, note: Callable[[str], None]) -> None:
        self._sandbox = sandbox
        self._metadata = metadata
        self._note = note
        self._shared: list[tuple[str, Sandbox, str]] = []

    def add_text(self, path: str, text: str, mode: int, *, writable: bool = False) -> None:
        contents = text.encode(errors="surrogateescape")
        with _in_memory(len(contents) + _TEXT_FILE_BYTES, 0o755) as folder:
            (folder / "file").write_bytes(contents)
            (folder / "file").chmod(mode & 0o777)
            self._attach(path, folder / "file", writable=writable, is_folder=False)

    def add_tmpfs(self, volume: Volume, size: int) -> None:
        with _in_memory(size, 0o1777 if volume.mode is None else volume.mode) as folder:
            self._attach(volume.to, folder, writable=not volume.read_only, is_folder=True)

    def add_shared(self, volume: Volume, owner: Sandbox, source: str) -> None:
        """Mount what the `owner` has at `source`, without the mounts that it has below that."""
        root = owner.overlay.root
        with explained(source), linux.descriptor(root.open(source, os.O_PATH)) as opened:
            status = os.fstat(opened)
            if status.st_dev != os.fstat(root.fd).st_dev:
                raise ConfigError(
                    f"{source} leads to a mount, which cannot be shared with a service",
                    hint="Give `from` a file or folder of the workspace.",
                )
            is_folder = stat.S_ISDIR(status.st_mode)
            self._attach(volume.to, opened, writable=not volume.read_only, is_folder=is_folder)
        source, target = _real_path(owner, source), _real_path(self._sandbox, volume.to)
        owner.share(source, self._sandbox, target)
        self._shared.insert(0, (target, owner, source))

    def add_from_environment(self, volume: Volume, environment: Sandbox, source: str) -> None:
        """`files.read_only` holds there too. A source that is missing is made, as a folder."""
        if self._make_in(environment, source, is_folder=True) and volume.source:
            self._note(f"A service mounts {volume.source}, which was missing and is now a folder.")
        self.add_shared(volume, environment, source)
        target, _, source = self._shared[0]
        for bind in protecting_binds(self._metadata.protected, self._metadata.config.workdir):
            if bind.target.startswith(inside := f"{source.rstrip('/')}/"):
                self._sandbox.overlay.attach(Bind(f"{target}/{bind.target.removeprefix(inside)}"))

    def _attach(self, path: str, source: Path | int, *, writable: bool, is_folder: bool) -> None:
        def make_tree() -> int:
            with linux.descriptor(linux.clone_tree(source, recursive=False)) as tree:
                linux.restrict_tree(tree, writable=writable)
                return os.dup(tree)

        # From the owner's side, since this service may have that folder read-only.
        if around := next((it for it in self._shared if path.startswith(f"{it[0]}/")), None):
            self._make_in(around[1], around[2] + path.removeprefix(around[0]), is_folder=is_folder)
        try:
            self._sandbox.overlay.attach(Bind(path, make_tree))
        except (OSError, Error) as error:
            reason = error.message if isinstance(error, Error) else f"{path}: {error.strerror}"
            raise ConfigError(
                f"a volume cannot be mounted: {reason}",
                hint="A file goes on a file, and a folder on a folder.",
            ) from None

    def _make_in(self, sandbox: Sandbox, path: str, *, is_folder: bool) -> bool:
        """Make it unless it is there, for whoever owns the folder above. Returns whether it did."""
        root, above = sandbox.overlay.root, posixpath.normpath(path)
        with explained(path):
            with suppress(FileNotFoundError):
                root.status(path)
                return False
            while not root.is_folder(above):
                above = posixpath.dirname(above)
            status = root.status(above)
            with root.at("/", (status.st_uid, status.st_gid)) as as_owner:
                os.close(as_owner.make_mount_point(path, stat.S_IFDIR if is_folder else 0))
        return True


def fill_if_empty(environment: Sandbox, path: str, image: View, folder: str) -> None:
    """Give a volume that the environment keeps what a service's image has in its place."""
    root = environment.overlay.root
    with explained(path):
        root.make_folders(path)
        with linux.descriptor(root.open(path, os.O_RDONLY | os.O_DIRECTORY)) as opened:
            is_own = os.fstat(opened).st_dev == os.fstat(root.fd).st_dev
            if is_own and not os.listdir(opened) and (found := image.find(folder)):
                # The copy goes by paths, which nothing inside may turn into links meanwhile.
                with environment.frozen():
                    target = Path(f"/proc/self/fd/{opened}")
                    parts = [Path(each) for each in reversed(image.folders(folder))]
                    merge(parts, target, below=View([]))
                    copy_permissions(found.source, f"{target}/.", found.status)


@contextmanager
def _in_memory(size: int, mode: int) -> Iterator[Path]:
    folder = PRIVATE / f"memory-{next(_numbers)}"
    folder.mkdir()
    try:
        linux.mount("hutch", folder, "tmpfs", 0, f"size={max(size, 1):d},mode={mode & 0o7777:o}")
        try:
            yield folder
        finally:
            linux.unmount(folder)
    finally:
        folder.rmdir()


def _real_path(sandbox: Sandbox, path: str) -> str:
    with linux.descriptor(sandbox.overlay.root.open(path, os.O_PATH)) as opened:
        return os.readlink(f"/proc/self/fd/{opened}").removeprefix(str(sandbox.overlay.path)) or "/"
