"""The files in a repository whose only uncommitted change is an agent's set-up."""

import hashlib
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import msgspec

from hutch.client.git.repository import Repository
from hutch.util.files import write_atomically
from hutch.util.user_dirs import state_folder


def own_files(root: Path) -> set[Path]:
    """Those that nobody has changed since the set-up."""
    return {root / name for name, digest in _read(root).items() if _digest(root / name) == digest}


def mark_own(root: Path, files: Mapping[Path, bool]) -> None:
    """Say for each of these files, as it is now, whether it is one."""
    own = {path for path in own_files(root) | set(files) if files.get(path, True)}
    digests = {str(path.relative_to(root)): _digest(path) for path in own}
    write_atomically(_list_path(root), msgspec.json.encode(digests), parents=True)


def uncommitted_work(repository: Repository) -> list[str]:
    """The lines of `git status --porcelain`, without those that a set-up alone has caused."""
    lines = repository.uncommitted()
    root = repository.root
    own = {str(path.relative_to(root)) for path in own_files(root)} if lines else set()
    folders = [line[3:] for line in lines if any(name.startswith(line[3:]) for name in own)]
    if folders := [name for name in folders if name.endswith("/")]:
        inside = repository.fields("ls-files", "-z", "--others", "--exclude-standard", *folders)
        others = set(inside) - own
        own |= {folder for folder in folders if not any(name.startswith(folder) for name in others)}
    return [line for line in lines if line[3:] not in own]


def _read(root: Path) -> dict[str, str | None]:
    with suppress(FileNotFoundError, msgspec.DecodeError):
        return msgspec.json.decode(_list_path(root).read_bytes(), type=dict[str, str | None])
    return {}


def _list_path(root: Path) -> Path:
    return state_folder() / "setups" / f"files-{hashlib.sha256(bytes(root)).hexdigest()}.json"


def _digest(path: Path) -> str | None:
    return hashlib.sha256(path.read_bytes()).hexdigest() if path.is_file() else None
