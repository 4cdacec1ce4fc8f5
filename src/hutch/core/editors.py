"""The folders in which editors keep their servers, in the home of the machine that they open."""

import re

SERVER_FOLDER = r"\.(?:(?:vscode|vscodium|cursor|windsurf)-server(?:-insiders)?|zed_server)"
_OWN_FILE = re.compile(rf"/(?:{SERVER_FOLDER}|\.local/share/zed)(?:/|$)")


def is_editors_own(path: str) -> bool:
    """Such as its logs, which change all the time and are nobody's work."""
    return bool(_OWN_FILE.search(path))
