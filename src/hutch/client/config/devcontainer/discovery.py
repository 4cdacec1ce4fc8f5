"""Finding the files in the subfolders of `.devcontainer`."""

import os
import posixpath
from pathlib import Path


def alternatives(root: Path, prefix: str) -> list[str]:
    """Their paths from the repository's top. The first is the one to use if none is chosen."""
    folder = posixpath.join(prefix, ".devcontainer")
    try:
        names = sorted(os.listdir(root / folder), key=lambda name: (name != "default", name))
    except OSError:
        return []
    paths = (f"{folder}/{name}/devcontainer.json" for name in names)
    return [path for path in paths if os.path.lexists(root / path)]


def lock_file(name: str) -> str:
    """Where the dev container with this file has the digests of its features."""
    folder, own = posixpath.split(name)
    return posixpath.join(folder, "." * own.startswith(".") + "devcontainer-lock.json")
