"""Telling the parts of a command line that edit the project from those that set up the system.

A record says what the whole step changed, and not which part did. So where a step changed tracked
files, a part counts as set-up only if something shows that it is.
"""

import posixpath
import re
from collections.abc import Sequence
from fnmatch import fnmatchcase

from hutch.core.paths import is_within
from hutch.core.records import Step
from hutch.records.packages import package_call
from hutch.records.promotion.manifests import edits_manifest, installs_manifest, is_lock_file
from hutch.records.scripts import simple_commands

REDIRECTION = re.compile(r"""\s*[12&]?>>?\s*['"]?([^\s;&|<>'"]+)['"]?""")

_EDITOR = re.compile(
    r"""((uvx|npx|bunx|(uv|poetry|pnpm|npm|yarn|bundle|pipx)(\ (run|exec|dlx))?)(\ -\S+)*\ )?
    ( (black|isort|yapf|autopep8|autoflake|pyupgrade|prettier|gofmt|goimports|rustfmt|patch)(\ |$)
    | (clang-format|pre-commit\ run|git\ (add|am|apply|checkout|commit|mv|restore|rm|stash))(\ |$)
    | (\S+\ )?(fmt|format|fix)(\ |$)
    | .*\ --(fix|write)(\ |$)
    | (sed|perl)\ (.*\ )?(-[a-zA-Z]*i|--in-place)
    )""",
    re.VERBOSE | re.DOTALL,
)
_FILE_TOOL = re.compile(
    "chmod|chown|cp|curl|git|gunzip|install|ln|mkdir|mv|patch|perl|rm|sed|tar|tee|touch|unzip"
    "|venv|virtualenv|wget"
)
"""Programs that write only where their arguments say."""
_WRITES_LAST_ARGUMENT = ("cp", "install", "ln")
_NO_EDITOR = re.compile(
    r"""(\.|\[|cat|cd|echo|export|false|fi|grep|head|ls|printf|pwd|set|source|tail|test|true|which
    | add(user|group)|(user|group)(add|mod)|corepack|dpkg|ldconfig|locale-gen|rustup|update-\S+
    | uv\ venv | \S+(\ \S+)?\ install)(\ |$)""",
    re.VERBOSE,
)


def may_edit_source(part: str, step: Step, folder: str, workdir: str) -> bool:
    """`part` is a part of the step's script, which starts in `folder`."""
    tracked = [f"{workdir}/{each.path}" for each in step.files if not is_lock_file(each.path)]
    others = [each.path for each in step.other_files]

    def names(words: Sequence[str], paths: Sequence[str]) -> bool:
        patterns = (each for word in words for each in _patterns(word, folder, workdir))
        return any(
            fnmatchcase(path, each) or fnmatchcase(path, f"{each}/*")
            for each in patterns
            for path in paths
        )

    def is_edit(words: list[str]) -> bool:
        if package_call(words) or installs_manifest(words):
            return edits_manifest(words, step)
        line, is_file_tool = " ".join(words), _FILE_TOOL.fullmatch(words[0])
        targets = words[-1:] if words[0] in _WRITES_LAST_ARGUMENT else words[1:]
        if is_file_tool and names(targets, tracked):
            return True
        reads_patch = words[0] == "patch" or words[:2] in (["git", "apply"], ["git", "am"])
        if is_file_tool and not reads_patch and names(targets, others):
            return False
        if not is_within(folder, workdir) and workdir not in line:
            return False
        if _EDITOR.match(line):
            return True
        is_piped_installer = re.match(r"(curl|wget)\s.*\|", part) and re.match(
            "(ba)?sh|curl|wget", line
        )
        return bool(tracked) and not (_NO_EDITOR.match(line) or is_piped_installer)

    def is_tracked(target: str) -> bool:
        """Also if the step wrote what the file held already."""
        is_inside = any(is_within(each, workdir) for each in _patterns(target, folder, workdir))
        return names([target], tracked) or (is_inside and not names([target], others))

    written = REDIRECTION.findall(_without_quoted_signs(part))
    return any(map(is_tracked, written)) or any(map(is_edit, simple_commands(part)))


def _without_quoted_signs(part: str) -> str:
    """The `>` of `pip install 'a>=1'` redirects nothing."""
    return re.sub(r"""'[^']*'|"[^"]*\"""", lambda quoted: quoted[0].replace(">", " "), part)


def _patterns(word: str, folder: str, workdir: str) -> list[str]:
    """The paths that a word may name, but no folder as wide as the workspace."""
    word = word.partition("=")[2] if word.startswith("-") else word
    start, _, rest = word.rstrip("/").partition("/")
    if start in ("~", "$HOME", "${HOME}"):
        return [f"/root/{rest}", f"/home/*/{rest}"]
    if start.startswith("$"):
        return [f"*/{rest}"]
    path = posixpath.normpath(posixpath.join(folder, word))
    return [] if is_within(workdir, path) or not word else [path]
