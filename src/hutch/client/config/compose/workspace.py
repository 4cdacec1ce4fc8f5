"""Where the main service has the repository, and what becomes of its other volumes."""

import posixpath
import re
from collections.abc import Callable

from hutch.client.config.readers import Table
from hutch.core.config import Config
from hutch.core.paths import is_within


def placed(main: Table, prefix: str, leave_out: Callable[[str], object]) -> Table:
    """`main`, with the environment's `workdir` and `volumes`. `prefix` is the config's folder.

    The workspace is always the whole repository, so a mount of a part of it becomes a link.
    """
    volumes = main.get("volumes", ())
    binds = {each["to"]: each["from"] for each in volumes if "from" in each}
    start = None if main.get("workdir") == "/" else main.get("workdir")
    if start and not any(is_within(start, path) for path in binds):
        binds[start] = prefix or "."  # Its image has a copy of the project there.
    tops = [path for path, part in binds.items() if part == "."]
    tops += (
        path.removesuffix(f"/{part}")
        for path, part in binds.items()
        if start and is_within(start, path) and path.endswith(f"/{part}")
    )
    chosen = next(filter(None, tops), None)
    workdir = chosen or Config().workdir
    links: dict[str, str] = {}

    def resolved(path: str) -> str:
        link = next((each for each in links if is_within(path, each)), None)
        return posixpath.normpath(f"{workdir}/{links[link]}/{path[len(link) :]}") if link else path

    for path, part in sorted(binds.items()):
        if (real := resolved(path)) == posixpath.normpath(f"{workdir}/{part}"):
            continue
        if is_within(real, workdir) or is_within(workdir, real):
            leave_out(f"volumes: {part} at {path}")
        else:
            links[path] = part
    own = [{"to": path, "from": part} for path, part in links.items()]
    own += (each | {"to": resolved(each["to"])} for each in volumes if "from" not in each)
    return main | {"workdir": chosen, "volumes": own}


def without_mounts(volumes: list[Table], leave_out: Callable[[str], object]) -> list[Table]:
    """The environment's volumes are plain files, which can be written and are kept with steps."""
    kept = []
    for each in volumes:
        if re.search(r"\$\{(DOTENV|LOCAL|FILE)_\w+\}", each.get("text", "")):
            leave_out(f"volumes: the file at {each['to']} (it holds a secret)")
            continue
        if each.get("read_only") and "name" in each:
            leave_out(f"volumes: that {each['to']} is read-only")
        kept.append({key: it for key, it in each.items() if key != "read_only"})
    return kept
