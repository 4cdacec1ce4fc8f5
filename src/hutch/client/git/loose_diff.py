"""The patch of recent work, with a single run of git.

New commits are loose objects, which can be read here in less time than git takes to start. They
show whether the user has taken nothing and has left the environment's files alone. Where they do
not, or something is packed, the answer is None and `plain_work` goes on.
"""

import os
import re
import zlib
from functools import cache

from hutch.client.git import plain_work, ref_files
from hutch.client.git.fetched_branch import FetchedBranch
from hutch.client.git.file_merges import Version
from hutch.client.git.receipts import TRAILER
from hutch.client.git.refs import APPLIED, applied_ref
from hutch.client.git.repository import Repository
from hutch.client.git.trees import FOLDER_MODE, Entry, parse_difference, parse_tree, run_diff
from hutch.client.git.working_files import are_exactly

_MAX_COMMITS = 200
_MAX_BYTES = 1 << 20
_MAX_ENTRIES = 1000
"""Git's limit for finding renames, towards which the folders that are listed here would count."""


class _Unreadable(Exception):
    """The object is packed, very large or damaged."""


def untaken_patch(branch: FetchedBranch, *options: str) -> bytes | None:
    """The patch from the branch's base to its tip, if that is exactly what is pending."""
    repository, base, head = branch.repository, branch.base, branch.head
    if not head or base.dirty or plain_work.may_be_sparse(repository):
        return None
    try:
        steps, users = (_line_of(repository, each, base.commit) for each in (branch.tip, head))
        if not steps or users is None or _may_be_taken(branch, steps, users):
            return None
        arguments = ("-t", "-z", "--raw", *options, base.commit, branch.tip, "--")
        done = run_diff(repository, *arguments, variables=plain_work.REPORT_SETTINGS, check=False)
        if done.returncode or plain_work.may_have_filters(done.stderr):
            return None
        listed, _, patch = done.stdout.partition(b"\0\0")
        files, folders = _old_entries(os.fsdecode(listed))
        is_untouched = (
            len(files) + len(folders) <= _MAX_ENTRIES
            and are_exactly(repository, files)
            and (not users or _has_all(repository, _field(users[head], "tree")[0], files, folders))
        )
    except _Unreadable:
        return None
    return patch if is_untouched else None


def _line_of(repository: Repository, commit: str, start: str) -> dict[str, bytes] | None:
    """The commits after `start`, unless there is a merge among them."""
    line: dict[str, bytes] = {}
    while commit != start:
        line[commit] = _read(repository, commit)
        parents = _field(line[commit], "parent")
        if len(parents) != 1 or parents[0] in line or len(line) > _MAX_COMMITS:
            return None
        (commit,) = parents
    return line


def _may_be_taken(branch: FetchedBranch, steps: dict[str, bytes], users: dict[str, bytes]) -> bool:
    """Without such evidence, a change that the environment took back cannot be pending."""
    repository = branch.repository
    receipts = ref_files.read_loose_folder(repository.common_folder, APPLIED)
    if receipts is None or applied_ref(branch.env) in receipts:
        return True
    given = [tip for oid in receipts.values() for tip in _field(_read(repository, oid), "parent")]
    is_named = any(f"{TRAILER}: {branch.env}".encode() in text for text in users.values())
    return is_named or not steps.keys().isdisjoint([*given, *users])


def _old_entries(listed: str) -> tuple[dict[str, Version], dict[str, Version]]:
    """The files and the folders that git's raw output names, as they were before."""
    files: dict[str, Version] = {}
    folders: dict[str, Version] = {}
    fields = iter(listed.split("\0") if listed else ())
    for header in fields:
        old, new = parse_difference(header)
        is_folder = any(each and int(each.mode) == int(FOLDER_MODE) for each in (old, new))
        entries = folders if is_folder else files
        entries[next(fields)] = Entry(FOLDER_MODE, old.oid) if old and is_folder else old
        if header.split()[-1].startswith("R"):
            entries[next(fields)] = None
    return files, folders


def _has_all(
    repository: Repository, tree: str, files: dict[str, Version], folders: dict[str, Version]
) -> bool:
    """Whether a tree has these files. A folder that is one of `folders` need not be read."""
    listing = cache(lambda oid: parse_tree(repository, _read(repository, oid)))

    def has(path: str) -> bool:
        entry: Version = Entry(FOLDER_MODE, tree)
        names = path.split("/")
        for depth, name in enumerate(names):
            if depth and entry == folders["/".join(names[:depth])]:
                return True
            if not entry or entry.mode != FOLDER_MODE:
                return False
            entry = listing(entry.oid).get(name)
        return entry == files[path]

    return all(map(has, files))


def _field(commit: bytes, name: str) -> list[str]:
    header = commit.partition(b"\nauthor ")[0].decode("latin-1")
    return re.findall(f"(?m)^{name} ([0-9a-f]+)$", header)


def _read(repository: Repository, oid: str) -> bytes:
    inflater = zlib.decompressobj()
    try:
        with open(f"{repository.common_folder}/objects/{oid[:2]}/{oid[2:]}", "rb", 0) as file:
            contents = inflater.decompress(file.readall(), _MAX_BYTES)
    except (OSError, zlib.error):
        raise _Unreadable from None
    if not inflater.eof:
        raise _Unreadable
    return contents.partition(b"\0")[2]
