"""Writing the .git that an environment sees. No git outside ever opens it as a repository."""

import os
import re
from collections.abc import Mapping
from pathlib import Path

from hutch.core.config import Config
from hutch.core.environments import Base, Identity
from hutch.worker.git.bare import SHA256_CONFIG, lines
from hutch.worker.git.lfs import CLEAN_FILTER
from hutch.worker.git.origin import bundle, is_ref_name, origin_of
from hutch.worker.git.store import Store

BORROWED_OBJECTS = "/.hutch/objects"
PRIVATE_ORIGIN = "hutch/origin.bundle"
"""In the git folder: `origin`, for a repository that does not have the user's history."""

# An overlay changes inode numbers and change times, so the index must not rely on them.
_CONFIG = """\
[core]
\trepositoryformatversion = {version}
\tbare = false
\tcheckStat = minimal
\ttrustctime = false
[receive]
\tdenyCurrentBranch = updateInstead
[gc]
\tauto = 0
[user]
\tname = {name}
\temail = {email}
[filter "lfs"]
\tclean = {clean}
"""
# A push goes to a script that explains itself. It applies only while `origin` has this URL.
_REMOTE = """\
[remote "origin"]
\turl = {url}
\tfetch = +refs/heads/*:refs/remotes/origin/*
[url {push}]
\tpushInsteadOf = {url}
[protocol "ext"]
\tallow = user
[push]
\tdefault = current
[fetch]
\trecurseSubmodules = false
"""
# `git submodule update` fetches a commit that no ref reaches, even if it has the objects.
_SUBMODULE = """\
[core]
\tworktree = {checkout}
[submodule]
\tactive = .
[remote "origin"]
\turl = {url}
[protocol "file"]
\tallow = always
"""
_TRACKING = "[branch {name}]\n\tremote = origin\n\tmerge = {ref}\n"
_PUSH = b"""\
cat >&2 <<END
Nothing was pushed, and nothing needs to be: this environment's work is recorded at every step.
The user takes it with \\`hutch merge\\` or \\`hutch pr\\`. \\`hutch merge --rebase\\` and
\\`hutch pr --commits\\` keep the commits of the current branch, with their messages.

END
exit 1
"""
_FETCH = b"""\
cat >&2 <<END
Nothing was fetched: this environment has hidden files, and did not start from a branch's commit.
The tool environment_sync, or the user's \\`hutch sync\\`, brings the user's newer commits.

END
exit 1
"""


def write_private_git(
    store: Store,
    folder: Path,
    base: Base,
    config: Config,
    head: str,
    previous_head: str | None,
    author: Identity,
) -> None:
    """`previous_head` is the HEAD of the checkout below, if its objects are kept."""
    has_history, inside = not config.files.hidden, f"{config.workdir}/.git"
    origin = origin_of(store, base, config, author)
    shared = origin.refs() if has_history else {}
    branch = base.ref if is_ref_name(base.ref) else "main"
    if shared and f"refs/heads/{base.ref}" not in shared:
        branch = "work"  # It started from a tag or a commit, whose name must stay unambiguous.
    own = f"refs/heads/{branch}"
    files = {"HEAD": lines([f"ref: {own}"]), "info/exclude": store.excludes, "hutch/push": _PUSH}
    url = f"{BORROWED_OBJECTS}/{origin.path}"
    if not has_history:
        shared = {own: head}
        if not origin.contents():
            url, files["hutch/fetch"] = _script_url(f"{inside}/hutch/fetch"), _FETCH
    elif not origin.contents():
        url, shared = f"{inside}/{PRIVATE_ORIGIN}", {own: base.commit}
        files[PRIVATE_ORIGIN] = bundle(shared, store.objects.algorithm)
        # Earlier releases stored the nearest tag of each commit.
        tags = store.base.refs(f"refs/described/{base.commit}")
        origin.shared.add([tag.read_text().strip() for tag in tags], ())
        shared |= {f"refs/tags/{tag.name}": tag.read_text().strip() for tag in tags}
    shared.pop("HEAD", None)
    branches = [ref.removeprefix("refs/heads/") for ref in shared if ref.startswith("refs/heads/")]
    remote = {f"refs/remotes/origin/{name}": shared[f"refs/heads/{name}"] for name in branches}
    # Packed, so that this one file replaces all the refs of the checkout below.
    refs = {ref: oid for ref, oid in shared.items() if not _collide(ref, own)} | remote
    files["packed-refs"] = lines(f"{oid} {ref}" for ref, oid in (refs | {own: head}).items())
    for default in branches[:1]:
        files["refs/remotes/origin/HEAD"] = lines([f"ref: refs/remotes/origin/{default}"])
    settings = [_REMOTE.format(url=_quoted(url), push=_quoted(_script_url(f"{inside}/hutch/push")))]
    settings += (
        _TRACKING.format(name=_quoted(n), ref=_quoted(f"refs/heads/{n}")) for n in branches
    )
    if has_history:
        files["shallow"] = lines(store.shallow)
        settings.append("[submodule]\n\tactive = .\n" * store.has_submodules)
    _write_repository(store, folder, author, "".join(settings), files)
    if head != base.commit:
        present = base.commit if has_history else previous_head
        known = [f"^{present}", f"^{present}^{{tree}}"] if present else []
        pack = ("pack-objects", "--revs", "-q", "--window=0", str(folder / "objects/pack/pack"))
        store.work.run(*pack, input=lines([head, *known]))


