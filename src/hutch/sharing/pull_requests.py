"""Opening a pull request with the user's own `gh` or `glab`."""

import re
import shutil
import subprocess
from collections.abc import Callable

from msgspec import Struct
from msgspec.structs import replace

from hutch.client.connection.environment import EnvironmentConnection
from hutch.client.git import conflict_markers, transfer
from hutch.client.git.commit import (
    squash_message,
    write_commit,
)
from hutch.client.git.fetched_branch import FetchedBranch
from hutch.client.git.repository import Repository
from hutch.client.git.trees import merge_trees, tree_of
from hutch.core.checks import Check
from hutch.core.summaries import short_list
from hutch.core.text import counted, one_line
from hutch.errors import AlreadyExists, Conflict, Error, InvalidInput, Unavailable
from hutch.records.effects import steps_in_effect
from hutch.sharing.description import describe
from hutch.sharing.remotes import choose_remote, move_large_files, without_login
from hutch.sharing.trust import require_trusted
from hutch.wire.messages.git import Tips

_TRAILER = "Hutch-Environment"
_ADDRESS = re.compile(r"(?:\w+://)(?:[^/@]*@)?([^/:]+)|[^/@]+@([^/:]+):")
_REQUEST_URL = re.compile(r"https?://\S+/(?:pull|merge_requests)/\d+")


class PullRequest(Struct, frozen=True, kw_only=True):
    title: str
    description: str
    branch: str
    base: str | None
    """None is the forge's default branch."""
    commit: str
    notes: list[str] = []
    url: str | None = None


def prepare(
    env: EnvironmentConnection,
    title: str | None,
    base: str | None,
    branch: str | None,
    run_checks: Callable[[], list[Check]] | None,
    allow_markers: bool,
) -> PullRequest:
    """Make the one commit and the description. Nothing is sent."""
    require_trusted(env)
    repository = env.project.repository
    branch = branch or f"hutch-{env.id}"
    for name in filter(None, (branch, base)):
        if repository.run("check-ref-format", f"refs/heads/{name}", check=False).returncode:
            raise InvalidInput(f"{name!r} cannot name a branch", hint="See `git check-ref-format`.")
    tips = transfer.fetch(repository, env.worker, env.id, flush=True)
    details, log = env.inspect(), list(env.steps())
    parent, tree = _own_work(repository, env.id, tips)
    if not allow_markers:
        conflict_markers.require_resolved(
            env.id, conflict_markers.newly_marked(repository, parent, tree), log
        )
    results = run_checks() if run_checks else None
    notes = [f"the check {each.name} fails" for each in results or () if not each.passed]
    title = one_line(title or details.title or f"Take the work of {env.id}", 200)
    subjects = [
        step.explanation or step.command or "" for step in steps_in_effect(log) if step.commit
    ]
    commit = write_commit(repository, tree, [parent], squash_message(env.id, title, subjects))
    return PullRequest(
        title=title,
        description=describe(details, log, results),
        branch=branch,
        base=base or tips.base.ref,
        commit=commit,
        notes=notes,
    )


def _own_work(repository: Repository, env: str, tips: Tips) -> tuple[str, str]:
    """The user's commit that the work is based on, and its tree with the work and nothing else."""
    onto = repository.resolve(tips.base.ref) or tips.base.commit
    parent = repository.git("merge-base", onto, tips.commit, check=False) or tips.base.commit
    work = FetchedBranch(repository, env, tips.base, tips.commit, parent)
    before = tree_of(repository, parent)
    merged = merge_trees(repository, work.start, before, work.tree)
    if merged.conflicts:
        raise Conflict(
            f"{env} builds on your uncommitted changes to {short_list(list(merged.conflicts), 5)}",
            hint=f"Commit those, and run `hutch sync {env}`.",
        )
    if merged.tree == before:
        raise InvalidInput(
            f"{env} has no changes that {tips.base.ref} lacks", hint=f"See `hutch log {env}`."
        )
    return parent, merged.tree


