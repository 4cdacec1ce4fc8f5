"""Making, finding, steering and deleting environments."""

import time

from msgspec.structs import replace

from hutch.core.comments import comments_text
from hutch.core.environments import Details, Summary
from hutch.core.records import Step, StepKind
from hutch.wire.channel import Channel
from hutch.wire.messages.environments import (
    ApplyConfig,
    Changed,
    ConnectAgent,
    Create,
    Delete,
    DueInstall,
    Fork,
    Inspect,
    Leftovers,
    ListAllEnvironments,
    ListEnvironments,
    ListLeftovers,
    MarkInstalled,
    Reconfigure,
    Retitle,
    Rewind,
    Say,
    SetAssigned,
    SetPaused,
    TakeNotices,
    Watch,
)
from hutch.worker.environments import config_changes, lifecycle, reinstalls, start_commands
from hutch.worker.environments.environment import Environment
from hutch.worker.environments.leftovers import leftovers_of, unchanged_since
from hutch.worker.environments.outgoing import outgoing_scrubber, require_secrets
from hutch.worker.environments.status import details_of, summary_of
from hutch.worker.environments.transaction import (
    Mode,
    begin,
    between_commits,
)
from hutch.worker.handlers import handles
from hutch.worker.runs import conversations, notices
from hutch.worker.runs.detached import run_state, stop_run
from hutch.worker.runs.oversight import agents_inside
from hutch.worker.runs.turns import follow_turn
from hutch.worker.worker import Worker

_BATCH_SECONDS = 0.05
"""Changes within this time are sent to a watcher as one."""


@handles(Create)
def create(worker: Worker, request: Create, channel: Channel) -> Details:
    return details_of(lifecycle.create(worker.environments, request, channel))


@handles(Fork)
def fork(worker: Worker, request: Fork, channel: Channel) -> Details:
    return details_of(lifecycle.fork(worker.environments, worker.environment(request), request))


@handles(Rewind)
def rewind(worker: Worker, request: Rewind, channel: Channel) -> Step:
    return lifecycle.rewind(worker.environment(request), request)


@handles(Reconfigure)
def reconfigure(worker: Worker, request: Reconfigure, channel: Channel) -> Step:
    return lifecycle.reconfigure(worker.environment(request), request, channel)


@handles(ApplyConfig)
def apply_config(worker: Worker, request: ApplyConfig, channel: Channel) -> Step | None:
    return config_changes.apply_config(worker.environment(request), request)


@handles(DueInstall)
def due_install(worker: Worker, request: DueInstall, channel: Channel) -> tuple[str, ...] | None:
    env = worker.environment(request)
    if not request.always and (env.state.has_conflicts or not reinstalls.is_due(env)):
        return None
    env.update_metadata(needs_install=True)  # A run that fails may leave half of a result.
    start_commands.hold_for_install(env)
    return env.metadata.config.install


@handles(MarkInstalled)
def mark_installed(worker: Worker, request: MarkInstalled, channel: Channel) -> list[str]:
    reinstalls.mark_installed(env := worker.environment(request), request.steps)
    start_commands.release_after_install(env)
    return lifecycle.retry_services(env)


@handles(ListEnvironments)
def list_environments(worker: Worker, request: ListEnvironments, channel: Channel) -> list[Summary]:
    listed = [env for env in worker.environments.of(request.project) if not env.metadata.temporary]
    return sorted((summary_of(env) for env in listed), key=lambda each: each.updated, reverse=True)


@handles(ListAllEnvironments)
def list_all_environments(
    worker: Worker, request: ListAllEnvironments, channel: Channel
) -> dict[str, list[Summary]]:
    projects: dict[str, list[Summary]] = {}
    for env in worker.environments.all():
        if not env.metadata.temporary:
            projects.setdefault(env.project, []).append(summary_of(env))
    return projects


@handles(Inspect)
def inspect(worker: Worker, request: Inspect, channel: Channel) -> Details:
    return details_of(worker.environment(request))


@handles(Retitle)
def retitle(worker: Worker, request: Retitle, channel: Channel) -> Details:
    env = worker.environment(request)
    require_secrets(env)
    env.update_metadata(title=outgoing_scrubber(env).title(request.title))
    return details_of(env)


@handles(ListLeftovers)
def list_leftovers(worker: Worker, request: ListLeftovers, channel: Channel) -> Leftovers:
    env = worker.environment(request)
    return replace(leftovers_of(env), has_run=run_state(env) == "running")


@handles(Delete)
def delete(worker: Worker, request: Delete, channel: Channel) -> None:
    env = worker.environment(request)
    if request.checked_step is None:
        stop_run(env)
        worker.environments.delete(env)
    else:
        worker.environments.delete(env, unchanged_since(env, request.checked_step))
        stop_run(env)  # One that started after the check.


@handles(SetAssigned)
def set_assigned(worker: Worker, request: SetAssigned, channel: Channel) -> None:
    worker.environment(request).update_metadata(assigned=request.assigned)


@handles(SetPaused)
def set_paused(worker: Worker, request: SetPaused, channel: Channel) -> None:
    env = worker.environment(request)
    env.set_paused(request.paused)
    for agent in agents_inside(env):
        agent.follow_pause()


@handles(Say)
def say(worker: Worker, request: Say, channel: Channel) -> Step:
    env = worker.environment(request)
    with begin(env, Mode.NOTE, request, StepKind.MESSAGE) as step:
        step.record.explanation = request.text
        if comments := request.comments:
            step.record.explanation = comments_text(comments, request.text)
            step.details.update(
                {"comments": comments, "text": request.text, "commit": request.commit}
            )
        for agent in agents_inside(env) if request.caller.is_person else ():
            step.record.notes.extend(agent.expect_message())
        if request.caller.is_person and run_state(env) != "interrupted":
            step.record.notes += conversations.how_to_go_on(env)
        said = step.commit()
    if env.metadata.paused and request.caller.is_person:
        env.update_metadata(pause_message=said.step)
    return said


@handles(TakeNotices)
def take_notices(worker: Worker, request: TakeNotices, channel: Channel) -> list[str]:
    env = worker.environment(request)
    if taken := notices.take_notices(env):
        for agent in agents_inside(env):
            if agent.has_prompts:
                agent.mark_delivered()
    return taken


@handles(ConnectAgent)
def connect_agent(worker: Worker, request: ConnectAgent, channel: Channel) -> None:
    env = worker.environment(request)
    env.live.agents[channel] = request.busy
    env.changed()
    try:
        if request.is_turn:
            follow_turn(env, channel)
        channel.wait_closed()
    finally:
        with between_commits(env):
            if len(env.live.agents) == 1 and not (env.is_deleted or worker.stopping.is_set()):
                env.update_metadata(finished=True)
            del env.live.agents[channel]
        env.changed()


@handles(Watch)
def watch(worker: Worker, request: Watch, channel: Channel) -> None:
    sent: dict[Environment, Summary | None] = {}
    with worker.environments.subscribe() as subscription:
        channel.on_close(subscription.wake.set)
        while not channel.closed:
            for env in subscription.take():
                summary = None if env.is_deleted else summary_of(env)
                if request.project in (None, env.project) and summary != sent.get(env):
                    channel.send_item(Changed(env.project, env.id, summary))
                    sent[env] = summary
                if summary is None:
                    sent.pop(env, None)
            if not channel.closed:
                subscription.wake.wait()
            time.sleep(_BATCH_SECONDS)
