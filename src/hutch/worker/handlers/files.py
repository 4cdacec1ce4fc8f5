import os
import posixpath
import stat
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from tempfile import SpooledTemporaryFile
from typing import IO, Any, BinaryIO, Literal

from hutch.core.editing import edited
from hutch.core.records import Step
from hutch.core.text import path_text, size_text
from hutch.errors import InvalidInput
from hutch.wire.channel import Channel
from hutch.wire.frames import CHUNK
from hutch.wire.messages.base import StepRequest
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
from hutch.worker.environments.environment import Environment
from hutch.worker.environments.pending_step import PendingStep
from hutch.worker.environments.read_only import writable_path
from hutch.worker.handlers import handles
from hutch.worker.layers import archives
from hutch.worker.layers.root import explained
from hutch.worker.worker import Worker

LARGEST_EDIT = 64 << 20

_KINDS: dict[int, Literal["file", "folder", "link"]] = {
    stat.S_IFREG: "file",
    stat.S_IFDIR: "folder",
    stat.S_IFLNK: "link",
}


@handles(ReadFile)
def read_file(worker: Worker, request: ReadFile, channel: Channel) -> None:
    env = worker.environment(request)
    scrubber = env.guard.scrubber()
    with file_steps.reader(env, request.path, request.step) as file:
        for chunk in iter(partial(file.read, CHUNK), b""):
            channel.send(scrubber.feed(chunk))
    channel.send(scrubber.flush())


@handles(ListFolder)
def list_folder(worker: Worker, request: ListFolder, channel: Channel) -> list[Entry]:
    with worker.environment(request).reading() as root, explained(request.path):
        found = archives.listing(root, request.path or ".")
    return [
        Entry(path_text(name), _KINDS.get(stat.S_IFMT(status.st_mode), "other"), status.st_size)
        for name, status in sorted(found.items())
    ]


@handles(Search)
def search(worker: Worker, request: Search, channel: Channel) -> list[Match]:
    from hutch.worker.environments.search import search

    env = worker.environment(request)
    env.settle()
    return env.scrub(search(env, request))


@handles(CopyOut)
def copy_out(worker: Worker, request: CopyOut, channel: Channel) -> None:
    with worker.environment(request).reading(request.step) as root, channel.writer() as sink:
        archives.pack(root, request.path or ".", sink)


@handles(WriteFile)
def write_file(worker: Worker, request: WriteFile, channel: Channel) -> Step:
    env = worker.environment(request)
    with _received(worker, channel) as contents:
        chunks = iter(partial(contents.read, CHUNK), b"")
        return file_steps.rewrite(env, request, "write", lambda _: chunks)


@handles(EditFile)
def edit_file(worker: Worker, request: EditFile, channel: Channel) -> Step:
    def contents(open_old: Callable[[], BinaryIO]) -> list[bytes]:
        with open_old() as file:
            if os.fstat(file.fileno()).st_size > LARGEST_EDIT:
                raise InvalidInput(
                    f"{request.path} is larger than {size_text(LARGEST_EDIT)}",
                    hint="Change it with a command.",
                )
            old = file.read()
        return [edited(request.path, old, request.search, request.replace, request.which_match)]

    return file_steps.rewrite(worker.environment(request), request, "edit", contents)


@handles(DeleteFile)
def delete_file(worker: Worker, request: DeleteFile, channel: Channel) -> Step:
    with _changing(worker.environment(request), request, "delete", request.path) as draft:
        draft.files.remove(request.path)
    return draft.record


@handles(CopyIn)
def copy_in(worker: Worker, request: CopyIn, channel: Channel) -> Step:
    path = request.path or "."
    with (
        _received(worker, channel) as archive,
        _changing(worker.environment(request), request, "copy", path) as draft,
    ):
        goes_into = path.endswith("/") or draft.files.is_folder(path)

        def place(name: str) -> str:
            return posixpath.join(path, name if goes_into else name.partition("/")[2]).rstrip("/")

        archives.extract(draft.files, archive, place)
    return draft.record


@handles(RepeatFiles)
def repeat_files(worker: Worker, request: RepeatFiles, channel: Channel) -> Step:
    env = worker.environment(request)
    source = worker.environments.get(request.project, request.source)
    layer = source.state_at(request.step).own
    with env.step(request, "copy", f"repeat {source.id}@{request.step}") as draft:
        if layer:
            archives.apply_layer(draft.files, worker.layers.path(layer))
    return draft.record


@contextmanager
def _received(worker: Worker, channel: Channel) -> Iterator[IO[bytes]]:
    """All that the client sends, first: half a file in a mount that is in use would be recorded."""
    with SpooledTemporaryFile(8 << 20, dir=str(worker.layers.scratch)) as file:
        for chunk in channel.chunks():
            file.write(chunk)
        file.seek(0)
        yield file


@contextmanager
def _changing(
    env: Environment, request: StepRequest[Any], verb: str, path: str
) -> Iterator[PendingStep]:
    absolute = writable_path(env.config, path)
    with env.step(request, verb, f"{verb} {path}") as draft:
        draft.details["path"] = absolute
        yield draft
