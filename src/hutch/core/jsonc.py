"""Reading JSONC: JSON with comments and trailing commas."""

import json
import re
from collections.abc import Callable
from typing import Any

STRING = r'"(?:[^"\\\n]|\\.)*+"'
COMMENT = r"//[^\n]*|/\*.*?(?:\*/|\Z)"
_TRAILING_COMMA = r",(?=\s*+[\]}])"


def loads(text: str, parse_float: Callable[[str], object] = float) -> Any:
    """Raises `json.JSONDecodeError`, with the line and column that the fault has in `text`."""
    return json.loads(to_json(text), parse_float=parse_float, strict=False)


def to_json(text: str) -> str:
    """The text with spaces for its comments and trailing commas, so that no value moves."""
    for extension in (COMMENT, _TRAILING_COMMA):
        text = re.sub(
            rf"({STRING})|{extension}",
            lambda found: found[1] or re.sub(r"[^\n]", " ", found[0]),
            text,
            flags=re.DOTALL,
        )
    return text
