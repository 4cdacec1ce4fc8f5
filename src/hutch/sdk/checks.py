"""Running the project's checks on what a merge would land, in a clean environment."""

import posixpath
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from msgspec.structs import replace

from hutch.client.config.folders import folders_down_to
from hutch.client.config.merged import build_inputs, untried_config
from hutch.client.config.narrowing import narrowed_to, withheld
from hutch.client.config.sources import PROJECT_FILES, project_source
from hutch.client.connection.environment import EnvironmentConnection
from hutch.client.connection.project import ProjectContext
from hutch.client.devcontainer.provide import provide_container
from hutch.client.git import rebase
from hutch.client.git.fetched_branch import FetchedBranch
from hutch.client.git.origin import update_origin
from hutch.client.git.ref_stamps import take_stamp
from hutch.client.git.transfer import send_base
from hutch.client.git.trees import path_list, tree_of
from hutch.client.images.resolve import provide_service_images
from hutch.core.checks import (
    Check,
    check_of,
    digest_of,
    not_run,
    results_text,
    verdict,
    with_failed_services,
)
from hutch.core.config import Config
from hutch.core.environments import Base
from hutch.core.paths import is_within
from hutch.core.records import StepKind
from hutch.core.scratch import is_scratch
from hutch.errors import (
    Cancelled,
    ChecksFailed,
    ChecksNotRun,
    Conflict,
    Error,
    OverBudget,
    Paused,
    Unavailable,
    Untrusted,
)
from hutch.sdk.arguments import check_type
from hutch.sdk.commands import make_command
from hutch.sdk.fetching import fetch_branch, require_resolved
from hutch.sdk.files import send_archive
from hutch.wire.connection import Call
from hutch.wire.messages.checks import MergeOntoOrigin, RecordChecks, RunChecks
from hutch.wire.messages.commands import ListProcesses, Run
from hutch.wire.messages.environments import Delete, Fork
from hutch.wire.messages.git import SharedBranches

OnStart = Callable[[Call[list[Check]]], object]
"""Is given the call, whose `cancel` ends the checks."""

_ABOUT_THE_CALLER = (Cancelled, OverBudget, Paused, Untrusted)
"""These are raised. Any other error is the reason why the checks could not run."""


def configured_checks(env: EnvironmentConnection) -> dict[str, str]:
    """The user's checks. Without a checkout, those that the environment was given."""
    has_file = env.project.has_checkout and not is_scratch(env.project.id)
    config = env.project_in_folder().config(warns=False) if has_file else env.inspect().config
    return config.checks


def check(
    env: EnvironmentConnection,
    checks: Mapping[str, str] | None = None,
    *,
    step: int | None = None,
    branch: FetchedBranch | None = None,
    allow_markers: bool = False,
    on_start: OnStart | None = None,
) -> list[Check]:
    """Run `checks` or the user's on the merge of `branch` or of the work, and record them."""
    check_type("checks", checks, dict[str, str] | None)
    check_type("step", step, int | None)
    if checks == {}:
        return []
    configured = configured_checks(env)
    if not (checks := configured if checks is None else dict(checks)):
        return []
    run = _Run(env, checks, on_start)
    if env.project.has_checkout and not is_scratch(env.project.id):
        branch = branch or fetch_branch(env, _target(env), step)
        commit, onto = branch.tip, branch.head
    else:
        commit, onto = env.inspect().commit, None
    try:
        if is_scratch(env.project.id):
            results = run.in_fork(step)
        elif branch:
            require_resolved(env, branch, allow_markers=allow_markers, checking=True)
            results = run.on_branch(branch)
        else:
            merged = env.call(env.request(MergeOntoOrigin, step=step))
            commit, onto = merged.commit, merged.onto
            results = run.without_checkout(merged.base)
    except _ABOUT_THE_CALLER:
        raise
    except Error as error:
        results = not_run(checks, str(error))
    run.explain_refusals(results)
    results = [replace(each, notes=[*each.notes, *run.notes]) for each in results]
    own = [each for each in results if configured.get(each.name) == each.command]
    is_verdict = verdict(own) == "failed" or (verdict(own) == "passed" and checks == configured)
    commands = digest_of(configured) if is_verdict else None
    record = env.request(RecordChecks, results=results, commit=commit, onto=onto, commands=commands)
    try:
        env.call(record)
    except Unavailable:
        if verdict(results) != "not run":  # With the worker lost, the reason must still arrive.
            raise
    return results


def require_passed(env_id: str, results: Sequence[Check]) -> None:
    outcome, details = verdict(results), results_text(results)
    if outcome == "failed":
        raise ChecksFailed(f"{env_id} was not merged: the merged files fail a check", hint=details)
    if outcome == "not run":
        raise ChecksNotRun(f"{env_id} was not merged: a check could not run", hint=details)


