"""Text from users and environments, made safe to show."""

import os
import re

# Everything that a terminal acts on, but for tab and newline; and the marks that reorder text.
_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_SURROGATES = re.compile("[\ud800-\udfff]")
_SEQUENCES = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\a\x1b\n]*(?:\a|\x1b\\))")
_SHOWN_BYTE = re.compile(r"\\x([89a-f][0-9a-f])")
_UNITS = ("B", "KB", "MB", "GB", "TB")


def printable(text: str) -> str:
    """Spell out control characters, so that no escape sequence reaches a terminal."""
    return _CONTROLS.sub(_spell_out, text.replace("\r\n", "\n"))


def valid_text(text: str) -> str:
    """Spell out the surrogates by which Python holds bytes that are not UTF-8, as `\\xNN`."""
    return text if text.isascii() else _SURROGATES.sub(_spell_out, text)


def _spell_out(found: re.Match[str]) -> str:
    code = ord(found[0])
    return f"\\x{code & 0xFF:02x}" if 0xDC80 <= code <= 0xDCFF else ascii(found[0])[1:-1]


def without_escapes(text: str) -> str:
    """A program's output with its colours and cursor moves dropped, not spelled out."""
    return printable(_SEQUENCES.sub("", text))


def printable_json(text: str) -> str:
    return _CONTROLS.sub(lambda found: f"\\u{ord(found[0]):04x}", text)


def one_line(text: str, width: int = 0) -> str:
    return shortened(printable(" ".join(text.split())), width)


def shortened(text: str, width: int) -> str:
    """At most `width` characters, with a mark if any were cut. A width of 0 keeps them all."""
    return text[: width - 1] + "…" if 0 < width < len(text) else text


def path_text(path: str | bytes) -> str:
    """A file name as valid Unicode, whatever bytes it has."""
    return os.fsencode(path).decode(errors="backslashreplace")


def path_from_text(text: str) -> str:
    """The file name that `path_text` shows as `text`."""
    return _SHOWN_BYTE.sub(lambda shown: os.fsdecode(bytes.fromhex(shown[1])), text)


def size_text(size: float) -> str:
    power = 0
    while size >= 1024 and power < len(_UNITS) - 1:
        size, power = size / 1024, power + 1
    return f"{size:.1f} {_UNITS[power]}" if power else f"{size:.0f} B"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}" + ("" if number == 1 else "s")
