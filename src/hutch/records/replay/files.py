"""Repeating a step by its file changes: an edit, a terminal visit, or what must not run twice."""

import io
import subprocess
import tarfile
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from hutch.core.records import Step
from hutch.core.text import path_text
from hutch.errors import Error, NotFound
from hutch.records.effects import lasting_files
from hutch.records.summaries import headline, some
from hutch.wire.connection import Call
from hutch.wire.messages.files import RepeatFiles
from hutch.wire.messages.records import PatchFiles

if TYPE_CHECKING:
    from hutch.sdk.environment import Environment

_LINK, _SUBMODULE = "120000", "160000"


def repeat_files(
    source: "Environment", step: Step, copy: "Environment", workdir: str, explanation: str
) -> str | None:
    """Returns a remark if some of the changes are no longer known."""
    request = copy.request(RepeatFiles, source=source.id, step=step.step, explanation=explanation)
    try:
        require_own(source, step.step)
        copy.call(request)
    except NotFound:
        return _from_records(source, step, copy, workdir, explanation)
    return None


def require_own(env: "Environment", step: int) -> None:
    """The file system of the last step before a pull was rebuilt here, and is not the record's."""
    if any(each.kind == "pull" for each in env.steps(step + 1, step + 1)):
        raise NotFound(f"the file system of {env.id}@{step} is not held here")


def merged_files(
    source: "Environment", step: Step, copy: "Environment"
) -> tuple[dict[str, bytes], list[str]]:
    """For files that a newer commit has changed too: both changes together, and the conflicts."""
    merged: dict[str, bytes] = {}
    conflicts = []
    for each in step.files:
        ours = _read(copy, each.path)
        base = _recorded(source, each.path, step.step - 1, f"{step.commit}^")
        theirs = _recorded(source, each.path, step.step, step.commit or "")
        if ours in (base, theirs):
            continue
        both = None if ours is None or theirs is None else _merge(ours, base or b"", theirs)
        if both is None:
            conflicts.append(f"{each.path} conflicts with the newer commit")
        else:
            merged[each.path] = both
    return merged, conflicts


def _from_records(
    source: "Environment", step: Step, copy: "Environment", workdir: str, explanation: str
) -> str | None:
    """Without the step's layer, as after a pull, there is only its commit."""
    removed = [each.path for each in step.other_files if each.change == "deleted"]
    files: list[tuple[str, str, bytes]] = []
    for name, mode, blob in _committed(source, step):
        if not int(mode):
            removed.append(f"{workdir}/{path_text(name)}")
        elif mode != _SUBMODULE:
            contents = source.project.repository.run("cat-file", "blob", blob).stdout
            files.append((f"{workdir}/{name}", mode, contents))
    unknown = [
        each.path
        for each in lasting_files(step, workdir)[len(step.files) :]
        if each.change != "deleted"
    ]

    def talk(call: Call[Step]) -> Step:
        with call.writer() as sink, tarfile.open(fileobj=sink, mode="w|") as archive:
            for path, mode, contents in files:
                archive.addfile(*_member(path, mode, contents))
        call.end()
        return call.result()

    request = copy.request(
        PatchFiles, text=headline(step), removed=removed, explanation=explanation
    )
    copy.exchange(request, talk)
    return f"the record does not hold {some(unknown, 4)}" if unknown else None


def _committed(source: "Environment", step: Step) -> Iterator[tuple[str, str, str]]:
    """Each changed path with its new mode, which is zero if it was deleted, and its blob."""
    if step.commit:
        git = source.project.repository.git
        fields = git("diff-tree", "-r", "-z", f"{step.commit}^", step.commit).split("\0")
        for facts, name in zip(fields[::2], fields[1::2], strict=False):
            _, mode, _, blob, _ = facts.split()
            yield name, mode, blob


def _member(path: str, mode: str, contents: bytes) -> tuple[tarfile.TarInfo, io.BytesIO]:
    member = tarfile.TarInfo(path.lstrip("/"))
    member.mtime = time.time()
    if mode == _LINK:
        member.type, member.linkname = tarfile.SYMTYPE, contents.decode(errors="surrogateescape")
    else:
        member.mode, member.size = int(mode, 8) & 0o777, len(contents)
    return member, io.BytesIO(contents)


def _read(env: "Environment", path: str) -> bytes | None:
    try:
        return env.read_bytes(path)
    except Error:
        return None


def _recorded(env: "Environment", path: str, step: int, commit: str) -> bytes | None:
    try:
        return env.read_bytes(path, step=step)
    except Error:
        pass
    try:
        return env.project.repository.run("cat-file", "blob", f"{commit}:{path}").stdout
    except Error:
        return None


def _merge(*versions: bytes) -> bytes | None:
    with tempfile.TemporaryDirectory() as folder:
        names = ("ours", "base", "theirs")
        for name, contents in zip(names, versions, strict=True):
            Path(folder, name).write_bytes(contents)
        done = subprocess.run(["git", "merge-file", "-p", *names], cwd=folder, capture_output=True)
    return None if done.returncode else done.stdout