def write_submodules(
    store: Store, workspace: Path, tree: str, previous: str | None, author: Identity
) -> list[str]:
    """Give each submodule that differs from `previous` a repository.

    Returns the paths of the submodules.
    """
    if not store.has_submodules:
        return []
    unchanged = set(store.visible_trees.submodules(previous)) if previous else set()
    folders: dict[Path, Path] = {Path(): workspace / ".git"}
    written = []
    for submodule in store.visible_trees.submodules(tree):
        name, commit, files = submodule
        path = Path(os.fsdecode(name))
        outer = next(each for each in path.parents if each in folders)
        folder = folders[path] = folders[outer] / "modules" / path.relative_to(outer)
        if submodule in unchanged or not (files and store.objects.has(commit)):
            continue
        checkout = workspace / path
        checkout.mkdir(parents=True, exist_ok=True)
        (checkout / ".git").write_bytes(
            os.fsencode(f"gitdir: {os.path.relpath(folder, checkout)}\n")
        )
        settings = _SUBMODULE.format(
            checkout=_quoted(os.path.relpath(checkout, folder)),
            url=_quoted(os.path.relpath(folder / PRIVATE_ORIGIN, checkout)),
        )
        contents = {
            "HEAD": lines([commit]),
            "shallow": lines(store.submodule_shallow),
            PRIVATE_ORIGIN: bundle({"HEAD": commit}, store.objects.algorithm),
        }
        _write_repository(store, folder, author, settings, contents)
        store.work.run("read-tree", files, variables={"GIT_INDEX_FILE": str(folder / "index")})
        written.append(str(path))
    return written


def _write_repository(
    store: Store, folder: Path, author: Identity, settings: str, files: Mapping[str, bytes]
) -> None:
    for name in ("objects/info", "objects/pack", "refs/heads", "refs/tags", "info", "hooks"):
        (folder / name).mkdir(parents=True, exist_ok=True)
    is_sha256 = store.objects.algorithm == "sha256"
    config = _CONFIG.format(
        version=int(is_sha256),
        name=_quoted(author.name),
        email=_quoted(author.email),
        clean=_quoted(CLEAN_FILTER),
    )
    (folder / "config").write_bytes(os.fsencode(config + SHA256_CONFIG * is_sha256 + settings))
    (folder / "objects/info/alternates").write_bytes(lines([BORROWED_OBJECTS]))
    for name, contents in files.items():
        if contents or name != "shallow":
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(contents)


def _script_url(path: str) -> str:
    return "ext::sh " + re.sub("[% ]", r"%\g<0>", path)


def _collide(ref: str, other: str) -> bool:
    return ref.startswith(f"{other}/") or other.startswith(f"{ref}/")


def _quoted(text: str) -> str:
    return '"' + re.sub(r'["\\]', r"\\\g<0>", re.sub(r"[\0\n]", " ", text)) + '"'
