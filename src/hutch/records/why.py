"""How a file came to be.

Records hold what a step wrote and ran, not what it read. So a step is known to depend on an earlier
one only if it ran or named a file of that step; the other earlier changes are listed as possible.
"""

import posixpath
from collections.abc import Iterator, Sequence
from typing import Literal

from msgspec import Struct

from hutch.client.connection.environment import EnvironmentConnection
from hutch.client.git.blame import blame
from hutch.client.git.fetched_branch import FetchedBranch
from hutch.core import summaries
from hutch.core.environments import Details
from hutch.core.paths import is_within
from hutch.core.records import Actor, Step, StepKind
from hutch.core.text import path_from_text, valid_text
from hutch.errors import NotFound
from hutch.records.effects import changed_files, is_rebuild, significant_changes, steps_in_effect
from hutch.records.file_lists import with_all_files
from hutch.wire.messages.records import Fingerprint, Locate, Location

Role = Literal["changed", "input", "possible input"]
Source = Literal["steps", "commit", "set-up", "image"]


class Contribution(Struct, frozen=True, kw_only=True):
    step: int
    role: Role
    what: str
    """The change to the file, or the files through which the step took part."""
    command: str
    explanation: str
    actor: Actor
    actor_name: str | None
    commit: str | None
    hosts: list[str]


class Origin(Struct, frozen=True, kw_only=True):
    path: str
    exists: bool
    source: Source
    """Where the file first came from."""
    image: str | None
    image_id: str
    base_commit: str
    setup: list[str]
    steps: list[Contribution]
    hosts: list[str]
    """Reached by the set-up and by all of `steps`."""
    model: Literal["yes", "possibly", "no"]
    """Whether a model took part, by itself or through an agent."""
    models: list[str]


def trace(env: EnvironmentConnection, path: str, last: int | None) -> Origin:
    details = env.inspect()
    workdir = details.config.workdir
    absolute = posixpath.normpath(posixpath.join(workdir, path))
    # A name that is not UTF-8 may be given as the log shows it.
    as_given, as_shown = env.call(
        env.request(Locate, paths=[absolute, path_from_text(absolute)], step=last)
    )
    location = as_given if as_given.exists else as_shown
    creation, *later = steps_in_effect(env.steps(last=last))
    steps = [creation, *(with_all_files(step, env) for step in later)]
    paths = {absolute, location.path}
    roles: dict[int, tuple[Role, str]] = {
        step.step: ("changed", change)
        for step in _since_rebuild(steps, location.path, workdir)[1:]
        if (change := _change_to(env, step, paths, workdir))
    }
    if not roles and not location.exists:
        raise NotFound(
            f"there is no file {valid_text(absolute)} in {env.id}, and no step has touched it",
            hint="A relative path starts at the workspace.",
        )
    source = _source(env, details, location, next(iter(roles.values()), ("", ""))[1])
    _add_inputs(steps, roles, workdir)
    involved = [step for step in steps if step.step in roles]
    downloads = [steps[0], *involved] if roles or source == "set-up" else []
    by_models = {
        roles[step.step][0] for step in involved if step.actor in (Actor.AGENT, Actor.MODEL)
    }
    turns = [step.model for step in steps if step.model and step.step < max(roles, default=0)]
    return Origin(
        path=valid_text(location.path),
        exists=location.exists,
        source=source,
        image=details.config.image,
        image_id=details.image,
        base_commit=details.base_commit,
        setup=[*details.config.setup, *details.config.install],
        steps=[_contribution(step, *roles[step.step]) for step in involved],
        hosts=summaries.hosts((a for step in downloads for a in step.network), allowed=True),
        model="yes" if by_models - {"possible input"} else "possibly" if by_models else "no",
        models=list(dict.fromkeys(turn.name for turn in turns if turn.name and by_models)),
    )


def steps_by_line(env: EnvironmentConnection, branch: FetchedBranch, path: str) -> list[int | None]:
    """The step that wrote each line of a file at the branch's tip. A rewind writes none."""
    start = newest = branch.base.start
    numbers: dict[str, int] = {}
    commit_after: dict[int | None, str] = {}
    restoring = {}
    for step in env.steps():
        if step.commit and step.commit.isalnum():
            newest = step.commit
            if step.kind == StepKind.REWIND:
                restoring[newest] = commit_after.get(step.details.get("step"), start)
            numbers.setdefault(newest, step.step)
        commit_after[step.step] = newest
    commits = blame(branch.repository, branch.tip, path, start, restoring)
    return [None if commit == start else numbers.get(commit) for commit in commits]


