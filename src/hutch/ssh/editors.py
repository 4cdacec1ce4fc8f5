"""The command lines that open a folder of an SSH host in an editor."""

import os
import shutil
from urllib.parse import quote

from hutch.errors import InvalidInput, NotFound

_LIKE_CODE = ("code", "cursor", "code-insiders", "windsurf")
_LIKE_ZED = ("zed", "zeditor", "zedit", "zed-editor")
"""Distributions rename it, since ZFS has a daemon named zed."""
_SEARCHED = ("code", "cursor", "zed")


def find_editor(name: str | None) -> str:
    """The program's path. Without a name: the one in VISUAL or EDITOR, or else the first found."""
    if name and os.path.basename(name) not in (*_LIKE_CODE, *_LIKE_ZED):
        raise InvalidInput(
            f"Hutch does not know how to start {name!r} on an SSH host",
            hint=f"Choose one of {', '.join((*_LIKE_CODE, 'zed'))}, or connect it to ENV.hutch.",
        )
    preferred = (os.environ.get(each, "").partition(" ")[0] for each in ("VISUAL", "EDITOR"))
    known = [each for each in preferred if os.path.basename(each) in (*_LIKE_CODE, *_LIKE_ZED)]
    for wanted in [name] if name else [*known, *_SEARCHED]:
        for program in map(shutil.which, _LIKE_ZED[::-1] if wanted == "zed" else [wanted]):
            if program and not os.path.dirname(program).endswith("/sbin"):
                return program
    raise NotFound(
        f"there is no program {name!r}" if name else "none of code, cursor and zed is installed",
        hint="Put the editor's command on your PATH, or give its path to --editor.",
    )


def editor_command(program: str, host: str, folder: str) -> list[str]:
    place = host + quote(folder)
    if os.path.basename(program) in _LIKE_ZED:
        return [program, f"ssh://{place}"]
    return [program, "--folder-uri", f"vscode-remote://ssh-remote+{place}"]
