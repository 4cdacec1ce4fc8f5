"""Finding, freezing and ending the processes below one, all from outside their container."""

import os
import re
import signal
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress

from hutch.worker.system.linux import descriptor

_SYSTEM_CALL_SECONDS = 0.25
_FREEZING_SECONDS = 2.0
_SPINNING_SECONDS = 0.0005
_ARGUMENTS_END = 46
"""Its place among the fields of /proc/PID/stat that follow the name."""
_WRITABLE_MAP = re.compile(rb"^\S+ .w.s \S+ \S+ \d+ +(/.*)$", re.MULTILINE)

_resuming = threading.Lock()
_being_killed: dict[int, dict[int, None]] = {}
"""They must stay stopped. A shell that saw its child die would go on to its next command."""


def children(pid: int) -> list[int]:
    """Each thread's children are in the order in which it got them."""
    return [
        int(child)
        for thread in _threads(pid)
        for child in read(f"/proc/{pid}/task/{thread}/children").split()
    ]


def only_child(pid: int) -> int:
    """Of a process's first thread. Raises ValueError if that has none, or several."""
    return int(_read_line(f"/proc/{pid}/task/{pid}/children"))


def tree(roots: Iterable[int]) -> list[int]:
    """These processes, and all below them."""
    found = list(roots)
    for pid in found:
        found += children(pid)
    return found


def send(pid: int, number: int) -> None:
    with suppress(ProcessLookupError):
        os.kill(pid, number)


def send_to_group(root: int, number: int) -> None:
    """Signal a process, and those below it that are in its process group."""
    group = _group(root)
    for pid in tree([root]):
        if _group(pid) == group:
            send(pid, number)


def send_to_command(init: int, number: int) -> None:
    """Signal the process group of an init's command, which is its oldest child."""
    command = next(iter(children(init)), None)
    if command and _group(command) == command:
        with suppress(ProcessLookupError):
            os.killpg(command, number)
    else:
        send_to_group(init, number)


def kill(roots: Iterable[int]) -> None:
    """End whole trees. They are stopped first, so that none escapes by forking."""
    found: dict[int, None] = {}
    with _resuming:
        _being_killed[id(found)] = found
    try:
        for pid in reversed(doomed := _freeze(list(roots), [], found)):
            send(pid, signal.SIGKILL)
    finally:
        with _resuming:
            del _being_killed[id(found)]
    for _ in polling(_FREEZING_SECONDS):
        if not (doomed := [pid for pid in doomed if is_alive(pid)]):
            break


@contextmanager
def frozen(roots: Iterable[int]) -> Iterator[list[int]]:
    """Stop whole trees. Parents stop first and go on last, so that no shell sees a stopped job."""
    stopped: list[int] = []
    try:
        yield _freeze(list(roots), stopped, {})
    finally:
        with _resuming:
            for pid in reversed(stopped):
                if not any(pid in each for each in _being_killed.values()):
                    send(pid, signal.SIGCONT)


def await_system_calls(frozen: list[int], seconds: float) -> None:
    """A frozen process may still be ending one. The parent of a vfork takes all the time given."""
    for _ in polling(seconds):
        if not (frozen := [pid for pid in frozen if not _is_in(pid, "TtZX")]):
            return


def polling(seconds: float) -> Iterator[None]:
    """Yields at once, and then again and again until the time is up."""
    began = time.monotonic()
    yield
    while (waited := time.monotonic() - began) < seconds:
        if waited < _SPINNING_SECONDS:
            os.sched_yield()
        else:
            time.sleep(min(waited / 4, 0.005))
        yield


def is_alive(pid: int) -> bool:
    return any(_state(pid, thread) not in "ZX" for thread in _threads(pid))


def is_busy(pid: int) -> bool:
    return _state(pid, str(pid)) in "RD"


def cpu_ticks(pid: int) -> int:
    """The time that all its threads have computed for, with that of the children it waited for."""
    return sum(map(int, read(f"/proc/{pid}/stat").rpartition(b") ")[2].split()[11:15]))


def is_stopped(pid: int) -> bool:
    return _state(pid, str(pid)) == "T"


def replace_arguments(pids: Iterable[int], old: list[str], new: list[str]) -> None:
    """Overwrite each process's last arguments with shorter ones. Raises unless they are `old`."""
    before = os.fsencode("\0".join([*old, ""]))
    after = os.fsencode("\0".join([*new, ""])).ljust(len(before), b"\0")
    for pid in pids:
        fields = _read_line(f"/proc/{pid}/stat").rpartition(b") ")[2].split()
        with descriptor(os.open(f"/proc/{pid}/mem", os.O_RDWR)) as memory:
            start = int(fields[_ARGUMENTS_END]) - len(before) if fields else -1
            if len(after) > len(before) or os.pread(memory, len(before), start) != before:
                raise ProcessLookupError(pid)
            os.pwrite(memory, after, start)