def _since_rebuild(steps: list[Step], path: str, workdir: str) -> list[Step]:
    rebuilds = [at for at, step in enumerate(steps) if is_rebuild(step)]
    return steps if is_within(path, workdir) or not rebuilds else steps[rebuilds[-1] :]


def _change_to(env: EnvironmentConnection, step: Step, paths: set[str], workdir: str) -> str | None:
    inside, recorded = 0, {valid_text(path) for path in paths}
    for each in changed_files(step, workdir):
        if each.path in recorded:
            return each.change
        if each.change == "deleted" and any(is_within(path, each.path) for path in recorded):
            return "deleted"
        inside += any(is_within(each.path, path) for path in recorded)
    is_cut = summaries.is_cut(step, "files", "other_files")
    if inside:
        return f"changed {'at least ' if is_cut else ''}{inside:,} in it"
    if not is_cut:
        return None
    try:
        before, after = (
            env.call(env.request(Fingerprint, paths=sorted(paths), step=number))
            for number in (step.step - 1, step.step)
        )
    except NotFound:
        return "may have changed it: the record does not list every file"
    if before == after:
        return None
    return "deleted" if not any(after) else "modified" if any(before) else "added"


def _source(
    env: EnvironmentConnection, details: Details, location: Location, first_change: str
) -> Source:
    if first_change == "added":
        return "steps"
    if is_within(location.path, details.config.workdir):
        name = posixpath.relpath(location.path, details.config.workdir)
        listing = env.project.repository.git(
            "ls-tree", "--full-tree", details.base.start, "--", f":(literal){name}"
        )
        if listing or name == ".":
            return "commit"
    if first_change:
        try:
            (location,) = env.call(env.request(Locate, paths=[location.path], step=0))
        except NotFound:
            return "image"
    return "image" if location.from_image else "set-up" if location.exists else "steps"


def _add_inputs(steps: Sequence[Step], roles: dict[int, tuple[Role, str]], workdir: str) -> None:
    """Walk back from the steps that wrote the file, gathering the names that they used."""
    used: set[str] = set()
    for step in reversed(steps[1:]):
        if used and step.step not in roles:
            written = [each.path for each in significant_changes(step, workdir)]
            named = [
                path for path in written if _name(path) in used and _could_be_input(path, workdir)
            ]
            is_cut = summaries.is_cut(step, "files", "other_files")
            if named:
                shown = [path.removeprefix(f"{workdir}/") for path in named]
                roles[step.step] = "input", summaries.short_list(shown, 4, is_partial=is_cut)
            elif written:
                roles[step.step] = (
                    "possible input",
                    summaries.short_list(written, 2, is_partial=is_cut),
                )
        if step.argv is not None and roles.get(step.step, ("",))[0] in ("changed", "input"):
            used.update(_names_used(step))
            used.add("")  # Makes the set non-empty, so that earlier steps count as possible inputs.


def _names_used(step: Step) -> Iterator[str]:
    for argv in (step.argv or [], *(process.argv for process in step.processes)):
        for word in " ".join(argv).split():
            yield _name(word)
            if word.startswith("-l"):
                yield from (f"lib{word[2:]}.so", f"lib{word[2:]}.a")
        if argv and _name(argv[0]) == "make":
            yield from ("Makefile", "makefile", "GNUmakefile")


def _could_be_input(path: str, workdir: str) -> bool:
    # A package's manual is named like its program.
    return is_within(path, workdir) or not path.startswith(("/usr/share/", "/var/lib/"))


def _name(path: str) -> str:
    return posixpath.basename(path.strip("'\";<>"))


def _contribution(step: Step, role: Role, what: str) -> Contribution:
    return Contribution(
        step=step.step,
        role=role,
        what=what,
        command=summaries.headline(step),
        explanation=step.explanation,
        actor=step.actor,
        actor_name=step.actor_name,
        commit=step.commit,
        hosts=summaries.hosts(step.network, allowed=True),
    )
