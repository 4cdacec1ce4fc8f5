"""The store's format version, and how much of the store is known to be on disk."""

import secrets
from pathlib import Path

import msgspec
from msgspec import Struct

from hutch.errors import Damaged
from hutch.util.files import write_atomically
from hutch.worker.layers.store import newest_serial
from hutch.worker.system import linux
from hutch.worker.system.disk import is_syncing

FORMAT = 1


class _Version(Struct):
    format: int


class _Contents(Struct, frozen=True):
    format: int
    id: str
    boot: str
    """The machine's boot id when a worker last ran."""


class Stamp:
    def __init__(self, state: Path) -> None:
        self._path = state / "store.json"
        self._boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        self._found = self._read()
        self.id = self._found.id if self._found else secrets.token_hex(4)
        self.has_rebooted = self._found is not None and self._found.boot != self._boot
        """If so, what was not synced may be lost or torn."""

    def renew(self) -> None:
        """Call once the store has been recovered."""
        if (contents := _Contents(FORMAT, self.id, self._boot)) != self._found:
            write_atomically(self._path, msgspec.json.encode(contents))

    def _read(self) -> _Contents | None:
        try:
            if not (text := self._path.read_bytes()):  # The power was cut as it was written.
                return _Contents(FORMAT, secrets.token_hex(4), "")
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
