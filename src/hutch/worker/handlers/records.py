"""Tracing files, repeating their changes, and taking over a pulled history."""

import hashlib
import os
import stat
from contextlib import suppress
from itertools import islice

from hutch.core.environments import Details
from hutch.core.records import Step, StepKind
from hutch.errors import InvalidInput, NotFound
from hutch.wire.channel import Channel
from hutch.wire.messages.records import (
    Adopt,
    AppendSteps,
    Fingerprint,
    ListOtherFiles,
    Locate,
    Location,
    PatchFiles,
    TrustSteps,
)
from hutch.worker.environments import lifecycle, pulled_steps
from hutch.worker.environments.status import details_of
from hutch.worker.environments.transaction import (
    Mode,
    begin,
    flush,
)
from hutch.worker.handlers import handles
from hutch.worker.layers.archives import extract_into
from hutch.worker.layers.shrinking import real_changes
from hutch.worker.layers.view import Found
from hutch.worker.worker import Worker

_MAX_LINKS = 40
_FILES_PER_ITEM = 1000


@handles(Fingerprint)
def fingerprint(worker: Worker, request: Fingerprint, channel: Channel) -> list[str | None]:
    env = worker.environment(request)
    flush(env)
    view = env.view(request.step)
    return [_digest(found) if (found := view.find(path[1:])) else None for path in request.paths]


@handles(Locate)
def locate(worker: Worker, request: Locate, channel: Channel) -> list[Location]:
    env = worker.environment(request)
    flush(env)
    view = env.view(request.step)
    image = env.image
    layers = tuple(f"{worker.layers.path(layer)}/" for layer in image.layers)
    binds = tuple(f"{folder}/" for folder in image.binds)

    def find(path: str) -> Found | None:
        if not f"{path}/".startswith(binds):
            return view.find(path[1:])
        try:
            return Found(path, os.lstat(path))
        except OSError:
            return None

    def follow(path: str) -> Location:
        done, rest, links = "", path.split("/"), 0
        while rest:
            name = rest.pop(0)
            if name in ("", ".", ".."):
                done = done.rpartition("/")[0] if name == ".." else done
            elif (found := find(f"{done}/{name}")) and stat.S_ISLNK(found.status.st_mode):
                if (links := links + 1) > _MAX_LINKS:
                    return Location(path=path, exists=False, from_image=False)
                target = os.readlink(found.source)
                done, rest = "" if target.startswith("/") else done, target.split("/") + rest
            else:
                done += f"/{name}"
        found = find(done)
        return Location(
            path=done or "/",
            exists=bool(found or not done),
            from_image=not done or bool(found and f"{found.source}/".startswith(layers + binds)),
            changed=found.status.st_ctime if found else None,
        )

    def search(name: str) -> Location:
        places = [follow(f"{folder}/{name}") for folder in image.env.get("PATH", "").split(":")]
        return next((place for place in places if place.exists), places[0])

    if any("\0" in path for path in request.paths):
        raise InvalidInput("a path cannot hold a NUL character")
    return [follow(path) if path.startswith("/") else search(path) for path in request.paths]


@handles(ListOtherFiles)
def list_other_files(worker: Worker, request: ListOtherFiles, channel: Channel) -> None:
    env = worker.environment(request)
    state = env.state_at(request.step)
    if not state.own_layer:
        raise NotFound(f"the changes of {env.id}@{request.step} are no longer held")
    changes = real_changes(env.layers.path(state.own_layer), env.layers.view(state.layers[:-1]))
    step = env.history.read_step(state.record, state.step)
    files = env.history.other_files(step, state.commit, changes, env.config.workdir)
    while batch := list(islice(files, _FILES_PER_ITEM)):
        channel.send_item(env.policy.scrubber.record(batch))


@handles(PatchFiles)
def patch_files(worker: Worker, request: PatchFiles, channel: Channel) -> Step:
    env = worker.environment(request)
    with begin(env, Mode.FILES, request, StepKind.COPY, request.text) as step:
        for path in request.removed:
            with suppress(NotFound):
                step.files.remove(path)
        extract_into(step.files, channel.reader(), "/")
        return step.commit()


@handles(Adopt)
def adopt(worker: Worker, request: Adopt, channel: Channel) -> Details:
    env = lifecycle.adopt(worker.environments, worker.environment(request), request)
    env.history.store.release_upload_lease()
    return details_of(env)


@handles(AppendSteps)
def append_steps(worker: Worker, request: AppendSteps, channel: Channel) -> int:
    env = worker.environment(request)
    env.history.store.release_upload_lease()
    return pulled_steps.append_steps(env, request)


@handles(TrustSteps)
def trust_steps(worker: Worker, request: TrustSteps, channel: Channel) -> None:
    seed = worker.environments.get(request.project, request.seed) if request.seed else None
    pulled_steps.trust_steps(worker.environment(request), seed, request)


def _digest(found: Found) -> str:
    mode = found.status.st_mode
    if stat.S_ISLNK(mode):
        return f"link {hashlib.sha256(os.readlink(os.fsencode(found.source))).hexdigest()}"
    if not stat.S_ISREG(mode):
        return f"{mode:o}"
    with found.open() as file:
        return f"{mode:o} {hashlib.file_digest(file, 'sha256').hexdigest()}"