def submit(
    env: EnvironmentConnection,
    request: PullRequest,
    remote: str | None,
    program: str | None,
    draft: bool,
    hooks: bool,
) -> PullRequest:
    repository = env.project.repository
    remote = choose_remote(repository, remote)
    address = without_login(repository.settings.get(f"remote.{remote}.url", remote))
    forge = _Forge(repository, _program_for(address, program), address)
    base = (request.base or "").removeprefix(f"{remote}/")
    if base == request.branch:
        raise InvalidInput(f"{base} cannot be merged into itself", hint="Name another --branch.")
    heads = _heads(repository, remote, request.branch, base)
    notes = list(request.notes)
    if base not in heads:
        notes.append(f"the remote has no branch {base}, so the request is against its default one")
    elif repository.resolve(heads[base]):
        ahead = int(repository.git("rev-list", "--count", f"{heads[base]}..{request.commit}^"))
        if ahead:
            notes.append(f"the request also holds {counted(ahead, 'commit')} that {base} lacks")
    if request.branch in heads:
        _require_ours(repository, remote, request.branch, heads[request.branch], env.id)
    env.project.progress(f"Pushing {request.branch}")
    move_large_files(repository, "push", remote, request.commit)
    ref = f"refs/heads/{request.branch}"
    lease = f"--force-with-lease={ref}:{heads.get(request.branch, '')}"
    refspec = f"{request.commit}:{ref}"
    repository.run("push", "--no-follow-tags", lease, "--", remote, refspec, hooks=hooks)
    request = replace(request, base=base if base in heads else None, notes=notes)
    url = forge.update(request) if request.branch in heads else None
    return replace(request, url=url or forge.create(request, draft))


class _Forge:
    """Values are joined to their flags, so that none is taken for a flag."""

    def __init__(self, repository: Repository, program: str, address: str) -> None:
        self._root = repository.root
        self._program = program
        self._where = [f"--repo={address}"] if _ADDRESS.match(address) else []

    def create(self, request: PullRequest, draft: bool) -> str:
        if self._program == "gh":
            words = ["pr", "create", f"--head={request.branch}"]
            words += [f"--base={request.base}"] if request.base else []
        else:
            words = ["mr", "create", "--yes", f"--source-branch={request.branch}"]
            words += [f"--target-branch={request.base}"] if request.base else []
        done = self._run([*words, *(["--draft"] if draft else [])], request)
        if done.returncode and "already exists" in done.stderr and _REQUEST_URL.search(done.stderr):
            request.notes.append("the branch is updated, but the description could not be")
            return _url_in(done.stderr)
        if done.returncode:
            raise Error(
                f"{request.branch} is pushed, but {self._program} opened no request: "
                + (done.stderr or done.stdout).strip(),
                hint=f"Check `{self._program} auth status`, then run this again.",
            )
        return _url_in(done.stdout)

    def update(self, request: PullRequest) -> str | None:
        """None if the branch has no request yet."""
        verb = ["pr", "edit"] if self._program == "gh" else ["mr", "update"]
        done = self._run([*verb, request.branch], request)
        return None if done.returncode else _url_in(done.stdout)

    def _run(self, words: list[str], request: PullRequest) -> subprocess.CompletedProcess[str]:
        flag = "--body" if self._program == "gh" else "--description"
        texts = [f"--title={request.title}", f"{flag}={request.description}"]
        return subprocess.run(
            [self._program, *words, *self._where, *texts],
            cwd=self._root,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
        )


def _url_in(output: str) -> str:
    return found[0] if (found := _REQUEST_URL.search(output)) else output.strip()


def _program_for(address: str, chosen: str | None) -> str:
    found = _ADDRESS.match(address)
    host = (found[1] or found[2]) if found else ""
    named = [each for forge, each in (("github", "gh"), ("gitlab", "glab")) if forge in host]
    if chosen not in (None, "gh", "glab"):
        raise InvalidInput(f"{chosen!r} is neither gh nor glab")
    candidates = [chosen] if chosen else named or ["gh", "glab"]
    for program in candidates:
        if shutil.which(program):
            return program
    raise Unavailable(
        f"a pull request needs {' or '.join(candidates)}, which is not installed",
        hint="Install it and log in. `hutch pr --dry-run` prints the description without it.",
    )


def _heads(repository: Repository, remote: str, *names: str) -> dict[str, str]:
    listing = repository.git("ls-remote", "--", remote, *(f"refs/heads/{name}" for name in names))
    pairs = (line.split("\t") for line in listing.split("\n") if line)
    return {ref.removeprefix("refs/heads/"): commit for commit, ref in pairs}


def _require_ours(repository: Repository, remote: str, branch: str, tip: str, env: str) -> None:
    """Only a commit that an earlier `hutch pr` of this environment pushed may be replaced."""
    shown = ("show", "--no-patch", "--no-show-signature", "--format=%B", tip)
    message = repository.git(*shown, check=False)
    if not message.rstrip().endswith(f"{_TRAILER}: {env}"):
        raise AlreadyExists(
            f"the branch {branch} on {without_login(remote)} has commits from elsewhere",
            hint="Name another with --branch.",
        )
