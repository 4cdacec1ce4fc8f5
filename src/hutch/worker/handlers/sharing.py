"""Keeping secrets out of what is handed over."""

from hutch.core.scrubbing import distinct_finder
from hutch.wire.channel import Channel
from hutch.wire.messages.sharing import (
    FetchScrubbedRecords,
    FindSecrets,
    HeldSecret,
    Scrub,
    ScrubbedRecords,
)
from hutch.worker.environments.outgoing import named_secrets, outgoing_scrubber, require_secrets
from hutch.worker.environments.scrubbed_records import scrubbed_records
from hutch.worker.git.held_secrets import SecretSearch
from hutch.worker.handlers import handles
from hutch.worker.worker import Worker


@handles(FindSecrets)
def find_secrets(worker: Worker, request: FindSecrets, channel: Channel) -> list[HeldSecret]:
    env = worker.environment(request)
    if request.is_leaving:
        require_secrets(env)
    search = SecretSearch(env.history.store, named_secrets(env), env.metadata.base.commit)
    return search.up_to(request.commit)


@handles(Scrub)
def scrub(worker: Worker, request: Scrub, channel: Channel) -> None:
    finder = distinct_finder(outgoing_scrubber(worker.environment(request)).secrets())
    channel.send(finder.scrub(b"".join(channel.chunks())))


@handles(FetchScrubbedRecords)
def fetch_scrubbed_records(
    worker: Worker, request: FetchScrubbedRecords, channel: Channel
) -> ScrubbedRecords:
    env = worker.environment(request)
    store, scrubber, record = env.history.store, outgoing_scrubber(env), request.record
    if (
        scrubber.secrets()
        and (record := scrubbed_records(store, record, scrubber)) != request.record
    ):
        for chunk in store.work.pack([record, f"^{request.record}"]):
            channel.send(chunk)
    return ScrubbedRecords(record=record, config=scrubber.record(env.config))
