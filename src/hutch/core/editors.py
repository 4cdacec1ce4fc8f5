"""Editors and other SSH clients: their steps, and the folders in which they keep their servers."""

import re

LOG_IN, EDIT = "Log in over SSH", "Edit over SSH"
"""The explanations of their steps."""

SERVER_FOLDER = r"\.(?:(?:vscode|vscodium|cursor|windsurf)-server(?:-insiders)?|zed_server)"
_OWN_FILE = re.compile(rf"/(?:{SERVER_FOLDER}|\.local/share/zed)(?:/|$)")


def is_editors_own(path: str) -> bool:
    """Such as its logs, which change all the time and are nobody's work."""
    return bool(_OWN_FILE.search(path))
