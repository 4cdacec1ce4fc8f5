"""Answering the seccomp notifications of one command and all that it starts.

This is how processes are recorded, folders made renamable, links joined and impossible owners
skipped. No bound rests on a call that it lets continue. It refuses the renaming of a folder that
holds a mount: after EXDEV, `mv` would move half of it. It answers the calls that `set_id` describes
itself, and refuses an allocation that would take a disk's reserve.
"""

import errno
import fcntl
import os
import posixpath
import resource
import select
import socket
import struct
import threading
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import cache, partial

from hutch.core.records import MOST_LISTED, Process
from hutch.errors import Error
from hutch.worker.layers.link_joiner import LinkJoiner
from hutch.worker.layers.root import Root
from hutch.worker.sandbox.oci import owners, seccomp, set_id
from hutch.worker.sandbox.oci.copy_up import make_renamable
from hutch.worker.sandbox.oci.targets import COPYING_UP, open_target, read_string
from hutch.worker.sandbox.oci.writes import CHANGING_NAMES, written_paths
from hutch.worker.sandbox.runtime import Nesting
from hutch.worker.system import process_tree
from hutch.worker.system.linux import descriptor
from hutch.worker.system.reserve import Space

_RECEIVE, _SEND, _SET_FLAGS = 0xC0502100, 0xC0182101, 0x40082104
_NOTIFICATION = struct.Struct("QIIiIQ6Q")
_ANSWER = struct.Struct("QqiI")
_CONTINUE = _WAKE_ON_THIS_CPU = 1
_AT_FDCWD, _RENAME_EXCHANGE = -100, 2
_FREEING_MODES = 0x02 | 0x08 | 0x20
"""Punching a hole, and collapsing or inserting a range."""
_MAX_WORDS, _MAX_BYTES = 256, 8192
_INSPECTED = (*seccomp.RENAMES, *seccomp.EXECS)


@cache
def _names() -> dict[int, str]:
    names = (*seccomp.EXECS, *seccomp.CREATIONS, *COPYING_UP, seccomp.WAIT, seccomp.ALLOCATE)
    return {seccomp.number_of(name): name for name in (*names, *CHANGING_NAMES)}


