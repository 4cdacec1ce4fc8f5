"""Pushing an environment's work as a branch, and proposing it in a pull request."""

from collections.abc import Callable

from msgspec.structs import replace

from hutch.client.connection.environment import EnvironmentConnection
from hutch.client.git import intermediate_files, rebase, transfer
from hutch.client.git.autorun import autorun_between
from hutch.client.git.commit import squash_message, write_commit
from hutch.client.git.fetched_branch import FetchedBranch
from hutch.client.git.receipts import TRAILER
from hutch.client.git.refs import proposed_refs, update_refs
from hutch.client.git.repository import Repository
from hutch.client.git.trees import differences, tree_of
from hutch.core.checks import Check
from hutch.core.left_out import left_out_notes_by_step
from hutch.core.scratch import require_repository
from hutch.core.text import counted, one_line
from hutch.errors import AlreadyExists, InvalidInput
from hutch.records.effects import steps_in_effect
from hutch.sharing.description import describe
from hutch.sharing.forges import Forge
from hutch.sharing.forges import PullRequest as PullRequest
from hutch.sharing.remotes import choose_remote, move_large_files, without_login
from hutch.sharing.secrets import held_secrets, require_none_in, scrubbed
from hutch.sharing.trust import require_trusted
from hutch.wire.messages.git import ListLeftOut

_LONGEST_BODY = 65_536
"""In bytes, which keeps it within GitHub's limit and within that of one argument."""


def fetch_work(env: EnvironmentConnection) -> FetchedBranch:
    """The environment's branch, compared with the commit that a request would stand on."""
    require_repository(env.project.id, "a pull request")
    require_trusted(env)
    repository = env.project.repository
    tips = transfer.fetch(repository, env.worker, env.id, flush=True)
    base = tips.base
    onto = repository.resolve(base.ref) or base.commit
    local = FetchedBranch(repository, env.id, base, tips.commit, onto)
    newest = local
    upstream = repository.resolve(f"{base.ref}@{{upstream}}")
    if upstream and upstream != onto and repository.is_ancestor(onto, upstream):
        newest = local.against(upstream)
    # On an older commit, the request would repeat what was merged, or what the user gave up.
    if newest.head_base != newest.start or newest.dropped:
        return newest
    return newest.against(newest.merge_base or base.commit)


def prepare(
    env: EnvironmentConnection,
    work: FetchedBranch,
    commits: list[str] | None,
    *,
    title: str | None,
    body: str | None,
    base: str | None,
    branch: str | None,
    run_checks: Callable[[], list[Check]] | None,
    allow_secrets: bool,
) -> PullRequest:
    """Make the commits and the description. Nothing is sent.

    `commits` are the agent's own, to be kept. With None, all the work becomes one commit.
    """
    repository = env.project.repository
    branch = branch or f"hutch-{env.id}"
    for name in filter(None, (branch, base)):
        if repository.run("check-ref-format", f"refs/heads/{name}", check=False).returncode:
            raise InvalidInput(f"{name!r} cannot name a branch", hint="See `git check-ref-format`.")
    if body and ("\0" in body or len(body.encode(errors="replace")) > _LONGEST_BODY):
        raise InvalidInput("a description is text of at most 64 KB, with no null character")
    tree = rebase.own_tree(work)
    if tree == tree_of(repository, work.head):
        raise InvalidInput(
            f"{env.id} has no changes that {work.base.ref} lacks", hint=f"See `hutch log {env.id}`."
        )
    if not allow_secrets:
        held = held_secrets(env, work.tip, leaving=True)
        require_none_in(env.id, held, differences(repository, tree_of(repository, work.head), tree))
    details, log = env.inspect(), list(env.steps(leaving=True))
    results = run_checks() if run_checks else None
    notes = [
        f"the check {each.name} " + (f"could not run: {each.problem}" if each.problem else "fails")
        for each in results or ()
        if not each.passed
    ]
    left_out = env.call(env.request(ListLeftOut, is_leaving=True))
    notes += left_out_notes_by_step(left_out)
    autorun = autorun_between(repository, tree_of(repository, work.head), tree)
    title = one_line(scrubbed(env, title or details.title or f"Take the work of {env.id}"), 200)
    # A command can spell out the contents of a file that is encrypted, or is not published.
    unsaid = intermediate_files.steps_with(work, intermediate_files.in_steps(work))
    log = [
        replace(step, command=None, argv=None)
        if work.filtered_paths or step.commit in unsaid
        else step
        for step in log
    ]
    steps = [] if commits else steps_in_effect(log)
    subjects = [step.explanation or step.command or "" for step in steps if step.commit]
    message = squash_message(env.id, title, subjects)
    commit = rebase.replay(work, commits, message) if commits else None
    assert work.head
    if commit:
        notes += intermediate_files.notes_on_commits(repository, work.head, commit)
    return PullRequest(
        title=title,
        description=scrubbed(env, describe(details, log, results) if body is None else body),
        branch=branch,
        base=base or work.base.ref,
        commit=commit or write_commit(repository, tree, [work.head], message),
        notes=[*notes, *autorun.notes],
        autorun=autorun.paths,
    )


