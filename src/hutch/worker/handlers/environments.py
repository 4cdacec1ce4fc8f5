import time

from hutch.core.environments import Details, Summary
from hutch.core.notices import notice_text
from hutch.core.records import Step
from hutch.wire.channel import Channel
from hutch.wire.messages.environments import (
    Attend,
    Changed,
    Create,
    Delete,
    Fork,
    Inspect,
    ListEnvironments,
    Reconfigure,
    Retitle,
    Rewind,
    Say,
    SetPaused,
    TakeNews,
    Watch,
)
from hutch.worker.environments import lifecycle
from hutch.worker.environments.environment import Environment
from hutch.worker.handlers import handles
from hutch.worker.runs import stop_run
from hutch.worker.worker import Worker

_GATHERING_SECONDS = 0.05
_MOST_NEWS = 50


@handles(Create)
def create(worker: Worker, request: Create, channel: Channel) -> Details:
    return lifecycle.create(worker, request, channel).details()


@handles(Fork)
def fork(worker: Worker, request: Fork, channel: Channel) -> Details:
    return lifecycle.fork(worker.environment(request), request).details()


@handles(Rewind)
def rewind(worker: Worker, request: Rewind, channel: Channel) -> Step:
    return lifecycle.rewind(worker.environment(request), request)


@handles(Reconfigure)
def reconfigure(worker: Worker, request: Reconfigure, channel: Channel) -> Step:
    return lifecycle.reconfigure(worker.environment(request), request, channel)


@handles(ListEnvironments)
def list_environments(worker: Worker, request: ListEnvironments, channel: Channel) -> list[Summary]:
    listed = [env for env in worker.environments.of(request.project) if not env.facts.temporary]
    return sorted((env.summary() for env in listed), key=lambda each: each.updated, reverse=True)


@handles(Inspect)
def inspect(worker: Worker, request: Inspect, channel: Channel) -> Details:
    return worker.environment(request).details()


@handles(Retitle)
def retitle(worker: Worker, request: Retitle, channel: Channel) -> Details:
    env = worker.environment(request)
    env.amend(title=request.title)
    return env.details()


@handles(Delete)
def delete(worker: Worker, request: Delete, channel: Channel) -> None:
    stop_run(env := worker.environment(request))
    worker.environments.delete(env)


@handles(SetPaused)
def set_paused(worker: Worker, request: SetPaused, channel: Channel) -> None:
    worker.environment(request).set_paused(request.paused)


@handles(Say)
def say(worker: Worker, request: Say, channel: Channel) -> Step:
    env = worker.environment(request)
    draft = env.begin(request, "message", None)
    draft.record.explanation = request.text
    return env.record(draft)


@handles(TakeNews)
def take_news(worker: Worker, request: TakeNews, channel: Channel) -> list[str]:
    env = worker.environment(request)
    if env.has_visitor:
        env.settle()
    if not env.news:
        return []
    with env.lock:
        numbers, env.news = env.news, []
        env.amend(told=env.state.step)
    return [notice_text(env.history.read_step(env.state.record, n)) for n in numbers[-_MOST_NEWS:]]


@handles(Attend)
def attend(worker: Worker, request: Attend, channel: Channel) -> None:
    env = worker.environment(request)
    env.attendants[channel] = request.busy
    env.changed()
    channel.wait_closed()
    with env.lock:
        if len(env.attendants) == 1 and not (env.is_deleted or worker.stopping.is_set()):
            env.amend(finished=True)
        del env.attendants[channel]
    env.changed()


@handles(Watch)
def watch(worker: Worker, request: Watch, channel: Channel) -> None:
    sent: dict[Environment, Summary | None] = {}
    with worker.environments.subscribe() as subscription:
        channel.on_close(subscription.wake.set)
        while not channel.closed:
            for env in subscription.take():
                summary = None if env.is_deleted else env.summary()
                if request.project in (None, env.project) and summary != sent.get(env):
                    channel.send_item(Changed(env.project, env.id, summary))
                    sent[env] = summary
                if summary is None:
                    sent.pop(env, None)
            if not channel.closed:
                subscription.wake.wait()
            time.sleep(_GATHERING_SECONDS)
