from hutch.wire.channel import Channel
from hutch.wire.messages.commands import Peek
from hutch.worker.handlers import handles
from hutch.worker.worker import Worker


@handles(Peek)
def peek(worker: Worker, request: Peek, channel: Channel) -> str:
    drafts = list(worker.environment(request).jobs.values())
    foreground = [draft for draft in drafts if draft.record.kind == "command"]
    return foreground[-1].transcript.excerpt.text() if foreground else ""