def submit(
    env: EnvironmentConnection,
    work: FetchedBranch,
    request: PullRequest,
    remote: str | None,
    program: str | None,
    draft: bool,
    hooks: bool,
) -> PullRequest:
    repository = env.project.repository
    remote = choose_remote(repository, remote)
    forge = Forge(repository, remote, program)
    base = (request.base or "").removeprefix(f"{remote}/")
    if base == request.branch:
        raise InvalidInput(f"{base} cannot be merged into itself", hint="Name another --branch.")
    heads = _heads(repository, remote, request.branch, base)
    notes = list(request.notes)
    if base not in heads:
        notes.append(f"the remote has no branch {base}, so the request is against its default one")
    elif repository.resolve(heads[base]):
        ahead = int(repository.git("rev-list", "--count", f"{heads[base]}..{work.head}"))
        if ahead:
            notes.append(f"the request also holds {counted(ahead, 'commit')} that {base} lacks")
    if request.branch in heads:
        _require_ours(repository, remote, request.branch, heads[request.branch], env.id)
    env.project.progress(f"Pushing {request.branch}")
    move_large_files(repository, "push", remote, request.commit)
    ref = f"refs/heads/{request.branch}"
    lease = f"--force-with-lease={ref}:{heads.get(request.branch, '')}"
    refspec = f"{request.commit}:{ref}"
    # The agent's own commits have no trailer by which a later call could know them.
    update_refs(repository, {f"{proposed_refs(env.id)}/{request.commit}": request.commit})
    repository.run("push", "--no-follow-tags", lease, "--", remote, refspec, hooks=hooks)
    request = replace(request, base=base if base in heads else None, notes=notes)
    url = forge.update(request) if request.branch in heads else None
    return replace(request, url=url or forge.create(request, draft))


def _heads(repository: Repository, remote: str, *names: str) -> dict[str, str]:
    listing = repository.git("ls-remote", "--", remote, *(f"refs/heads/{name}" for name in names))
    pairs = (line.split("\t") for line in listing.split("\n") if line)
    return {ref.removeprefix("refs/heads/"): commit for commit, ref in pairs}


def _require_ours(repository: Repository, remote: str, branch: str, tip: str, env: str) -> None:
    """Only a commit that an earlier `hutch pr` of this environment pushed may be replaced."""
    shown = ("show", "--no-patch", "--no-show-signature", "--format=%B", tip)
    message = repository.git(*shown, check=False)
    has_trailer = message.rstrip().endswith(f"{TRAILER}: {env}")
    if not (has_trailer or repository.refs(f"{proposed_refs(env)}/{tip}")):
        raise AlreadyExists(
            f"the branch {branch} on {without_login(remote)} has commits from elsewhere",
            hint="Name another with --branch.",
        )
