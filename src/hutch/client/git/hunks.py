"""Reading one file's hunks from two trees, and writing the version that has only some of them."""

from collections.abc import Collection

from msgspec.structs import replace

from hutch.client.git.repository import Repository
from hutch.client.git.trees import LINK_MODE, SUBMODULE_MODE, Difference, Entry, run_diff
from hutch.core.file_views import is_binary
from hutch.core.hunks import (
    Hunk,
    HunkKind,
    LineKind,
    hunk_ids,
    line_of,
    partly_changed,
    replacements,
    split_lines,
    whole_hunk,
)
from hutch.core.text import path_text, size_text

MAX_SHOWN_SIZE = 4 << 20

_KINDS: dict[str, LineKind] = {" ": "context", "+": "added", "-": "removed"}
_NOUNS = {LINK_MODE: "link", SUBMODULE_MODE: "submodule", "100755": "executable file"}


def stored_contents(repository: Repository, entry: Entry | None) -> bytes:
    if entry and entry.mode == SUBMODULE_MODE:
        return f"Subproject commit {entry.oid}\n".encode()
    return repository.run("cat-file", "blob", entry.oid).stdout if entry else b""


def read_hunks(
    repository: Repository, trees: tuple[str, str], path: str, change: Difference, *, whole: bool
) -> list[Hunk]:
    """With `whole`, the changes to the contents are one hunk that cannot be split."""
    old, new = change
    sizes = _sizes(repository, change)
    is_edit = all(each and each.mode.startswith("100") for each in change)
    hunks = []
    if is_edit and old and new and old.mode != new.mode:
        hunks.append(Hunk(kind="mode", heading=f"mode {old.mode} → {new.mode}"))
    if is_edit and old and new and old.oid == new.oid:
        pass
    elif max(size or 0 for size in sizes) > MAX_SHOWN_SIZE:
        hunks.append(_summary("large", change, sizes))
    elif is_edit:
        joining = [f"--inter-hunk-context={MAX_SHOWN_SIZE}"] if whole else []
        found = parse_hunks(run_diff(repository, "--patch", *joining, *trees, "--", path).stdout)
        found = [replace(each, can_split=each.can_split and not whole) for each in found]
        hunks += found or [_summary("binary", change, sizes)]
    else:
        before, after = (stored_contents(repository, each) for each in change)
        has_no_lines = is_binary(before) or is_binary(after)
        hunks.append(
            _summary("binary", change, sizes)
            if has_no_lines
            else whole_hunk(before, after, _described(change))
        )
    versions = " ".join(each.oid for each in change if each)
    facts = {"path": path_text(path), "old_size": sizes[0], "new_size": sizes[1]}
    return [
        replace(hunk, id=name, **facts)
        for hunk, name in zip(hunks, hunk_ids(path, hunks, versions), strict=True)
    ]


def parse_hunks(patch: bytes) -> list[Hunk]:
    """The hunks in git's patch of one file."""
    from unidiff.patch import PatchSet  # Imported on first use, to keep `hutch diff` fast.

    start = patch.find(b"\n@@ ")
    if start < 0:
        return []
    # Latin-1 has a character for each byte, so every byte comes back as it was.
    rows = (each.decode("latin-1") for each in split_lines(b"--- a\n+++ b" + patch[start:]))
    (file,) = PatchSet(rows)
    hunks = []
    for found in file:
        lines = []
        for row, following in zip(found, [*found[1:], None], strict=True):
            if kind := _KINDS.get(row.line_type):
                is_unended = following is not None and following.line_type == "\\"
                raw = row.value.encode("latin-1").removesuffix(b"\n" * is_unended)
                lines.append(line_of(kind, raw, row.source_line_no, row.target_line_no))
        hunk = Hunk(
            old_start=found.source_start,
            old_count=found.source_length,
            new_start=found.target_start,
            new_count=found.target_length,
            heading=found.section_header.encode("latin-1").decode(errors="replace").strip(),
            lines=lines,
        )
        hunks.append(replace(hunk, can_split=len(list(replacements(hunk))) > 1))
    return hunks


def with_hunks(
    repository: Repository, change: Difference, every: Collection[Hunk], chosen: Collection[Hunk]
) -> Entry | None:
    """The old file with the chosen ones of its hunks, which may have been split."""
    old, new = change
    if not (old and new and old.mode.startswith("100") and new.mode.startswith("100")):
        return new
    mode = new.mode if any(each.kind == "mode" for each in chosen) else old.mode
    if all(each.kind == "mode" for each in chosen):
        return Entry(mode, old.oid)
    wanted, possible = ({r for h in hunks for r in replacements(h)} for hunks in (chosen, every))
    if wanted == possible:
        return Entry(mode, new.oid)
    before, after = (stored_contents(repository, each) for each in change)
    contents = partly_changed(before, after, wanted)
    return Entry(mode, repository.git("hash-object", "-w", "--stdin", input=contents))


def _sizes(repository: Repository, change: Difference) -> list[int | None]:
    blobs = [each.oid for each in change if each and each.mode != SUBMODULE_MODE]
    names = "".join(f"{oid}\n" for oid in blobs).encode()
    listed = repository.git("cat-file", "--batch-check=%(objectsize)", input=names).split("\n")
    sizes = {oid: int(size) for oid, size in zip(blobs, listed, strict=False) if size.isdigit()}
    return [sizes.get(each.oid, 0) if each else None for each in change]


def _summary(kind: HunkKind, change: Difference, sizes: list[int | None]) -> Hunk:
    shown = " → ".join(size_text(size) for size in sizes if size is not None)
    return Hunk(kind=kind, heading=f"{_described(change)}, {kind}: {shown}")


def _described(change: Difference) -> str:
    old, new = (each and _NOUNS.get(each.mode, "file") for each in change)
    if not (old and new):
        return f"new {new}" if new else f"deleted {old}"
    return f"changed {new}" if old.split()[-1] == new.split()[-1] else f"{old} → {new}"
