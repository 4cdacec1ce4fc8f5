"""The disks that an environment can write to: the worker's, and those of its writable mounts."""

import os
import posixpath
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from hutch.core.config import Mount
from hutch.core.text import path_text, size_text
from hutch.errors import Refused
from hutch.worker.layers.root import Root
from hutch.worker.system import process_tree
from hutch.worker.system.linux import descriptor
from hutch.worker.system.reserve import HINT, SETTING_HINT, SLACK, Space, WriteGuard

_FREEING_SECONDS = 1.0


@dataclass(frozen=True)
class WritableMount:
    source: str
    target: str
    device: int

    def space(self) -> Space | None:
        """None once the user has removed it."""
        with suppress(OSError):
            return Space.of(self.source)
        return None

    @property
    def hint(self) -> str:
        return (
            f"Make room on the disk of {path_text(self.source)}, outside the environment. "
            + SETTING_HINT
        )


def writable_mounts(mounts: Iterable[Mount]) -> list[WritableMount]:
    """With the file systems that are mounted below them."""
    found = []
    for mount in (each for each in mounts if each.writable):
        below = (each for each in _mount_points() if each.startswith(f"{mount.source}/"))
        for source in (mount.source, *below):
            with suppress(OSError):
                if os.path.isdir(source) or os.path.isfile(source):
                    target = mount.to + source.removeprefix(mount.source)
                    found.append(WritableMount(source, target, os.stat(source).st_dev))
    return found


def require_floor(disk: Path, mounts: Sequence[WritableMount]) -> None:
    """Raise if one of the disks is too full for any step."""
    for _ in process_tree.polling(_FREEING_SECONDS):  # A dropped step is removed in the background.
        # Mounts come first: where one is on the worker's disk, `hutch gc` cannot free its files.
        disks = [
            (f"the disk of the mount {path_text(each.target)}", space, each.hint)
            for each in mounts
            if (space := each.space())
        ]
        disks.append(("the worker's disk", Space.of(disk), HINT))
        if not (full := [each for each in disks if each[1].free < each[1].floor]):
            return
    name, space, hint = full[0]
    if len(full) > 1 and full[-1] is disks[-1]:
        hint = f"{hint} The worker's disk is full too, where `hutch gc` makes room."
    floor = size_text(space.floor)
    raise Refused(f"{name} has less than {floor} free, and nothing was done", hint=hint)


def mount_note(mounts: Iterable[WritableMount], *, was_ended: bool) -> str | None:
    """For a command after which a mount's disk is low. A fast one ends before it is measured."""
    for mount in mounts:
        if (space := mount.space()) and space.is_low:
            disk = f"disk of the mount {path_text(mount.target)}"
            free = f"less than {size_text(space.reserve)} free"
            said = f"This left the {disk} with {free}" if was_ended else f"The {disk} has {free}"
            return f"{said}. What was written to it is still there, in {path_text(mount.source)}."
    return None


class GuardedRoot(Root):
    """The files of one step, which cannot fill the disk that they are on."""

    def __init__(
        self, root: Root, cwd: str, owner: tuple[int, int], mounts: Sequence[WritableMount]
    ) -> None:
        super().__init__(os.dup(root.fd), cwd, owner)
        self.before_write = root.before_write
        self._guard = WriteGuard()
        self._mounts = mounts

    def require_room(self, path: str, size: int) -> None:
        """Call it before the first write, since what is written to a mount cannot be undone."""
        place = posixpath.join(self.cwd, path)
        while size > SLACK:
            try:
                with descriptor(self.open(place, os.O_PATH)) as nearest:
                    space, hint = Space.of(nearest), self._hint(nearest)
            except OSError:
                if place == (place := posixpath.dirname(place)):
                    raise
                continue
            if space.lacks_room_for(size):
                raise space.refusal(path_text(path), hint)
            return

    def write(self, path: str, chunks: Iterable[bytes], mode: int | None = None) -> None:
        def guarded() -> Iterator[bytes]:
            # The file exists by now, wherever links have led.
            with descriptor(self.open(path, os.O_PATH)) as file:
                what = f"the rest of {path_text(path)}"
                yield from self._guard.chunks(chunks, file, what, self._hint(file))

        super().write(path, guarded(), mode)

    def _hint(self, file: int) -> str:
        device = os.fstat(file).st_dev
        return next((each.hint for each in self._mounts if each.device == device), HINT)


def _mount_points() -> Iterator[str]:
    for line in Path("/proc/self/mountinfo").read_bytes().splitlines():
        point = line.split(b" ")[4]
        yield os.fsdecode(re.sub(rb"\\([0-7]{3})", lambda it: bytes([int(it[1], 8)]), point))