class Supervisor:
    def __init__(
        self,
        is_in_lower_layer: Callable[[str], bool],
        wrappers: int,
        rlimits: dict[int, int],
        note: Callable[[str], None] | None = None,
        joiner: LinkJoiner | None = None,
        *,
        guards_set_id: bool = False,
        nesting: Nesting = Nesting.NONE,
        on_write: Callable[[str, bool], None] | None = None,
    ) -> None:
        """The first `wrappers` programs are Hutch's own, and are not recorded."""
        self.is_recording = True
        self._is_in_lower_layer = is_in_lower_layer
        self._wrappers = wrappers
        self._rlimits = rlimits
        self._note = note
        self._joiner = joiner
        self._guards_set_id = guards_set_id
        self._nesting = nesting
        self._on_write = on_write
        self._processes: list[Process] = []
        self._omitted = 0
        self._survivors: list[str] = []
        self._last: dict[int, list[str]] = {}
        self._lock = threading.Lock()

    def limit(self, pid: int) -> None:
        """Set the first process's limits.

        The runtime would set them before it makes the user namespace. The limit on processes
        would then count those of all containers together.
        """
        rlimits, self._rlimits = self._rlimits, {}
        for kind, most in rlimits.items():
            with suppress(ProcessLookupError):
                held = resource.prlimit(pid, kind)[1]
                resource.prlimit(pid, kind, (most if held < 0 else min(most, held),) * 2)

    def put_first(self, argv: list[str]) -> None:
        words = [os.fsencode(word).decode(errors="backslashreplace") for word in argv]
        with self._lock:
            if self._last:  # Or no process at all is being recorded.
                self._processes.insert(0, Process(words))

    def skip_next(self) -> None:
        with self._lock:
            self._wrappers += 1

    def drain(self) -> tuple[list[Process], int]:
        with self._lock:
            drained = self._processes, self._omitted
            self._processes, self._omitted = [], 0
        return drained

    def survivors(self) -> list[str]:
        return self._survivors

    def serve(self, handover: socket.socket) -> None:
        """Take the listener that the runtime brings, and answer until its processes are gone."""
        with ExitStack() as stack:
            try:
                # It stays open, since crun may have more to send. Its end is not waited for:
                # runc closes it only once the container has started, which can need an answer.
                with handover:
                    runtime = stack.enter_context(handover.accept()[0])
                _, listeners, _, _ = socket.recv_fds(runtime, 1 << 16, 1)
            except OSError:
                return
            for listener in listeners:
                with descriptor(listener):
                    self._answer(listener)

    def _answer(self, listener: int) -> None:
        with suppress(OSError):
            fcntl.ioctl(listener, _SET_FLAGS, _WAKE_ON_THIS_CPU)
        waiting = select.poll()
        waiting.register(listener, select.POLLIN)
        while waiting.poll()[0][1] & select.POLLIN:
            notification = bytearray(_NOTIFICATION.size)
            try:
                fcntl.ioctl(listener, _RECEIVE, notification)
            except OSError:
                continue  # A signal took the call back.
            cookie, pid, _, number, _, _, *arguments = _NOTIFICATION.unpack(notification)
            error = self._handle(pid, _names()[number], arguments)
            answer = (0, _CONTINUE) if error is None else (-error, 0)
            with suppress(OSError):
                fcntl.ioctl(listener, _SEND, bytearray(_ANSWER.pack(cookie, 0, *answer)))

    def _handle(self, pid: int, call: str, arguments: list[int]) -> int | None:
        """Returns the call's error number or 0, or None to let it continue."""
        if self._on_write:
            with suppress(OSError, OverflowError):
                for path, is_tree in written_paths(pid, call, arguments):
                    self._on_write(path, is_tree)
        if call not in COPYING_UP:  # The runtime itself makes those, while it sets up.
            self.limit(pid)
        elif self._joiner and (failure := self._join(self._joiner, pid, call, arguments)):
            return failure
        sets_id = self._guards_set_id and set_id.is_asked_for(call, arguments)
        try:
            if sets_id:
                return self._set_mode(pid, call, arguments)
            if call == seccomp.ALLOCATE and _takes_reserve(pid, *arguments[:4]):
                return errno.ENOSPC
            if call == seccomp.WAIT:
                self._list_children(pid)
            elif call in _INSPECTED:
                self._inspect(pid, call, arguments)
            elif (
                call in seccomp.CHOWNS
                and self._note
                and (reason := owners.reason_to_skip(pid, call, arguments))
            ):
                self._note(reason)
                return 0
        except (OSError, OverflowError, RecursionError, Error) as error:
            if isinstance(error, OSError) and error.errno == errno.EBUSY:
                return errno.EBUSY
        return errno.EPERM if sets_id else None

    def _set_mode(self, pid: int, call: str, arguments: list[int]) -> int:
        """Returns the call's error number, or 0."""
        note: str | None = set_id.NOT_CREATED
        if call in seccomp.CHMODS:
            try:
                path = "" if call == "fchmod" else _path(pid, arguments[seccomp.CHMODS[call] - 1])
                note = set_id.change_mode(pid, call, arguments, path)
            except OSError as error:
                return error.errno or errno.EPERM
        if note and self._note:
            self._note(note)
        return 0 if call in seccomp.CHMODS else errno.EPERM

    def _list_children(self, pid: int) -> None:
        """An init waits once more after its command has ended. Then the kernel kills the rest."""
        if process_tree.inner_id(pid) == 1:
            alive = filter(process_tree.is_alive, process_tree.children(pid))
            self._survivors = [process_tree.arguments(each)[0] for each in alive]

    def _inspect(self, pid: int, call: str, arguments: list[int]) -> None:
        if call in seccomp.EXECS and not self._records(pid):
            return
        with descriptor(os.open(f"/proc/{pid}/mem", os.O_RDONLY)) as memory:
            if call in seccomp.EXECS:
                self._record(pid, _argv(memory, arguments[2 if call == "execveat" else 1]))
                return
            moved = [(_AT_FDCWD, arguments[0]) if call == "rename" else arguments[:2]]
            if call == "renameat2" and arguments[4] & _RENAME_EXCHANGE:
                moved.append(arguments[2:4])
            for folder, address in moved:
                self._prepare_rename(pid, folder, os.fsdecode(read_string(memory, address)))

    def _records(self, pid: int) -> bool:
        """Of an engine's programs, only those in its containers are of interest."""
        is_engine = self._nesting == Nesting.CONTAINERS
        return self.is_recording and not (is_engine and process_tree.depth(pid) < 2)

    def _record(self, pid: int, argv: list[str]) -> None:
        # A search along PATH is one call for each folder.
        if self._last.get(pid) == argv:
            return
        if len(self._last) > 256:
            self._last.clear()
        self._last[pid] = argv
        with self._lock:
            if self._wrappers:
                self._wrappers -= 1
            elif len(self._processes) < MOST_LISTED:
                self._processes.append(Process(argv))
            else:
                self._omitted += 1

    def _prepare_rename(self, pid: int, folder: int, path: str) -> None:
        if not path.startswith("/"):
            is_cwd = folder & 0xFFFFFFFF == _AT_FDCWD & 0xFFFFFFFF
            start = "cwd" if is_cwd else f"fd/{folder & 0xFFFFFFFF}"
            path = posixpath.join(os.readlink(f"/proc/{pid}/{start}"), path)
        with Root(os.open(f"/proc/{pid}/root", os.O_PATH)) as root:
            make_renamable(root, path, partial(self._lower_path, pid), self._joiner)

    def _lower_path(self, pid: int, path: str) -> str | None:
        """A process's folder by its path in the layers, if it has a part in a lower one."""
        if self._nesting >= Nesting.MOUNTS and self._joiner:
            path = self._joiner.path_of(pid, path) or ""
        return path if (path := path.lstrip("/")) and self._is_in_lower_layer(path) else None

    def _join(self, joiner: LinkJoiner, pid: int, call: str, arguments: list[int]) -> int:
        """Returns the number of an error after which the call would separate links, or 0."""
        if not (joiner.has_links or call in seccomp.LINKS):
            return 0
        is_exchange = call == "renameat2" and arguments[4] & _RENAME_EXCHANGE
        for each in (arguments, arguments[2:]) if is_exchange else (arguments,):
            try:
                file = open_target(pid, call, each)
                if file is not None and self._nesting >= Nesting.MOUNTS:
                    with descriptor(file) as theirs:
                        file = joiner.reopen(pid, theirs)
            except (OSError, OverflowError):
                continue  # The file is new, or the kernel will say what is wrong.
            if file is not None:
                try:
                    joiner.join(file)
                    if call in seccomp.LINKS:
                        joiner.prepare_link(file)
                except OSError as error:
                    if error.errno != errno.ENAMETOOLONG:  # No layer has so long a path.
                        return error.errno or errno.EIO
                finally:
                    os.close(file)
        return 0


