"""The part of the user's history that one group of environments may read.

Each part is a repository of packs, copied from the store. Parts share packs as hard links, so a
new one costs only what the default branch lacks.
"""

import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from hutch.errors import Error
from hutch.worker.git.bare import BareRepository, lines

_TIPS = "refs/shown"
_MOST_EXCLUDED = 64


class SharedObjects(BareRepository):
    """A ref's name is that of a tip, which is held with all that it reaches. Not thread-safe."""

    def __init__(self, folder: Path, source: BareRepository) -> None:
        super().__init__(folder)
        self._source = source
        self._damage_mark = folder / "incomplete"

    def prepare(self) -> None:
        if not self.exists():
            self.create(self._source.algorithm())

    def has(self, tip: str) -> bool:
        return (self.folder / _TIPS / tip).exists()

    def tips(self) -> list[str]:
        """The newest ones."""
        return [ref.name for ref in self.refs(_TIPS)[:_MOST_EXCLUDED]]

    def add(self, tips: Iterable[str], shallow: Iterable[str], known: Iterable[str] = ()) -> None:
        """`known` are objects that the readers have from elsewhere."""
        self.prepare()
        if new := [tip for tip in tips if not self.has(tip)]:
            self.copy([*new, *(f"^{each}" for each in (*self.tips(), *known))], shallow)
            for tip in new:
                self.set_ref(f"{_TIPS}/{tip}", tip)

    def copy(self, revisions: Iterable[str], shallow: Iterable[str] = ()) -> None:
        options = ("--revs", "--non-empty", "--delta-base-offset", "--window=0", "-q")
        script = lines([*(f"--shallow {commit}" for commit in shallow), *revisions])
        start = str(self.objects / "pack/pack")
        self._source.run("pack-objects", *options, start, input=script, umask=0o022)

    def link(self, other: BareRepository, tips: Iterable[str]) -> None:
        """Take all the packs of a repository that holds `tips`."""
        self.prepare()
        for index in other.objects.glob("pack/pack-*.idx"):
            for file in (index.with_suffix(".pack"), index):  # Git notices a pack by its index.
                with suppress(FileExistsError):
                    os.link(file, self.objects / "pack" / file.name)
        if (other.folder / self._damage_mark.name).exists():
            self.mark_damaged()
        for tip in tips:
            self.set_ref(f"{_TIPS}/{tip}", tip)

    def mark_damaged(self) -> None:
        self._damage_mark.touch()

    def mend(self, shallow: Iterable[str]) -> None:
        """Copy everything again. That has to wait if the store is damaged too."""
        if self._damage_mark.exists():
            with suppress(Error):
                self.copy((ref.name for ref in self.refs(_TIPS)), shallow)
                self._damage_mark.unlink()
