"""What the editor is shown after a turn: the files that changed, and what to do with them."""

import os
import posixpath
import re

from acp.schema import (
    AgentMessageChunk,
    ContentToolCallContent,
    FileEditToolCallContent,
    TextContentBlock,
    ToolCallStart,
)

from hutch.core.text import counted, one_line
from hutch.sdk.changes import Changes, interdiff
from hutch.sdk.diffs import ChangedFile, Diff
from hutch.sdk.environment import Environment

Update = AgentMessageChunk | ToolCallStart

_MAX_FILES = 50
_MAX_FILE_SIZE = 256 << 10
_MAX_NOTES = 5


def message(text: str) -> AgentMessageChunk:
    """From Hutch, in a paragraph of its own among the agent's text."""
    content = TextContentBlock(type="text", text=f"\n\n**Hutch:** {text}\n\n")
    return AgentMessageChunk(session_update="agent_message_chunk", content=content)


def literal(text: str) -> str:
    """Editors render Markdown, in which a file's name could be a link or an image."""
    return re.sub(r"[\\`*_\[\]<>!&]", r"\\\g<0>", one_line(text, 1000))


def report(
    env: Environment, before: Changes, first_step: int, root: str, failure: str
) -> list[Update]:
    """`root` is the checkout's folder, as the editor names it. It shows `failure` by itself."""
    after, updates = env.changes(), list[Update]()
    if files := (diff := interdiff(before, after)).files:
        content = [_content(diff, file, root) for file in files[:_MAX_FILES]]
        if rest := files[_MAX_FILES:]:
            content.append(_text(f"And {counted(len(rest), 'more file')}."))
        updates.append(
            ToolCallStart(
                session_update="tool_call",
                tool_call_id=f"hutch-{os.urandom(6).hex()}",
                title=f"{counted(len(files), 'file')} changed in {env.id}",
                kind="edit",
                status="completed",
                content=[*content],
            )
        )
    notes = dict.fromkeys(note for step in env.steps(first_step) for note in step.notes)
    lines = [
        literal(note) for note in list(notes)[-_MAX_NOTES:] if one_line(note, 300) not in failure
    ]
    if files and (pending := after.files):
        lines.append(
            f"{env.id} has changes to {counted(len(pending), 'file')} that your checkout lacks. "
            f"`hutch diff {env.id}` shows them, and `hutch apply {env.id}` or "
            f"`hutch merge {env.id}` takes them."
        )
    return [*updates, message("\n\n".join(lines))] if lines else updates


def _content(
    diff: Diff, file: ChangedFile, root: str
) -> FileEditToolCallContent | ContentToolCallContent:
    hunk = diff.hunks(file.path)[-1]
    if max(hunk.old_size or 0, hunk.new_size or 0) > _MAX_FILE_SIZE:
        return _text(f"{literal(file.path)}: {file.change}, and too large to show")
    old = None if file.change == "added" else diff.read(file.path, "old")
    new = b"" if file.change == "deleted" else diff.read(file.path)
    if not hunk.lines:
        return _text(f"{literal(file.path)}: {hunk.heading}")
    return FileEditToolCallContent(
        type="diff",
        path=posixpath.join(root, file.path),
        old_text=None if old is None else old.decode(errors="replace"),
        new_text=new.decode(errors="replace"),
    )


def _text(text: str) -> ContentToolCallContent:
    return ContentToolCallContent(type="content", content=TextContentBlock(type="text", text=text))