def arguments(pid: int) -> list[str]:
    words = read(f"/proc/{pid}/cmdline").rstrip(b"\0")[:4096].split(b"\0")
    return [word.decode(errors="backslashreplace") for word in words]


def inner_id(pid: int) -> int | None:
    """The id by which a process is known in its container."""
    found = re.search(rb"^NSpid:\t\d+\t(\d+)", read(f"/proc/{pid}/status"), re.MULTILINE)
    return int(found[1]) if found else None


def depth(pid: int) -> int:
    """How many PID namespaces it is below the worker's. A command is at 1."""
    found = re.search(rb"^NSpid:(.*)", read(f"/proc/{pid}/status"), re.MULTILINE)
    return len(found[1].split()) - 1 if found else 0


def standard_input(pid: int) -> str | None:
    with suppress(OSError):
        return os.readlink(f"/proc/{pid}/fd/0")
    return None


def mapped_files(pids: Iterable[int]) -> set[str]:
    """The files that these processes can change by writing to memory, by their paths inside."""
    return {
        os.fsdecode(path.replace(b"\\012", b"\n"))
        for maps in (read(f"/proc/{pid}/maps") for pid in pids)
        if b"w-s " in maps or b"wxs " in maps
        for path in _WRITABLE_MAP.findall(maps)
    }


def files_open_for_writing(pids: Iterable[int]) -> set[str]:
    """By their paths inside. The link to such a file has the owner's write bit."""
    found = set()
    for pid in pids:
        with suppress(OSError), os.scandir(f"/proc/{pid}/fd") as links:
            for link in links:
                with suppress(OSError):
                    if link.stat(follow_symlinks=False).st_mode & 0o200:
                        found.add(os.readlink(link))
    return found


def thread_count(pid: int) -> int:
    return len(_threads(pid))


def resident_memory(pid: int) -> int:
    """Quick to read, but it counts in full what is shared with other processes."""
    return _bytes_in(f"/proc/{pid}/status", rb"RssAnon|RssShmem")


def own_memory(pid: int) -> int:
    """With only its part of what is shared."""
    return _bytes_in(f"/proc/{pid}/smaps_rollup", rb"Pss_Anon|Pss_Shmem") or resident_memory(pid)


def _bytes_in(path: str, fields: bytes) -> int:
    return sum(map(int, re.findall(rb"^(?:%b):\s+(\d+)" % fields, read(path), re.MULTILINE))) << 10


def _freeze(roots: list[int], stopped: list[int], found: dict[int, None]) -> list[int]:
    """Returns every process, and adds each to `found`. Those that were running go in `stopped`."""
    deadline = time.monotonic() + _FREEZING_SECONDS
    generation = roots
    while generation:
        with _resuming:
            found |= dict.fromkeys(generation)
        running = [pid for pid in generation if not _is_in(pid, "TtZX")]
        stopped += running
        for pid in running:
            send(pid, signal.SIGSTOP)
        patience = time.monotonic() + _SYSTEM_CALL_SECONDS
        for _ in polling(deadline - time.monotonic()):
            is_patient = time.monotonic() < patience
            if not (running := [pid for pid in running if not _is_still(pid, is_patient)]):
                break
        # A process that ended meanwhile has left its children to one that was listed before.
        generation = _new_children(generation, found) or _new_children(found, found)
    return list(found)


def _is_still(pid: int, is_patient: bool) -> bool:
    """A thread in state D runs nothing new, but ends its call, which may be a rename.

    The parent of a vfork cannot end its call, since its child is stopped too.
    """
    for thread in _threads(pid):
        if (state := _state(pid, thread)) not in "TtZXD":
            return False
        if state == "D" and is_patient:
            waits_in = _read_line(f"/proc/{pid}/task/{thread}/wchan")
            if not re.search(rb"clone|fork", waits_in):
                return False
    return True


def _new_children(parents: Iterable[int], known: dict[int, None]) -> list[int]:
    return [child for pid in parents for child in children(pid) if child not in known]


def _group(pid: int) -> int | None:
    with suppress(ProcessLookupError):
        return os.getpgid(pid)
    return None


def _is_in(pid: int, states: str) -> bool:
    return all(_state(pid, thread) in states for thread in _threads(pid))


def _threads(pid: int) -> list[str]:
    try:
        return os.listdir(f"/proc/{pid}/task")
    except OSError:
        return []


def _state(pid: int, thread: str) -> str:
    return _read_line(f"/proc/{pid}/task/{thread}/stat").rpartition(b") ")[2][:1].decode() or "X"


def _read_line(path: str) -> bytes:
    """As `read`, for a file that is short enough to come in one piece."""
    try:
        with descriptor(os.open(path, os.O_RDONLY)) as file:
            return os.read(file, 4096)
    except OSError:
        return b""


def read(path: str) -> bytes:
    """Empty once the process is gone."""
    pieces = []
    try:
        with descriptor(os.open(path, os.O_RDONLY)) as file:
            while piece := os.read(file, 1 << 16):
                pieces.append(piece)
    except OSError:
        pass
    return b"".join(pieces)
