"""A prompt's blocks, for the record and for an agent that takes only some kinds."""

import re
from collections.abc import Sequence

from hutch.acp.paths import Json


def prompt_text(blocks: Sequence[Json]) -> str:
    """Attachments are only named."""
    return "\n".join(
        block["text"] if block["type"] == "text" else f"[{_name(block)}]" for block in blocks
    )


def is_command(blocks: Sequence[Json]) -> bool:
    """Such as `/compact`. An agent would take anything that is added for its arguments."""
    return bool(re.match(r"/[\w:.-]+(\s|$)", prompt_text(blocks[:1])))


def supported(block: Json, capabilities: Json) -> Json | None:
    """The block in a form that the agent takes, if there is one."""
    if block["type"] in ("image", "audio"):
        return block if capabilities.get(block["type"]) else None
    if block["type"] != "resource" or capabilities.get("embeddedContext"):
        return block
    if text := block["resource"].get("text"):
        return {"type": "text", "text": f"{_name(block)}:\n{text}"}
    return {"type": "resource_link", "uri": _name(block), "name": _name(block)}


def _name(block: Json) -> str:
    return str(block.get("resource", block).get("uri") or block["type"])
