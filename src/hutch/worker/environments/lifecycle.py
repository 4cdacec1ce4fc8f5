"""Creating, forking, rewinding and rebuilding environments."""

from datetime import UTC, datetime
from typing import TYPE_CHECKING

import msgspec
from msgspec.structs import replace

from hutch.core.records import Step
from hutch.core.text import counted
from hutch.errors import Refused
from hutch.wire.channel import Channel
from hutch.wire.messages.environments import Create, Fork, Reconfigure, Rewind
from hutch.worker.environments import commands, recording
from hutch.worker.environments.builder import Builder
from hutch.worker.environments.environment import Environment
from hutch.worker.environments.journal import Metadata, Recipe, State
from hutch.worker.environments.pending_step import PendingStep

if TYPE_CHECKING:
    from hutch.worker.worker import Worker


def create(worker: "Worker", request: Create, channel: Channel) -> Environment:
    config, now = request.config, datetime.now(UTC)
    recipe = Recipe(
        image=request.image,
        image_name=config.image,
        setup=config.setup,
        variables=config.env,
        services=config.services,
        service_images=request.service_images,
    )
    facts = Metadata(
        id=request.name or "",
        project=request.project,
        title=request.title,
        created=now,
        base=request.base,
        author=request.author,
        config=config,
        recipes=(recipe,),
        temporary=request.temporary,
    )
    nothing = State(step=-1, time=now, commit=request.base.start, record="")
    with worker.environments.adding(facts, [nothing], request.taken) as env:
        env.make_guard(access=request.access)
        _ = worker.runtime, env.resources.cgroup  # What cannot work is refused before any work.
        draft = PendingStep("create", request.caller, explanation=request.explanation)
        draft.details.update(
            title=request.title,
            base_commit=request.base.commit,
            image=request.image,
            config=msgspec.to_builtins(config),
        )
        builder = Builder(env, recipe, draft, channel)
        stack = builder.floor(fresh=request.fresh, fills_caches=not request.temporary)
        env.facts = replace(env.facts, recipes=(replace(recipe, floor=len(stack)),))
        env.state = replace(env.state, layers=stack)
        if request.has_files:
            stack += builder.included(stack, channel.reader())
            env.state = replace(env.state, layers=stack)
        if config.mounts:  # One that cannot be made would fail every step.
            env.resources.mount(stack, env.resources.binds(recipe.image)).abandon()
        if config.services:
            builder.progress(f"starting {', '.join(config.services)}")
            env.services.ensure()
        env.record(draft, builder.install(stack))
        # On another ref, `install` may be running what an agent wrote.
        if env.state.own and not request.temporary and not request.base.ref.startswith("hutch/"):
            builder.fill_caches((env.state.own,))
    return env


def fork(parent: Environment, request: Fork) -> Environment:
    parent.admit(request.caller, throwaway=request.temporary)
    parent.settle(thorough=True)
    with parent.lock:
        state = parent.state_at(request.step)
        if request.step is None:
            state = replace(state, services=parent.services.snapshot())
        states = [each for each in parent.journal.read() if each.step < state.step]
        origin = f"{parent.id}@{state.step}"
        facts = offspring(parent, request.name, request.title or parent.facts.title)
        facts = replace(facts, parent=origin, temporary=request.temporary, told=state.step)
        with parent.worker.environments.adding(facts, [*states, state], request.taken) as env:
            env.make_guard(parent=parent.guard)
            draft = env.begin(request, "fork", f"fork {origin}")
            draft.details["parent"] = origin
            env.record(draft)
    env.services.try_to_ensure()
    return env


def offspring(parent: Environment, name: str | None, title: str) -> Metadata:
    return replace(
        parent.facts,
        id=name or "",
        title=title,
        created=datetime.now(UTC),
        parent=None,
        temporary=False,
        paused=False,
        finished=False,
        failure=None,
    )


def rewind(env: Environment, request: Rewind) -> Step:
    with env.turn:
        env.admit(request.caller)
        old = env.state_at(request.step)
        draft = env.begin(request, "rewind", f"rewind to step {request.step}")
        draft.details["step"] = request.step
        _clear_out(env, draft)
        with env.lock:
            env.services.drop_all()
            committed = env.history.commit_like(
                env.state.commit, old.commit, author=env.author, message=draft.message
            )
            recording.describe(draft, committed)
            step = env.record(draft, onto=replace(old, commit=committed.commit or env.state.commit))
    env.services.try_to_ensure()
    return step


def reconfigure(env: Environment, request: Reconfigure, channel: Channel) -> Step:
    with env.turn:
        env.admit(request.caller)
        recipe = replace(
            env.recipe,
            image=request.image,
            image_name=request.image_name,
            setup=request.setup,
            variables=request.variables,
        )
        draft = env.begin(request, "config", "change the config")
        draft.details.update(
            image_name=request.image_name,
            image=request.image,
            setup=request.setup,
            variables=request.variables,
        )
        builder = Builder(env, recipe, draft, channel)
        floor = builder.floor(fresh=False, fills_caches=False)
        _clear_out(env, draft)
        stack = (*floor, *builder.workspace_of(env.state.layers[env.recipe.floor :]))
        env.services.ensure()
        changes = builder.install(stack)
        number = env.add_recipe(replace(recipe, floor=len(floor)))
        return env.record(draft, changes, onto=replace(env.state, layers=stack, recipe=number))


def _clear_out(env: Environment, draft: PendingStep) -> None:
    """End what runs on the file system that is about to go, with its writes recorded."""
    processes = [each for each in env.processes.running() if each.info.kind == "command"]
    background = {each.job for each in env.processes.all()}
    if any(job not in background for job in env.jobs):
        raise Refused(
            f"a terminal or an agent is running inside {env.id}",
            hint="Leave it first, or fork the environment instead.",
        )
    commands.stop(env, [each for each in env.processes.all() if each.job in env.jobs])
    if processes:
        names = ", ".join(each.info.name for each in processes)
        draft.notes.append(f"Stopped {counted(len(processes), 'background command')}: {names}.")
