"""The processes that outlive a call, and their logs."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import msgspec
from msgspec.structs import replace

from hutch.core.environments import ProcessInfo
from hutch.core.names import check_name
from hutch.core.records import Caller, EndedBy
from hutch.core.text import one_line
from hutch.errors import AlreadyExists, NotFound
from hutch.util.files import write_atomically
from hutch.worker.sandbox.job import Job

_MAX_LOG = 1 << 20
_MAX_ENDED = 50
_QUIET_SECONDS = 0.15
_MAY_BE_LOST = "was ended when the worker died. What it wrote after the last step may be lost"


class _News(msgspec.Struct, frozen=True):
    """That a process has ended, until whoever started it has been told."""

    text: str
    for_person: bool


class _Folder:
    """The processes' files. Their threads may still report an end while it is being removed."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._lock = threading.Lock()
        self._is_closed = False

    @contextmanager
    def writing(self) -> Iterator[None]:
        with self._lock:
            if self._is_closed:
                raise FileNotFoundError(self.path)
            yield

    def close(self) -> None:
        with self._lock:
            self._is_closed = True


class Process:
    def __init__(self, folder: _Folder, info: ProcessInfo, *, by_person: bool = False) -> None:
        self.info = info
        self.job: Job | None = None
        self.wait: Callable[[], object] = lambda: None
        """Waits until the process has ended and its end is recorded."""
        self.printed = 0
        """How many bytes it has written since this worker started it."""
        self._by_person = by_person
        self._news: _News | None = None
        self._is_other_side_told = False
        self._folder = folder
        self._info_file = folder.path / f"{info.name}.json"
        self._log = folder.path / f"{info.name}.log"
        self._news_file = folder.path / f"{info.name}.news"
        self._dropped = 0
        self._changed = threading.Condition()

    @property
    def is_running(self) -> bool:
        return self.info.status == "running"

    def load_news(self) -> None:
        with suppress(OSError, msgspec.DecodeError):
            self._news = msgspec.json.decode(self._news_file.read_bytes(), type=_News)

    def take_news(self, caller: Caller) -> str | None:
        """Each end is told once to agents and once to people, until its starter has heard."""
        if self._news is None:
            return None
        with self._changed:
            if (news := self._news) is None or self.is_running:
                return None
            if caller.is_person == news.for_person:
                self._set_news(None)
            elif self._is_other_side_told:
                return None
            self._is_other_side_told = True
        return news.text

    def expect_loss(self) -> None:
        """Leave word for the case that the worker dies while this runs."""
        self._set_news(_MAY_BE_LOST)

    def note_stop_by_person(self) -> None:
        with self._changed:
            if self.info.kind == "command" and not self._by_person:
                self._set_news("was stopped by the user")
                self._is_other_side_told = True

    def _set_news(self, what: str | None) -> None:
        self._news = None
        with suppress(OSError), self._folder.writing():
            if what is None:
                self._news_file.unlink(missing_ok=True)
                return
            command = one_line(self.info.command, 60)
            text = f"The background process {self.info.name} (`{command}`) {what}."
            self._news = _News(text, self._by_person)
            write_atomically(self._news_file, msgspec.json.encode(self._news))

    def set_terminal(self, rows: int, columns: int) -> None:
        with self._changed:
            self.info = replace(self.info, terminal=(rows, columns))

    def wait_for_answer(self, printed: int, seconds: float, is_wanted: Callable[[], bool]) -> None:
        """Wait until it has printed more than that and gone quiet, or has ended."""
        deadline = time.monotonic() + seconds
        with self._changed:
            while self.is_running and is_wanted() and (left := deadline - time.monotonic()) > 0:
                if not self._changed.wait(min(left, _QUIET_SECONDS)):
                    is_busy = self.job and self.job.is_busy()
                    if self.printed > printed and not is_busy:
                        return

    def write(self, data: bytes) -> None:
        with self._changed:
            self.printed += len(data)
            # A full disk loses the log, not the process.
            with suppress(OSError), self._folder.writing():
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

    def mark_ended(self, job: Job, *, worker_is_stopping: bool = False) -> None:
        with self._changed:
            if not self.is_running:
                return
            is_stopped = job.ended_by is not None
            self.info = replace(
                self.info, status="stopped" if is_stopped else "exited", exit_code=job.exit_code
            )
            self.save()
            if self.info.kind == "command":
                is_restart = is_stopped and worker_is_stopping
                self._set_news(
                    "was ended by a restart of the worker" if is_restart else _end_of(job)
                )
            self._changed.notify_all()

    def save(self) -> None:
        with suppress(OSError), self._folder.writing():
            write_atomically(self._info_file, msgspec.json.encode(self.info))

    def remove_files(self) -> None:
        with suppress(FileNotFoundError), self._folder.writing():
            for file in (self._info_file, self._log, self._news_file):
                file.unlink(missing_ok=True)


def _end_of(job: Job) -> str | None:
    """None if it was asked to stop, since the result of that call says so."""
    if job.ended_by == EndedBy.STOP:
        return None
    if job.ended_by:
        limit = "time" if job.ended_by == EndedBy.TIMEOUT else job.ended_by
        return f"was ended by the {limit} limit"
    if job.left_behind:
        return f"has ended, and left `{one_line(' '.join(job.left_behind[0].argv), 60)}` running"
    return "has ended" if job.exit_code is None else f"exited with status {job.exit_code}"


class ProcessTable:
    def __init__(self, folder: Path) -> None:
        self._folder = _Folder(folder)
        self._processes: dict[str, Process] = {}
        self._lost_services: list[Process] = []
        """Until someone is told. They start again before that, so their news is kept here."""
        for path in folder.glob("*.json"):
            with suppress(msgspec.DecodeError):
                info = msgspec.json.decode(path.read_bytes(), type=ProcessInfo)
                is_lost = info.status == "running"
                info = replace(info, status="lost") if is_lost else info
                process = self._processes[info.name] = Process(self._folder, info)
                process.load_news()
                self._lost_services += [process] * (is_lost and info.kind == "service")

    def all(self) -> list[Process]:
        return sorted(self._processes.values(), key=lambda process: process.info.started)

    def running(self) -> list[Process]:
        return [process for process in self.all() if process.is_running]

    def take_news(self, caller: Caller) -> list[str]:
        """A sentence for each process that has ended since the caller's last result."""
        taken = [process.take_news(caller) for process in list(self._processes.values())]
        lost, self._lost_services = self._lost_services, []
        for process in lost:
            taken.append(f"The service {process.info.name} {_MAY_BE_LOST}.")
            if self._processes.get(process.info.name) is process:
                process.save()  # The next worker must not tell it again.
        return list(filter(None, taken))

    def find(self, name: str) -> Process | None:
        return self._processes.get(name)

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

    def add(self, info: ProcessInfo, starter: Caller | None = None) -> Process:
        """The `starter` is told of its end."""
        # The process runs already, and must be known on a full disk too.
        with suppress(OSError), self._folder.writing():
            self._folder.path.mkdir(exist_ok=True)
        for old in [each for each in self.all() if not each.is_running][:-_MAX_ENDED]:
            self.remove(old)
        process = Process(self._folder, info, by_person=bool(starter and starter.is_person))
        self._processes[info.name] = process
        process.remove_files()
        process.save()
        if starter:
            process.expect_loss()
        return process

    def remove(self, process: Process) -> None:
        self._processes.pop(process.info.name, None)
        process.remove_files()

    def close(self) -> None:
        """Change no file from now on. The folder may be removed, and given to a namesake."""
        self._folder.close()
