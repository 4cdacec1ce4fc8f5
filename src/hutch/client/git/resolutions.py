"""What a commit's version of a file shows of a change that the user was handed, hunk by hunk."""

import re
from collections.abc import Iterable, Sequence
from difflib import SequenceMatcher
from typing import NamedTuple

from hutch.client.git.file_merges import Version
from hutch.client.git.repository import Repository

_MARKER = re.compile(rb"(<{7}|={7}|>{7})(\s|$)")


class Resolution(NamedTuple):
    drops_work: bool = False
    """Some of the change that did not conflict is missing."""
    holds_work: bool = False
    """Some of the change is there, and none is dropped."""
    edits_conflict: bool = False
    edits_elsewhere: bool = False


class _Hunk(NamedTuple):
    """Lines that replace those of the base from `start` up to `end`."""

    start: int
    end: int
    lines: Sequence[bytes]

    def touches(self, other: "_Hunk") -> bool:
        """Git sees a conflict between neighbouring lines too."""
        return self.start <= other.end and other.start <= self.end

    def overlaps(self, other: "_Hunk") -> bool:
        is_inside = self.start < other.end and other.start < self.end
        return is_inside or self.start == other.start or self.end == other.end


def resolution(
    repository: Repository, base: Version, theirs: Version, old: Version, new: Version
) -> Resolution:
    """The user was handed the change from `base` to `theirs`, and went from `old` to `new`."""
    if new and not old:
        old = base  # A conflict brings back a file that the user had deleted.
    modes = [each and each.mode for each in (base, theirs, new)]
    if all(modes) and modes[0] != modes[1] != modes[2]:
        return Resolution(drops_work=True)
    texts = [_text(repository, each) for each in (base, theirs, old, new)]
    if theirs and new and not any(b"\0" in text for text in texts):
        return _compare(*(text.splitlines(keepends=True) for text in texts))
    return Resolution(drops_work=old == base, edits_elsewhere=new != old)


def _compare(
    base: Sequence[bytes], theirs: Sequence[bytes], old: Sequence[bytes], new: Sequence[bytes]
) -> Resolution:
    before = _hunks(base, old)
    given = [each for each in _hunks(base, theirs) if each not in before]
    after = _hunks(base, new)
    made = [each for each in after if each not in before]
    edits = made + [each for each in before if each not in after]
    known_lines, known_words = set(old), _words(old)
    kept = lost = 0
    holds_conflict = edits_conflict = False
    for hunk in given:
        written = [line for each in made if each.touches(hunk) for line in each.lines]
        lines = {line for line in hunk.lines if line.strip() and not _MARKER.match(line)}
        lines -= known_lines
        if any(map(hunk.touches, before)) or any(map(_MARKER.match, hunk.lines)):
            edits_conflict |= any(map(hunk.touches, edits))
            words = _words(lines) - known_words
            holds_conflict |= hunk in made or _has_most(written, lines)
            holds_conflict |= _has_most(_words(written), words)
        elif hunk in made:
            kept += len(lines) or 1
        elif any(map(hunk.overlaps, made)) or _has_most(written, lines):
            kept += len(lines.intersection(written))
            lost += len(lines.difference(written)) if lines else 1
        else:
            return Resolution(drops_work=True)
    if lost and lost >= kept:
        return Resolution(drops_work=True)
    return Resolution(
        holds_work=bool(kept) or holds_conflict,
        edits_conflict=edits_conflict,
        edits_elsewhere=not all(any(map(each.touches, given)) for each in edits),
    )


def _text(repository: Repository, version: Version) -> bytes:
    """A link or a submodule has no lines to merge, so it reads as a binary file does."""
    if version and version.mode.startswith("100"):
        return repository.run("cat-file", "blob", version.oid).stdout
    return b"\0" if version else b""


def _hunks(old: Sequence[bytes], new: Sequence[bytes]) -> list[_Hunk]:
    edits = SequenceMatcher(None, old, new).get_opcodes()
    return [_Hunk(start, end, new[a:b]) for kind, start, end, a, b in edits if kind != "equal"]


def _words(lines: Iterable[bytes]) -> set[bytes]:
    return set(re.findall(rb"[\w\x80-\xff]+", b" ".join(lines)))


def _has_most(found: Iterable[bytes], wanted: set[bytes]) -> bool:
    return 2 * len(wanted.intersection(found)) > len(wanted)