class _Run:
    def __init__(
        self, env: EnvironmentConnection, checks: dict[str, str], on_start: OnStart | None
    ) -> None:
        self.notes: list[str] = []
        """How the run differs from one in a new environment of the user's."""
        self._env = env
        self._checks = checks
        self._on_start = on_start
        self._has_users_config = False

    def explain_refusals(self, results: Sequence[Check]) -> None:
        """The gateway's advice is for the environment, and checks also keep to the config."""
        texts = (text for each in results for text in (each.problem or "", *each.notes))
        if self._has_users_config and any("`hutch allow " in text for text in texts):
            self.notes.append(
                "For checks, `hutch allow` is not enough: the project's config must allow the "
                "host too. The user can add it to `network.allow` there, and run `hutch trust`."
            )

    def on_branch(self, branch: FetchedBranch) -> list[Check]:
        env, project, repository = self._env, self._env.project_in_folder(), branch.repository
        base, own = _merged_base(env, branch), env.inspect().config
        old, new = (tree_of(repository, each) for each in (base.commit, base.start))
        wanted = _users_config(project)
        # Only the environment's own config has the features that others depend on.
        inputs = [*build_inputs(own), *(build_inputs(wanted) if wanted else ())]
        if name := untried_config(repository, old, new, project.folder, inputs):
            self.notes.append(_untried_note(env.id, name))
        self._has_users_config = wanted is not None
        config = narrowed_to(wanted, own) if wanted else own
        built: dict[str, Any] = {}
        if wanted:
            if keys := withheld(wanted, config):
                self.notes.append(
                    f"The checks kept to the narrower bounds of {env.id} in: {', '.join(keys)}. "
                    f"`hutch config apply {env.id}` gives it the project's."
                )
            image = None if config.image else env.inspect().image
            config, image, _ = provide_container(project, env.runner, config, base.start, image)
            built["config"], built["image"] = config, config.image and image
            built["service_images"] = provide_service_images(project, env.runner, config)
        included = {*repository.included_files(config.files)}
        if config.files.include != own.files.include:
            included &= {*repository.included_files(own.files)}
        send_base(repository, env.worker, base, project.progress)
        if not config.files.hidden:
            shown = SharedBranches(base.ref, config.git.refs)
            update_origin(repository, env.worker, shown, take_stamp(repository), start=base.commit)
        return self._call(base, sorted(included), **built)

    def in_fork(self, step: int | None) -> list[Check]:
        """A scratch project has nothing to merge into, and its state is the whole file system."""
        env, results = self._env, []
        made = env.call(env.request(Fork, step=step, temporary=True, explanation="Run the checks"))
        fork = EnvironmentConnection(env.project, made.id, env.runner, env.own_caller)
        try:
            for name, command in self._checks.items():
                run = fork.request(Run, command=make_command(command), explanation=f"Check {name}")
                result = check_of(name, command, fork.call(run))
                failures = {
                    each.name: f"The service {each.name} exited with status {each.exit_code}."
                    for each in fork.call(fork.request(ListProcesses))
                    if each.kind == "service" and each.status == "exited" and each.exit_code
                }
                results.append(with_failed_services(result, failures))
        finally:
            fork.call(fork.request(Delete))
        return results

    def without_checkout(self, base: Base) -> list[Check]:
        if self._env.inspect().config.files.include:
            raise Unavailable(
                "the files of `files.include` are in the user's checkout, which is not here",
                hint=f"Run `hutch check {self._env.id}` there.",
            )
        self.notes.append(
            f"With no checkout here, the work was merged onto {base.ref} as it was last sent "
            f"({base.commit[:10]}), without the user's git filters."
        )
        own_steps = (step for step in self._env.steps() if step.kind != StepKind.SYNC)
        config = self._env.inspect().config
        folders = folders_down_to(config.config_folder)
        names = [posixpath.join(folder, name) for folder in folders for name in PROJECT_FILES]
        names += build_inputs(config)
        changed = sorted({each.path for step in own_steps for each in step.files})
        untried = (next((it for it in changed if is_within(it, name)), None) for name in names)
        self.notes += [_untried_note(self._env.id, it) for it in dict.fromkeys(untried) if it]
        return self._call(base, [])

    def _call(self, base: Base, included: list[str], **built: Any) -> list[Check]:
        env = self._env
        request = env.request(
            RunChecks, checks=self._checks, base=base, has_files=bool(included), **built
        )

        def handle(call: Call[list[Check]]) -> list[Check]:
            if self._on_start:
                self._on_start(call)
            if included:
                files = {path: env.project.root / path for path in included}
                send_archive(call, files, recursive=False)
            return call.result(env.project.progress)

        return env.exchange(request, handle, repeatable=lambda: False)


def _untried_note(env_id: str, name: str) -> str:
    return (
        f"The work changes {name}, and the changed config was not tried: checks use the user's. "
        f"To try it, the user can read it, run `hutch apply {env_id} -- {name}` and check again. "
        "After a merge, `hutch create` tries it."
    )


def _users_config(project: ProjectContext) -> Config | None:
    """None if they have none, as when a program gives each environment its own."""
    config = project.config()
    return config if config.checks or project_source(project.root, project.folder).name else None


def _target(env: EnvironmentConnection) -> str:
    """An agent gets the branch that `sync` would bring, since it may not be shown any other."""
    if env.caller.is_person:
        return "HEAD"
    own = f"refs/heads/{env.inspect().base.ref}"
    return own if env.project.repository.resolve(own) else "HEAD"


def _merged_base(env: EnvironmentConnection, branch: FetchedBranch) -> Base:
    """The user's commit, and on top of it one with the files that a merge would land."""
    repository = branch.repository
    base = repository.base(branch.head or "HEAD")
    # Environments that name one branch share its objects, so the name must be a true one.
    for name in filter(None, (branch.base.ref, repository.branch())):
        if repository.resolve(f"refs/heads/{name}") == branch.head:
            base = replace(base, ref=name)
            break
    tree, conflicts = rebase.merged_with_head(branch)
    if conflicts:
        hint = f"After `hutch sync {env.id}`, the conflict can be resolved in the environment."
        if branch.includes_uncommitted:
            hint = f"It started from uncommitted edits. Commit those, or `hutch sync {env.id}`."
        raise Conflict(f"the work conflicts with {base.ref} in {path_list(conflicts)}", hint=hint)
    if tree == tree_of(repository, base.commit):
        return base
    merged = repository.internal_commit(tree, base.commit, message=f"Merge environment {env.id}")
    return replace(base, dirty=merged)
