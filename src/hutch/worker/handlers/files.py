"""The file tools: reading, searching, changing and copying files."""

import os
import posixpath
import stat
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from tempfile import SpooledTemporaryFile
from typing import IO, BinaryIO, Literal

from hutch.core.editing import LARGEST_FILE, edited
from hutch.core.records import Step, StepKind
from hutch.core.text import path_text, size_text
from hutch.errors import InvalidInput
from hutch.wire.channel import Channel
from hutch.wire.frames import CHUNK
from hutch.wire.messages.files import (
    CopyIn,
    CopyOut,
    DeleteFile,
    EditFile,
    Entry,
    ListFolder,
    Match,
    ReadFile,
    RepeatFiles,
    Search,
    WriteFile,
)
from hutch.worker.environments import file_steps
from hutch.worker.environments.outgoing import require_secrets
from hutch.worker.environments.search import find_files, search
from hutch.worker.environments.transaction import (
    Mode,
    begin,
    flush,
    read_files,
)
from hutch.worker.handlers import handles
from hutch.worker.layers import archives
from hutch.worker.layers.root import explained
from hutch.worker.system.reserve import WriteGuard
from hutch.worker.worker import Worker

_KINDS: dict[int, Literal["file", "folder", "link"]] = {
    stat.S_IFREG: "file",
    stat.S_IFDIR: "folder",
    stat.S_IFLNK: "link",
}


@handles(ReadFile)
def read_file(worker: Worker, request: ReadFile, channel: Channel) -> None:
    env = worker.environment(request)
    require_secrets(env)
    scrubber = env.policy.scrubber.stream()
    with file_steps.open_file(env, request.path, request.step) as file:
        for chunk in iter(partial(file.read, CHUNK), b""):
            channel.send(scrubber.feed(chunk))
    channel.send(scrubber.flush())


@handles(ListFolder)
def list_folder(worker: Worker, request: ListFolder, channel: Channel) -> list[Entry]:
    with read_files(worker.environment(request)) as root, explained(request.path):
        if request.glob:
            found = find_files(root, request.path, request.glob, request.limit)
        else:
            found = archives.listing(root, request.path or ".")
    return [
        Entry(path_text(name), _KINDS.get(stat.S_IFMT(status.st_mode), "other"), status.st_size)
        for name, status in sorted(found.items())
    ]


@handles(Search)
def search_files(worker: Worker, request: Search, channel: Channel) -> list[Match]:
    env = worker.environment(request)
    require_secrets(env)
    flush(env)
    return env.policy.scrubber.record(search(env, request))


@handles(CopyOut)
def copy_out(worker: Worker, request: CopyOut, channel: Channel) -> None:
    with read_files(worker.environment(request), request.step) as root, channel.writer() as sink:
        archives.pack(root, request.path or ".", sink)


@handles(WriteFile)
def write_file(worker: Worker, request: WriteFile, channel: Channel) -> Step:
    env = worker.environment(request)
    with _received(worker, channel) as (contents, size):
        chunks = iter(partial(contents.read, CHUNK), b"")
        return file_steps.rewrite(env, request, StepKind.WRITE, lambda _: (size, chunks))


@handles(EditFile)
def edit_file(worker: Worker, request: EditFile, channel: Channel) -> Step:
    def contents(open_old: Callable[[], BinaryIO]) -> tuple[int, list[bytes]]:
        with open_old() as file:
            if os.fstat(file.fileno()).st_size > LARGEST_FILE:
                raise InvalidInput(
                    f"{request.path} is larger than {size_text(LARGEST_FILE)}",
                    hint="Change it with a command.",
                )
            old = file.read()
        new = edited(request.path, old, request.edits)
        return len(new), [new]

    return file_steps.rewrite(worker.environment(request), request, StepKind.EDIT, contents)


@handles(DeleteFile)
def delete_file(worker: Worker, request: DeleteFile, channel: Channel) -> Step:
    env = worker.environment(request)
    with file_steps.begin_file_step(env, request, StepKind.DELETE, request.path) as step:
        step.files.remove(request.path)
        return step.commit()


@handles(CopyIn)
def copy_in(worker: Worker, request: CopyIn, channel: Channel) -> Step:
    path = request.path or "."
    with (
        _received(worker, channel) as (archive, size),
        file_steps.begin_file_step(
            worker.environment(request), request, StepKind.COPY, path
        ) as step,
    ):
        step.files.require_room(path, size)
        goes_into = path.endswith("/") or step.files.is_folder(path)

        def place(name: str) -> str:
            return posixpath.join(path, name if goes_into else name.partition("/")[2]).rstrip("/")

        archives.extract(step.files, archive, place, like_cp=True)
        return step.commit()


@handles(RepeatFiles)
def repeat_files(worker: Worker, request: RepeatFiles, channel: Channel) -> Step:
    env = worker.environment(request)
    source = worker.environments.get(request.project, request.source)
    state = source.state_at(request.step)
    text = f"repeat {source.id}@{request.step}"
    with begin(env, Mode.FILES, request, StepKind.COPY, text) as step:
        if state.own_layer:
            archives.apply_layer(step.files, worker.layers.path(state.own_layer))
        return step.commit()


@contextmanager
def _received(worker: Worker, channel: Channel) -> Iterator[tuple[IO[bytes], int]]:
    """Receive everything first, or half a file could be recorded from a mount that is in use."""
    with SpooledTemporaryFile(8 << 20, dir=str(worker.layers.scratch)) as file:
        for chunk in WriteGuard().chunks(channel.chunks(), worker.layers.scratch, "the upload"):
            file.write(chunk)
        size = file.tell()
        file.seek(0)
        yield file, size
