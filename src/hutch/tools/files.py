"""Tools that read and change files."""

import codecs
from collections.abc import Iterator, Sequence
from typing import Annotated, NotRequired, TypedDict

from hutch.core.chunk_reader import ChunkReader
from hutch.core.editing import Edit
from hutch.core.file_views import SNIFFED_BYTES, UTF16_HINT, UTF16_MARKS, identify_binary, is_text
from hutch.core.records import Step
from hutch.core.text import counted, shortened, size_text, valid_text
from hutch.errors import InvalidInput
from hutch.sdk.environment import connection_of
from hutch.sdk.files import Match, stream_file
from hutch.tools.definition import Image, WithImage, about, tool
from hutch.tools.descriptions import branch, with_notes
from hutch.tools.pages import PAGE_BYTES
from hutch.tools.session import ToolContext

Target = Annotated[str, about("Absolute, or relative to the workspace.")]

_MAX_MATCHES = 200
_MAX_MATCH_LENGTH = 300
_MAX_FILES = 1000
# Models' APIs refuse more, and would then refuse every later turn of the conversation too.
_MAX_IMAGE_BYTES = 3_750_000
_MAX_IMAGE_SIDE = 8000


class Replacement(TypedDict):
    search_text: str
    replace_text: str
    replace_all: NotRequired[bool | None]
    which_match: NotRequired[str | None]


@tool("file_read", read_only=True)
def file_read(
    context: ToolContext,
    target_file: Target,
    should_read_entire_file: Annotated[bool, about("Ignore the range.")] = False,
    start_line_one_indexed_inclusive: Annotated[int, about("Default: the first.", ge=0)] = 0,
    end_line_one_indexed_inclusive: Annotated[int, about("Default: the last.", ge=0)] = 0,
) -> str | WithImage:
    """Read a file, a range of its lines, or an image. A long file says where to read on."""
    first, last = start_line_one_indexed_inclusive or 1, end_line_one_indexed_inclusive or None
    if should_read_entire_file:
        first, last = 1, None
    if last is not None and last < first:
        raise InvalidInput(f"the range ends at line {last}, before its start at line {first}")

    def show(chunks: Iterator[bytes]) -> str | WithImage:
        file = ChunkReader(chunks)
        if not is_text(file.peek(SNIFFED_BYTES)):
            return _not_text(valid_text(target_file), file)
        return context.session.pager.shorten_parts(_page_of_lines(target_file, file, first, last))

    return stream_file(connection_of(context.env), target_file, show)


def _not_text(path: str, file: ChunkReader) -> str | WithImage:
    start = file.peek(_MAX_IMAGE_BYTES)
    media_type, pixels = identify_binary(path, file)
    size = file.finish().size
    if start.startswith(UTF16_MARKS):
        return f"{path} starts with UTF-16's byte order mark, and cannot be shown. {UTF16_HINT}"
    facts = f"{media_type}, {size_text(size)}"
    if not pixels:
        return f"{path} is a binary file ({facts}), and cannot be shown. Inspect it with a command."
    text = f"{path} is an image ({facts}, {pixels[0]}x{pixels[1]})."
    if size > _MAX_IMAGE_BYTES or max(pixels) > _MAX_IMAGE_SIDE:
        return (
            f"{text} To see it, make a copy under {size_text(_MAX_IMAGE_BYTES)} and "
            f"{_MAX_IMAGE_SIDE} pixels a side with a command."
        )
    return WithImage(text, Image(media_type, start))


def _page_of_lines(path: str, file: ChunkReader, first: int, last: int | None) -> Iterator[bytes]:
    """The first line however long it is, those that fit after it, and the notes."""
    file.skip_past(b"\n", first - 1)
    shown, rest = 0, None
    for part in _line_parts(file):
        shown += len(part)
        yield part
    number = first
    while number != last and (line := file.readline(PAGE_BYTES)):
        number += 1
        line = line.decode(errors="backslashreplace").encode()
        if (shown := shown + len(line)) > PAGE_BYTES:
            rest = number
            break
        yield line
    totals = file.finish()
    if first > max(totals.lines, 1):
        raise InvalidInput(f"{path} has only {counted(totals.lines, 'line')}")
    if rest is not None:
        yield (
            f"\n[Lines {first}-{rest - 1} of {totals.lines}. Read on with "
            f"start_line_one_indexed_inclusive={rest} and should_read_entire_file=false.]"
        ).encode()
    if not totals.is_utf8:
        yield (
            b"\n[This file is not UTF-8. Each \\xNN stands for one byte, also in "
            b"environment_file_edit. environment_file_write would not keep those bytes.]"
        )


def _line_parts(file: ChunkReader) -> Iterator[bytes]:
    decoder = codecs.getincrementaldecoder("utf-8")("backslashreplace")
    is_last = False
    while not is_last:
        part = file.readline(PAGE_BYTES)
        is_last = not part or part.endswith(b"\n")
        yield decoder.decode(part, final=is_last).encode()


