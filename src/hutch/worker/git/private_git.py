"""Writing the .git that an environment sees. No git outside ever opens it as a repository."""

import re
from pathlib import Path

from hutch.core.environments import Base, Identity
from hutch.worker.git.bare import SHA256_CONFIG, lines
from hutch.worker.git.lfs import CLEAN_FILTER
from hutch.worker.git.store import Store

BORROWED_OBJECTS = "/.hutch/objects"

_PLAIN_BRANCH = re.compile(r"(?!HEAD\Z)\w[\w-]*(?:[./]\w[\w-]*)*(?<!\.lock)", re.ASCII)
# An overlay changes inode numbers and change times, so the index must not rely on them.
_CONFIG = """\
[core]
\trepositoryformatversion = {version}
\tcheckStat = minimal
\ttrustctime = false
[gc]
\tauto = 0
[user]
\tname = {name}
\temail = {email}
[filter "lfs"]
\tclean = {clean}
"""


def write_private_git(
    store: Store, folder: Path, base: Base, head: str, previous_head: str | None, author: Identity
) -> None:
    """`previous_head` is the HEAD of the checkout that this one is built on."""
    for name in ("objects/info", "objects/pack", "refs/heads", "refs/tags", "info", "hooks"):
        (folder / name).mkdir(parents=True)
    is_sha256, has_history = store.objects.algorithm == "sha256", head == base.start
    config = _CONFIG.format(
        version=int(is_sha256),
        name=_quoted(author.name),
        email=_quoted(author.email),
        clean=_quoted(CLEAN_FILTER),
    )
    branch = base.ref if _PLAIN_BRANCH.fullmatch(base.ref) else "main"
    # Packed, so that this one file replaces all the refs of the checkout below.
    refs = [f"{head} refs/heads/{branch}"]
    if has_history:
        tags = store.base.refs(f"refs/described/{base.commit}")
        refs += (f"{tag.read_text().strip()} refs/tags/{tag.name}" for tag in tags)
    files = {
        "HEAD": lines([f"ref: refs/heads/{branch}"]),
        "config": (config + SHA256_CONFIG * is_sha256).encode(),
        "packed-refs": lines(refs),
        "info/exclude": store.excludes,
        "objects/info/alternates": lines([BORROWED_OBJECTS]),
    }
    if has_history and store.shallow:
        files["shallow"] = lines(store.shallow)
    for name, contents in files.items():
        (folder / name).write_bytes(contents)
    if head != base.commit:
        present = base.commit if has_history else previous_head
        known = [f"^{present}", f"^{present}^{{tree}}"] if present else []
        pack = ("pack-objects", "--revs", "-q", "--window=0", str(folder / "objects/pack/pack"))
        store.work.run(*pack, input=lines([head, *known]))


def _quoted(text: str) -> str:
    return '"' + re.sub(r'["\\]', r"\\\g<0>", re.sub(r"[\0\n]", " ", text)) + '"'