def _takes_reserve(pid: int, number: int, mode: int, offset: int, length: int) -> bool:
    """One `fallocate` can take a whole disk before the watchdog has looked."""
    with descriptor(os.open(f"/proc/{pid}/fd/{number & 0xFFFFFFFF}", os.O_PATH)) as file:
        status = os.fstat(file)
        if mode & _FREEING_MODES or status.st_dev == os.stat(f"/proc/{pid}/root/dev/shm").st_dev:
            return False
        held = max(0, status.st_blocks * 512 - offset)
        return Space.of(file).lacks_room_for(length - held)


def _path(pid: int, address: int) -> str:
    with descriptor(os.open(f"/proc/{pid}/mem", os.O_RDONLY)) as memory:
        return os.fsdecode(read_string(memory, address))


def _argv(memory: int, address: int) -> list[str]:
    table = os.pread(memory, 8 * (_MAX_WORDS + 1), address)
    words: list[str] = []
    size = 0
    for pointer in memoryview(table[: len(table) // 8 * 8]).cast("Q"):
        if not pointer:
            break
        if len(words) == _MAX_WORDS or size > _MAX_BYTES:
            return [*words, "…"]
        words.append(read_string(memory, pointer).decode(errors="backslashreplace"))
        size += len(words[-1])
    return words
