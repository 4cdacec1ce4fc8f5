"""Which effects of recorded steps matter, and which reach beyond the environment."""

import re
from collections.abc import Iterable, Iterator, Sequence

from hutch.core.config import Config
from hutch.core.paths import is_within
from hutch.core.records import FileChange, NetworkAttempt, Step, StepKind
from hutch.core.scrubbing import MASK
from hutch.core.summaries import address, is_cut, short_list
from hutch.records.packages import package_call
from hutch.records.scripts import normalized_command, script_of, simple_commands

# Scratch space, caches, logs and locks: their contents hold times, ids and arbitrary orderings.
_VOLATILE = re.compile(
    r"""^/(tmp|run|var/(tmp|run|log|cache|lib/apt/lists))(/|$)
    | ^/var/lib/(dpkg|apt)/(.*-old|.*lock.*|triggers/.*|updates/.*)$
    | /(\.git|__pycache__|\.cache|\.npm|\.\w+_cache|\.hypothesis|\.fingerprint|incremental)(/|$)
    | /\.\w*(history|hsts|lesshst|viminfo|coverage)$
    | \.(pyc|log|pid)$""",
    re.VERBOSE,
)
# What installers note about their own runs: times, and digests of files that hold times. The
# packages' own files are compared, so a real difference still shows.
_BOOKKEEPING = re.compile(
    r"""\.dist-info/(RECORD|uv_cache\.json|uv_build\.json)$
    | /node_modules/(\.modules\.yaml|\.pnpm-workspace-state[^/]*|\.yarn-(integrity|state\.yml))$
    | /(pnpm/store|\.pnpm-store)/v\d+/(index/|index\.db|projects/|files/.*-index\.json$)
    | /pnpm/pnpm-state\.json$
    | /\.?cargo/(\.global-cache|\.package-cache[^/]*|registry/index/.*)$
    | /target/(\.rustc_info\.json|.*/deps/lib[^/]*\.rlib)$""",
    re.VERBOSE,
)
_READING_METHODS = ("GET", "HEAD", "OPTIONS")
_SENDING_OPTION = re.compile(
    r"-[a-zA-Z]*[deFTXK]|--(body|config|data|execute|expand|form|json|method|post|request|upload)"
)
_PUBLISHING = frozenset(
    {"deploy", "publish", "push", "send-email", "send-pack", "unpublish", "upload"}
)
_OFFLINE_PROGRAMS = frozenset(
    [
        "[",
        "cat",
        "cc",
        "cd",
        "chmod",
        "cp",
        "cut",
        "dpkg",
        "echo",
        "export",
        "false",
        "g++",
        "gcc",
        "grep",
        "gunzip",
        "head",
        "ln",
        "ls",
        "mkdir",
        "mv",
        "printf",
        "pwd",
        "rm",
        "sed",
        "set",
        "sha256sum",
        "sleep",
        "sort",
        "tail",
        "tar",
        "tee",
        "test",
        "touch",
        "true",
        "unzip",
        "venv",
        "wc",
        "which",
    ]
)


def steps_in_effect(steps: Iterable[Step]) -> list[Step]:
    """The steps that led to the newest state: without rewinds, and without what they undid."""
    by_number: dict[int, Step] = {}
    parents: dict[int, int | None] = {}
    newest: int | None = None
    for step in steps:
        by_number[step.step] = step
        target = step.details.get("step") if step.kind == StepKind.REWIND else None
        parents[step.step] = target if target in parents else newest
        newest = step.step
    chain = []
    while newest is not None:
        chain.append(by_number[newest])
        newest = parents[newest]
    return [step for step in reversed(chain) if step.kind != StepKind.REWIND]


def is_reconfiguration(step: Step) -> bool:
    """A change of image, set-up or variables."""
    return step.kind == StepKind.CONFIG and "image" in step.details


def is_rebuild(step: Step) -> bool:
    """A reconfiguration that kept only the workspace."""
    return is_reconfiguration(step) and step.details.get("rebuilt", True)


def has_secrets(config: Config) -> bool:
    return bool(config.secrets or config.databases)


def is_masked(step: Step, input: bytes = b"") -> bool:
    """Whether a secret may be masked in the command. A shell would expand the mask as a glob."""
    return MASK in input or MASK.decode() in repr((step.argv, step.details))


def changed_files(step: Step, workdir: str) -> Iterator[FileChange]:
    """All that a step lists, by absolute path."""
    yield from (FileChange(f"{workdir}/{each.path}", each.change) for each in step.files)
    yield from step.other_files


def significant_changes(step: Step, workdir: str) -> list[FileChange]:
    """The changes that are worth reproducing. What git tracks always is."""
    tracked = len(step.files)
    return [
        each
        for number, each in enumerate(changed_files(step, workdir))
        if number < tracked or not _is_noise(_with_neutral_workdir(workdir, each.path))
    ]


def outside_writes(step: Step) -> list[str]:
    """What the step changed, or may have changed, beyond its environment."""
    attempts = [each for each in step.network if each.allowed and not each.reason]
    found = [
        f"sent {each.method} to {address(each)}{each.path or ''}"
        for each in attempts
        if each.method and not _is_read(each)
    ]
    found += [
        f"ran on {query.database}: {query.sql}"
        for query in step.queries
        if query.allowed and not _is_reading_sql(query.sql)
    ]
    encrypted = [address(each) for each in attempts if not each.method]
    if encrypted and not _only_downloads(step):
        found.append(f"may have sent data to {short_list(list(dict.fromkeys(encrypted)), 4)}")
    if is_cut(step, "queries", "network"):
        found.append("made more requests than its record lists")
    return found


def _is_noise(path: str) -> bool:
    return bool(_VOLATILE.search(path) or _BOOKKEEPING.search(path))


def _with_neutral_workdir(workdir: str, path: str) -> str:
    # A workspace under /tmp must not count as scratch space.
    return "/workspace" + path.removeprefix(workdir) if is_within(path, workdir) else path


def _is_read(attempt: NetworkAttempt) -> bool:
    # Git fetches with a POST.
    return attempt.method in _READING_METHODS or (attempt.path or "").endswith("/git-upload-pack")


def _is_reading_sql(sql: str) -> bool:
    # Imported on first use: the parser is slow to import.
    from hutch.core.sql.reads import is_surely_a_read

    return not sql.endswith("…") and is_surely_a_read(sql)  # The record cuts long statements.


def _calls(step: Step) -> list[list[str]]:
    argv = step.argv or []
    if (script := script_of(argv)) is not None:
        return simple_commands(script)
    return [words] if (words := normalized_command(argv)) else []


def _only_downloads(step: Step) -> bool:
    if not step.argv or any("$(" in word or "`" in word for word in step.argv):
        return False
    # An alias of git or a package's script shows only in what it started.
    started = filter(None, (normalized_command(each.argv) for each in step.processes))
    return all(map(_is_harmless, _calls(step))) and not any(map(_sends, started))


def _sends(words: Sequence[str]) -> bool:
    if words[0] in ("curl", "wget"):
        return any(_SENDING_OPTION.match(word) for word in words[1:])
    return not _PUBLISHING.isdisjoint(words)


def _is_harmless(words: Sequence[str]) -> bool:
    if words[0] in ("curl", "git", "wget"):
        return not _sends(words)
    if words[0] in (".", "source"):
        return words[-1].endswith("/bin/activate")
    return words[0] in _OFFLINE_PROGRAMS or package_call(words) is not None
