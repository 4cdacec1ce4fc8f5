"""The processes that outlive a call, and their logs."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec.structs import replace

from hutch.core.environments import ProcessInfo
from hutch.core.names import check_name
from hutch.errors import AlreadyExists, NotFound
from hutch.util.files import write_atomically
from hutch.worker.sandbox.job import Job

_MAX_LOG = 1 << 20
_MAX_ENDED = 50


class Process:
    def __init__(self, folder: Path, info: ProcessInfo) -> None:
        self.info = info
        self.job: Job | None = None
        self.wait: Callable[[], object] = lambda: None
        """Waits until the process has ended and its end is recorded."""
        self._info_file = folder / f"{info.name}.json"
        self._log = folder / f"{info.name}.log"
        self._dropped = 0
        self._changed = threading.Condition()

    @property
    def is_running(self) -> bool:
        return self.info.status == "running"

    def write(self, data: bytes) -> None:
        with self._changed, suppress(OSError):  # A full disk loses the log, not the process.
            with self._log.open("ab") as log:
                log.write(data)
                size = log.tell()
            if size > 2 * _MAX_LOG:
                write_atomically(self._log, self._log.read_bytes()[-_MAX_LOG:])
                self._dropped += size - _MAX_LOG
            self._changed.notify_all()

    def read(self, seconds: float, is_wanted: Callable[[], bool]) -> Iterator[bytes]:
        """The log, and for up to `seconds` whatever is added to it."""
        position, deadline = 0, time.monotonic() + seconds
        while is_wanted():
            with self._changed:
                is_last = not self.is_running or time.monotonic() >= deadline
                missed, data = max(0, self._dropped - position), b""
                with suppress(FileNotFoundError), self._log.open("rb") as log:
                    log.seek(max(0, position - self._dropped))
                    data = log.read()
                if not data and not is_last:
                    self._changed.wait(min(1.0, deadline - time.monotonic()))
            position += missed + len(data)
            if missed:
                yield f"[... {missed:,} bytes dropped ...]\n".encode()
            yield data
            if is_last:
                return

    def mark_ended(self, job: Job) -> None:
        with self._changed:
            is_stopped = job.ended_by is not None
            self.info = replace(
                self.info, status="stopped" if is_stopped else "exited", exit_code=job.exit_code
            )
            self._changed.notify_all()
        self.save()

    def save(self) -> None:
        with suppress(OSError):
            write_atomically(self._info_file, msgspec.json.encode(self.info))

    def remove_files(self) -> None:
        self._info_file.unlink(missing_ok=True)
        self._log.unlink(missing_ok=True)


class ProcessTable:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._processes: dict[str, Process] = {}
        for path in folder.glob("*.json"):
            with suppress(msgspec.DecodeError):
                info = msgspec.json.decode(path.read_bytes(), type=ProcessInfo)
                info = replace(info, status="lost") if info.status == "running" else info
                self._processes[info.name] = Process(folder, info)

    def all(self) -> list[Process]:
        return sorted(self._processes.values(), key=lambda process: process.info.started)

    def running(self) -> list[Process]:
        return [process for process in self.all() if process.is_running]

    def get(self, name: str) -> Process:
        if name not in self._processes:
            names = ", ".join(self._processes) or "none"
            raise NotFound(f"there is no process {name!r}", hint=f"The processes: {names}.")
        return self._processes[name]

    def free_name(self, wanted: str | None, command: str) -> str:
        if wanted is not None:
            if wanted in self._processes and self._processes[wanted].is_running:
                raise AlreadyExists(f"{wanted} is running already", hint="Stop it first.")
            return check_name(wanted, "a process")
        program = next((word for word in command.split() if "=" not in word), "")
        stem = "".join(c for c in Path(program).name if c.isascii() and c.isalnum())[:20] or "job"
        names = (f"{stem}-{number}" for number in range(1, len(self._processes) + 2))
        return next(name for name in names if name not in self._processes)

    def add(self, info: ProcessInfo) -> Process:
        with suppress(OSError):  # The process runs already, and must be known on a full disk too.
            self._folder.mkdir(exist_ok=True)
        for old in [each for each in self.all() if not each.is_running][:-_MAX_ENDED]:
            self.remove(old)
        process = self._processes[info.name] = Process(self._folder, info)
        process.remove_files()
        process.save()
        return process

    def remove(self, process: Process) -> None:
        self._processes.pop(process.info.name, None)
        process.remove_files()
