"""Tools that read and change files."""

import io
from typing import Annotated

from hutch.core.records import Step
from hutch.core.text import counted
from hutch.errors import InvalidInput
from hutch.tools.definition import about, tool
from hutch.tools.descriptions import branch, with_notes
from hutch.tools.pages import PAGE_BYTES
from hutch.tools.session import ToolContext

Target = Annotated[str, about("Absolute, or relative to the workspace.")]

_MAX_MATCHES = 200
_MAX_MATCH_LENGTH = 300


@tool("file_read", read_only=True)
def file_read(
    context: ToolContext,
    target_file: Target,
    should_read_entire_file: Annotated[bool, about("Ignore the range.")] = False,
    start_line_one_indexed_inclusive: Annotated[int, about("Default: the first.", ge=0)] = 0,
    end_line_one_indexed_inclusive: Annotated[int, about("Default: the last.", ge=0)] = 0,
) -> str:
    """Read a file, or a range of its lines. A long one says where to read on."""
    first, last = start_line_one_indexed_inclusive or 1, end_line_one_indexed_inclusive or None
    if should_read_entire_file:
        first, last = 1, None
    if last is not None and last < first:
        raise InvalidInput(f"the range ends at line {last}, before its start at line {first}")
    shown = bytearray()
    number, rest = 0, None
    for number, line in enumerate(io.BytesIO(context.env.read_bytes(target_file)), 1):
        if number >= first and rest is None:
            if shown and len(shown) + len(line) > PAGE_BYTES:
                rest = number
            else:
                shown += line
                if number == last:
                    break
    if first > max(number, 1):
        raise InvalidInput(f"{target_file} has only {counted(number, 'line')}")
    text = shown.decode(errors="replace")
    if rest is None:
        return text
    return (
        f"{text}\n[Lines {first}-{rest - 1} of {number}. Read on with "
        f"start_line_one_indexed_inclusive={rest} and should_read_entire_file=false.]"
    )


@tool("file_list", read_only=True)
def file_list(context: ToolContext, path: Target) -> str:
    """List one folder. The names of folders end in /."""
    entries = context.env.list_files(path or ".")
    return "\n".join(entry.name + "/" * (entry.kind == "folder") for entry in entries)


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
    search_text: Annotated[str, about("The exact text to find.")],
    replace_text: Annotated[str, about("What takes its place.")],
    which_match: Annotated[str, about("With several matches: the ID that the error gave.")] = "",
) -> str:
    """Replace one piece of text in a file."""
    step = context.env.edit(
        target_file,
        search_text,
        replace_text,
        which_match=which_match or None,
        explanation=context.explanation,
    )
    return _confirmation(context, target_file, "edited", step)


@tool("file_delete")
def file_delete(context: ToolContext, target_file: Target) -> str:
    """Delete a file, or a folder with all that is in it."""
    step = context.env.delete_file(target_file, explanation=context.explanation)
    return _confirmation(context, target_file, "deleted", step)


@tool("search", read_only=True)
def search(
    context: ToolContext,
    pattern: Annotated[str, about("A regular expression.")],
    path: Annotated[str, about("A file or folder. Default: the workspace.")] = ".",
    glob: Annotated[str, about("Only files that match, such as *.py.")] = "",
    ignore_case: bool = False,
) -> str:
    """Find lines in the text files that git does not ignore. Gives PATH:LINE:TEXT."""
    matches = context.env.search(
        pattern, path or ".", glob=glob or None, ignore_case=ignore_case, limit=_MAX_MATCHES + 1
    )
    lines = [f"{each.path}:{each.line}:{each.text[:_MAX_MATCH_LENGTH]}" for each in matches]
    if len(lines) > _MAX_MATCHES:
        lines[_MAX_MATCHES:] = ["[There are more. Narrow the pattern, the path or the glob.]"]
    return "\n".join(lines) or "No line matches."


def _confirmation(context: ToolContext, path: str, verb: str, step: Step) -> str:
    where = "committed to" if step.commit else "with no new commit on"
    line = f"File {path} {verb} successfully in step {step.step}, {where} {branch(context.env)}."
    return with_notes(line, step)
