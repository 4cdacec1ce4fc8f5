"""What a step says about hard links when no supervisor has seen its calls."""

from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from hutch.core.text import path_text
from hutch.worker.layers.link_joiner import LinkJoiner

_REASON = "That is because this machine has no seccomp listener: see `hutch doctor`."


def notes_without_listener(joiner: LinkJoiner, changes: Path) -> Iterator[str]:
    for path, _ in islice(joiner.left_behind(changes), 1):
        yield (
            f"A hard link to {path_text(f'/{path}')} was changed, renamed or deleted, and is no "
            f"longer the same file. Other links may have been separated too. {_REASON}"
        )
    for path in islice(joiner.newly_linked(changes), 1):
        yield (
            f"{path_text(f'/{path}')} got a hard link that can show another inode number at "
            f"first, so copying one name onto the other empties both. {_REASON}"
        )