@tool("file_list", read_only=True)
def file_list(
    context: ToolContext,
    path: Target,
    glob: Annotated[
        str, about("List matching files at any depth instead, such as *.{ts,tsx} or src/**/*.py.")
    ] = "",
) -> str:
    """List one folder. The names of folders end in /. A glob skips what git ignores."""
    entries = context.env.list_files(path or ".", glob=glob or None, limit=_MAX_FILES + 1)
    names = [entry.name + "/" * (entry.kind == "folder") for entry in entries]
    if not glob:
        return "\n".join(names)
    if len(names) > _MAX_FILES:
        names[_MAX_FILES:] = ["[There are more. Narrow the path or the glob.]"]
    return "\n".join(names) or "No file matches."


@tool("file_write")
def file_write(
    context: ToolContext, target_file: Target, contents: Annotated[str, about("The whole text.")]
) -> str:
    """Create or replace a file, and the folders above it."""
    step = context.env.write(target_file, contents, explanation=context.explanation)
    return _confirmation(context, target_file, "written", step)


@tool("file_edit")
def file_edit(
    context: ToolContext,
    target_file: Target,
    search_text: Annotated[str | None, about("The exact text to find.")] = None,
    replace_text: Annotated[str | None, about("What takes its place.")] = None,
    which_match: Annotated[str, about("With several matches: the ID that the error gave.")] = "",
    replace_all: Annotated[bool, about("Replace every match.")] = False,
    edits: Annotated[
        Sequence[Replacement], about("Instead of the above: several edits, in order, all or none.")
    ] = (),
) -> str:
    """Replace text in a file. Its line ends and all other bytes are kept."""
    if edits and (search_text or replace_text or which_match):
        raise InvalidInput(
            "`edits` takes the place of `search_text`, `replace_text` and `which_match`",
            hint="Put every edit in `edits`.",
        )
    if not edits:
        if search_text is None or replace_text is None:
            missing = "search_text" if search_text is None else "replace_text"
            raise InvalidInput(
                f"bad arguments: missing `{missing}`",
                hint="Give `search_text` and `replace_text`, or `edits`.",
            )
        edits = [
            Replacement(search_text=search_text, replace_text=replace_text, which_match=which_match)
        ]
    wanted = [
        Edit(
            each["search_text"],
            each["replace_text"],
            replace_all if (own := each.get("replace_all")) is None else own,
            each.get("which_match") or None,
        )
        for each in edits
    ]
    step = context.env.edit_many(target_file, wanted, explanation=context.explanation)
    return _confirmation(context, target_file, "edited", step)


@tool("file_delete")
def file_delete(context: ToolContext, target_file: Target) -> str:
    """Delete a file, or a folder with all that is in it."""
    step = context.env.delete_file(target_file, explanation=context.explanation)
    return _confirmation(context, target_file, "deleted", step)


@tool("search", read_only=True)
def search(
    call: ToolContext,
    pattern: Annotated[str, about("A regular expression.")],
    path: Annotated[str, about("A file or folder. Default: the workspace.")] = ".",
    glob: Annotated[str, about("Only files that match, such as *.py.")] = "",
    ignore_case: bool = False,
    context: Annotated[int, about("Lines to show around each match, up to 100.", ge=0)] = 0,
) -> str:
    """Find lines in the text files that git does not ignore. Gives PATH:LINE:TEXT."""
    matches = call.env.search(
        pattern,
        path or ".",
        glob=glob or None,
        ignore_case=ignore_case,
        context=context,
        limit=_MAX_MATCHES + 1,
    )
    lines = _grep_lines(matches[:_MAX_MATCHES], separated=bool(context))
    if len(matches) > _MAX_MATCHES:
        lines.append("[There are more. Narrow the pattern, the path or the glob.]")
    return "\n".join(lines) or "No line matches."


def _grep_lines(matches: Sequence[Match], *, separated: bool) -> list[str]:
    """As grep prints them: each line once, and `-` around the number of a line of context."""
    hits = {(each.path, each.line) for each in matches}
    texts = {
        (each.path, number): text
        for each in matches
        for number, text in enumerate(
            [*each.before, each.text, *each.after], each.line - len(each.before)
        )
    }
    lines: list[str] = []
    for (path, number), text in texts.items():
        if separated and lines and (path, number - 1) not in texts:
            lines.append("--")
        mark = ":" if (path, number) in hits else "-"
        lines.append(f"{path}{mark}{number}{mark}{shortened(text, _MAX_MATCH_LENGTH)}")
    return lines


def _confirmation(context: ToolContext, path: str, verb: str, step: Step) -> str:
    where = "committed to" if step.commit else "with no new commit on"
    line = f"File {path} {verb} successfully in step {step.step}, {where} {branch(context.env)}."
    return with_notes(line, step)
