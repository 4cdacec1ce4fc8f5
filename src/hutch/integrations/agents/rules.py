"""The instructions for agents, and the block that holds them in an agent's rules file."""

import re
from pathlib import Path

from hutch.errors import ConfigError

RULES = """\
Do all file and shell work in an environment, through Hutch's `environment_*` tools. An \
environment is a container with a git branch of its own: what you change there reaches the user's \
checkout only when they take it.

- Start a task with `environment_create`, and follow the `instructions` that it returns.
- Every change is recorded for you, so you need not commit. Git works as in any clone, and the \
user can keep the commits that you make. Do not push. The user gets the files as you leave them, \
so leave no work in a stash or on another branch.
- `environment_sync` brings in the user's newer commits. Resolve its conflicts before you finish.
- Give each step a short `explanation`. The user reads it in the log.
- If a result says that something is refused, paused or over budget, tell the user. Only they can \
change that, so do not look for a way around it.
- When you finish, tell the user how to see your work: `hutch log ID`, `hutch diff ID` and \
`hutch checkout ID`."""

GEMINI_POLICY = ".gemini/policies/hutch.toml"

# An agent that runs inside reads the same files.
_INSIDE = """\
- If you do not have these tools and the folder `/.hutch` exists, you are inside an environment \
already. Use your own tools."""

# Several agents read one file, so the block names them, and is removed with the last one.
_OPENING = "<!-- hutch-rules:"
_CLOSING = "<!-- /hutch-rules -->"
_BLOCK = re.compile(rf"^{_OPENING}([\w ]*)-->\r?$.*?^{_CLOSING}\r?$\n?", re.M | re.S)


def has_rules(path: Path) -> bool:
    return path.is_file() and _OPENING.encode() in path.read_bytes()


def has_other_text(path: Path) -> bool:
    return path.is_file() and bool(without_rules(path.read_text("utf-8", "replace")).strip())


def with_rules(path: Path, text: str, agent: str, *, wanted: bool, front_matter: str = "") -> str:
    block = _BLOCK.search(text)
    if (text.count(_OPENING), text.count(_CLOSING)) != ((1, 1) if block else (0, 0)):
        raise ConfigError(
            f"the marks around Hutch's rules in {path} are damaged",
            hint="Delete those rules and their marks, then try again. Nothing was changed.",
        )
    readers = set(block[1].split() if block else ()) - {agent} | ({agent} if wanted else set())
    if not readers:
        return without_rules(text, front_matter)
    rules = f"{_OPENING} {' '.join(sorted(readers))} -->\n{RULES}\n{_INSIDE}\n{_CLOSING}\n"
    if block is None:
        start = (text or front_matter).removesuffix("\n")
        return f"{start}\n\n{rules}" if start else rules
    return text[: block.start()] + rules + text[block.end() :]


def without_rules(text: str, front_matter: str = "") -> str:
    if not (block := _BLOCK.search(text)):
        return text
    before, after = text[: block.start()], text[block.end() :]
    rest = (before.removesuffix("\n") if before.endswith("\n\n") else before) + after
    return "" if rest == front_matter else rest
