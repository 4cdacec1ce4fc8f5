"""The store's format version, and how much of the store is known to be on disk."""

import errno
import os
import secrets
from pathlib import Path

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from hutch.errors import Damaged
from hutch.util.files import write_atomically
from hutch.worker.layers.store import newest_serial
from hutch.worker.system import linux
from hutch.worker.system.disk import is_syncing

FORMAT = 2


class _Version(Struct):
    format: int


class _Contents(Struct, frozen=True, omit_defaults=True):
    format: int
    id: str
    boot: str
    """The machine's boot id when a worker last ran."""
    migrating_from: int | None = None


class Stamp:
    def __init__(self, state: Path) -> None:
        self._path = state / "store.json"
        self._boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        self._stored = self._read()
        # Without a stamp, the store is new or of any format.
        self._contents = self._stored or _Contents(1, secrets.token_hex(4), self._boot)
        self.id = self._contents.id
        self.has_rebooted = self._contents.boot != self._boot
        """If so, what was not synced may be lost or torn."""
        self.complete_format = self._contents.migrating_from or self._contents.format

    def begin_migration(self) -> None:
        """From here on, earlier releases refuse the store."""
        self._update(format=FORMAT, migrating_from=self.complete_format)

    def end_migration(self) -> None:
        self._update(migrating_from=None)

    def renew(self) -> None:
        """Call once the store has been recovered."""
        self._update(boot=self._boot)

    def _update(self, **changes: int | str | None) -> None:
        self._contents = replace(self._contents, **changes)
        if self._contents != self._stored:
            self._write(msgspec.json.encode(self._contents))
            self._stored = self._contents

    def _write(self, text: bytes) -> None:
        try:
            write_atomically(self._path, text)
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT) or not self._stored:
                raise
            # Only a running worker can make room. The text fits in the block that the file has.
            with linux.descriptor(os.open(self._path, os.O_WRONLY | os.O_SYNC)) as file:
                linux.write_all(file, text.ljust(os.fstat(file).st_size))

    def _read(self) -> _Contents | None:
        try:
            if not (text := self._path.read_bytes()):  # The power was cut as it was written.
                return _Contents(1, secrets.token_hex(4), "")
            if (found := msgspec.json.decode(text, type=_Version).format) > FORMAT:
                raise Damaged(
                    f"the state folder has format {found}, and this Hutch reads up to {FORMAT}",
                    hint="Upgrade Hutch. Nothing was changed.",
                )
            return msgspec.json.decode(text, type=_Contents)
        except FileNotFoundError:
            return None
        except msgspec.DecodeError as error:
            raise Damaged(
                f"store.json in the state folder is damaged: {error}",
                hint="Remove that file, then run `hutch fsck --repair`.",
            ) from None


def last_synced(state: Path) -> int:
    """The serial number up to which layers are on disk."""
    try:
        return int((state / "synced").read_bytes())
    except (FileNotFoundError, ValueError):
        return 0


def sync(state: Path, *, always: bool = False) -> None:
    """Without `always`, only if there are new layers."""
    if not is_syncing():
        return
    newest, synced = newest_serial(state / "layers"), last_synced(state)
    if always or newest > synced:
        linux.sync_file_system(state)
        write_atomically(state / "synced", b"%d\n" % max(newest, synced), durably=True)
