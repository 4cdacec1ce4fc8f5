"""What a replay starts from: the recorded config, and the tools of that time."""

from collections.abc import Sequence
from typing import TypedDict

import msgspec
from msgspec.structs import replace

from hutch.client.config import capped
from hutch.client.config.grants import grants
from hutch.client.connection.environment import EnvironmentConnection
from hutch.core.config import Config
from hutch.core.records import Step
from hutch.core.scrubbing import MASK
from hutch.core.summaries import short_list
from hutch.core.text import valid_text
from hutch.errors import Damaged, Untrusted
from hutch.wire.messages.records import Fingerprint, Locate


def initial_config(creation: Step, now: Config | None = None) -> Config:
    """The config of step 0. Values that the record masks as secrets are taken from `now`."""
    try:
        recorded = creation.details["config"]
        return msgspec.convert(_unmasked(recorded, msgspec.to_builtins(now)), Config)
    except (KeyError, msgspec.ValidationError):
        raise Damaged(
            "the record of step 0 holds no config that this version can read",
            hint="Run `hutch fsck`, or upgrade Hutch if a newer one wrote the record.",
        ) from None


class InstallOptions(TypedDict):
    install: bool
    keep_failed: bool


def install_options(creation: Step) -> InstallOptions:
    """The arguments of `create` that repeat a creation whose `install` was left out or failed."""
    is_skipped = bool(creation.details.get("install_skipped"))
    return {"install": not is_skipped, "keep_failed": bool(creation.exit_code)}


def with_recorded_shell(config: Config, creation: Step) -> Config:
    """Earlier releases ran `setup` and `install` in sh, even where there was bash."""
    lines = {*config.setup, *config.install}
    ran = (each.argv[0] for each in creation.processes if lines.intersection(each.argv[2:]))
    return replace(config, shell="sh") if not config.shell and next(ran, None) == "sh" else config


def _unmasked(recorded: object, now: object) -> object:
    if isinstance(recorded, dict) and isinstance(now, dict):
        return {key: _unmasked(each, now.get(key)) for key, each in recorded.items()}
    if isinstance(recorded, list) and isinstance(now, list | tuple):
        return [*map(_unmasked, recorded, now), *recorded[len(now) :]]
    if isinstance(recorded, str) and isinstance(now, str):
        first, *rest = recorded.split(MASK.decode())
        if rest and now.startswith(first) and now.endswith(rest[-1]):
            return now
    return recorded


def authorized_config(env: EnvironmentConnection, config: Config) -> Config:
    """A recorded config, if the user has granted this environment all that it asks for.

    Records come from a worker, and a worker on another machine is not trusted.
    """
    project = env.project
    config = replace(capped(config), runner=env.runner)
    sources = env.secret_sources()
    asked = [
        *(f"secrets.{n}" for n, s in config.secrets.items() if sources.secrets.get(n) != s.source),
        *(
            f"databases.{n}"
            for n, d in config.databases.items()
            if sources.databases.get(n) != d.url
        ),
        *(["network.ssh_agent"] if config.network.ssh_agent and sources.ssh_agent is None else []),
    ]
    if env.runner != "local":
        local_files = Config(image=config.image, services=config.services, files=config.files)
        local_files = replace(local_files, features=config.features, container=config.container)
        if wanted := grants(local_files, project.root):
            trusted = grants(env.project_in_folder().config(), project.root)
            asked += [line for line in wanted if line not in trusted]
    if asked:
        raise Untrusted(
            f"the records of {env.id} ask for what it was not given here: {', '.join(asked)}",
            hint="Put that in the project's config and run `hutch trust`, or push and pull it.",
        )
    return config


def changed_tools(
    source: EnvironmentConnection, steps: Sequence[Step], copy: EnvironmentConnection
) -> list[str]:
    """The host image is this machine's own programs, which can change under a record."""
    first_use = {
        process.argv[0]: step.started.timestamp()
        for step in reversed(steps)
        for process in step.processes
        if process.argv and (process.argv[0].startswith("/") or "/" not in process.argv[0])
    }
    locations = source.call(source.request(Locate, paths=list(first_use)))
    tools = [pair for pair in zip(locations, first_use.values(), strict=True) if pair[0].from_image]
    # The image binds most of them, and holds copies of the rest.
    paths = [location.path for location, _ in tools]
    then, now = (env.call(env.request(Fingerprint, paths=paths)) for env in (source, copy))
    changed = {
        valid_text(location.path): None
        for (location, used), old, new in zip(tools, then, now, strict=True)
        if old != new or (location.changed or 0) > used
    }
    return [f"these tools have changed since: {short_list(list(changed), 12)}"] if changed else []
