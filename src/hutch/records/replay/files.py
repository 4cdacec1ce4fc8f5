"""Replaying a step by its file changes: an edit, a terminal session, or what must not rerun."""

import io
import tarfile
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from hutch.client.connection.environment import EnvironmentConnection
from hutch.client.git import transfer
from hutch.client.git.command import run_git
from hutch.client.git.trees import LINK_MODE, SUBMODULE_MODE
from hutch.core.records import Step, StepKind
from hutch.core.summaries import headline, is_cut, short_list
from hutch.core.text import path_from_text
from hutch.errors import Error, NotFound
from hutch.records.effects import significant_changes
from hutch.records.protocols import EnvironmentLike
from hutch.records.reader import commit_of
from hutch.wire.connection import Call
from hutch.wire.messages.files import RepeatFiles
from hutch.wire.messages.records import PatchFiles


def apply_file_changes(
    source: EnvironmentConnection,
    step: Step,
    copy: EnvironmentConnection,
    workdir: str,
    explanation: str,
) -> str | None:
    """Apply a step's file changes to `copy`. Returns a note if some are no longer known."""
    request = copy.request(RepeatFiles, source=source.id, step=step.step, explanation=explanation)
    try:
        require_original_files(source, step.step)
        copy.call(request)
    except NotFound:
        return _from_records(source, step, copy, workdir, explanation)
    return None


def require_original_files(env: EnvironmentConnection, step: int) -> None:
    """Raise for the last step before a pull, whose files were rebuilt and are not the originals."""
    if any(each.kind == StepKind.PULL for each in env.steps(step + 1, step + 1)):
        raise NotFound(f"the file system of {env.id}@{step} is not held here")


def merged_files(
    source: EnvironmentLike, step: Step, copy: EnvironmentLike
) -> tuple[dict[str, bytes], list[str]]:
    """For files that a newer commit has changed too: both changes together, and the conflicts."""
    merged: dict[str, bytes] = {}
    conflicts = []
    for each in step.files:
        for path in {each.path, path_from_text(each.path)}:
            ours = _read(copy, path)
            base = _recorded(source, path, step.step - 1, f"{commit_of(step)}^")
            theirs = _recorded(source, path, step.step, commit_of(step))
            if ours in (base, theirs):
                continue
            both = None if ours is None or theirs is None else _merge(ours, base or b"", theirs)
            if both is None:
                conflicts.append(f"{each.path} conflicts with the newer commit")
            else:
                merged[path] = both
    return merged, conflicts


def _from_records(
    source: EnvironmentConnection,
    step: Step,
    copy: EnvironmentConnection,
    workdir: str,
    explanation: str,
) -> str | None:
    """Without the step's layer, as after a pull, there is only its commit."""
    removed = [path_from_text(each.path) for each in step.other_files if each.change == "deleted"]
    files: list[tuple[str, str, bytes]] = []
    for name, mode, blob in _committed(source, step):
        if not int(mode):
            removed.append(f"{workdir}/{name}")
        elif mode != SUBMODULE_MODE:
            contents = source.project.repository.run("cat-file", "blob", blob).stdout
            files.append((f"{workdir}/{name}", mode, contents))
    unknown = [
        each.path
        for each in significant_changes(step, workdir)[len(step.files) :]
        if each.change != "deleted"
    ]

    def send_archive(call: Call[Step]) -> Step:
        with call.writer() as sink, tarfile.open(fileobj=sink, mode="w|") as archive:
            for path, mode, contents in files:
                archive.addfile(*_member(path, mode, contents))
        call.end()
        return call.result()

    request = copy.request(
        PatchFiles, text=headline(step), removed=removed, explanation=explanation
    )
    copy.exchange(request, send_archive)
    is_partial = is_cut(step, "other_files")
    missing = short_list(unknown, 4, is_partial=is_partial) or ("every file" if is_partial else "")
    return f"the record does not hold {missing}" if missing else None


def _committed(source: EnvironmentConnection, step: Step) -> Iterator[tuple[str, str, str]]:
    """Each changed path with its new mode, which is zero if it was deleted, and its blob."""
    if step.commit:
        repository, commit = source.project.repository, commit_of(step)
        if not transfer.fetch_step_commit(repository, source.worker, source.id, commit):
            raise NotFound("it was rewound before the push, so its files are not held here")
        fields = repository.git("diff-tree", "-r", "-z", f"{commit}^", commit).split("\0")
        for header, name in zip(fields[::2], fields[1::2], strict=False):
            _, mode, _, blob, _ = header.split()
            yield name, mode, blob


def _member(path: str, mode: str, contents: bytes) -> tuple[tarfile.TarInfo, io.BytesIO]:
    member = tarfile.TarInfo(path.lstrip("/"))
    member.mtime = time.time()
    if mode == LINK_MODE:
        member.type, member.linkname = tarfile.SYMTYPE, contents.decode(errors="surrogateescape")
    else:
        member.mode, member.size = int(mode, 8) & 0o777, len(contents)
    return member, io.BytesIO(contents)


def _read(env: EnvironmentLike, path: str) -> bytes | None:
    try:
        return env.read_bytes(path)
    except Error:
        return None


def _recorded(env: EnvironmentLike, path: str, step: int, commit: str) -> bytes | None:
    try:
        return env.read_bytes(path, step=step)
    except Error:
        pass
    try:
        return env._connection.project.repository.run("cat-file", "blob", f"{commit}:{path}").stdout
    except Error:
        return None


def _merge(*versions: bytes) -> bytes | None:
    with tempfile.TemporaryDirectory() as folder:
        names = ("ours", "base", "theirs")
        for name, contents in zip(names, versions, strict=True):
            Path(folder, name).write_bytes(contents)
        done = run_git("merge-file", "-p", *names, folder=folder, check=False)
    return None if done.returncode else done.stdout
