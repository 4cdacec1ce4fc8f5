"""Environments, services and steps as a model reads them, with container-use's keys."""

from collections.abc import Iterable, Sequence
from typing import Any

import msgspec
from msgspec.structs import replace

from hutch.core.config import Config, Service
from hutch.core.container_use import as_container_use
from hutch.core.environments import Details
from hutch.core.records import Ignored, Step
from hutch.core.scratch import is_scratch
from hutch.core.services import published_ports
from hutch.core.text import one_line
from hutch.errors import ConfigError, InvalidInput, Untrusted
from hutch.sdk.checks import configured_checks
from hutch.sdk.environment import Environment, connection_of

CHECKS_NOTE = "The checks judge your work. Run them with environment_check before you finish."
INSTALL_NOTE = (
    "The project's install commands failed, so this environment is not ready. Fix the cause in the "
    "files, or with environment_config. That tool runs them again, even with an empty config. "
    "Tell the user what was wrong."
)

_MAX_CHANGED = 10
_MAX_PATH = 200
_CHANGE_MARKS = {"added": " (new)", "modified": "", "deleted": " (deleted)"}


def as_json(value: object) -> str:
    return msgspec.json.encode(value).decode()


def branch(env: Environment) -> str:
    return f"hutch/{env.id}"


def describe(details: Details, project: str) -> dict[str, Any]:
    found = {
        "id": details.id,
        "title": details.title,
        "config": as_container_use(replace(details.config, image=details.config.image or "host")),
    }
    if is_scratch(project):  # It has no branch, and the command line cannot open it.
        return found
    return found | {
        "remote_ref": f"hutch/{details.id}",
        **{
            f"{verb}_command_to_share_with_user": f"hutch {verb} {details.id}"
            for verb in ("checkout", "log", "diff")
        },
    }


def introduce(env: Environment, *, with_services: bool = False, notes: Sequence[str] = ()) -> str:
    """An environment, for an agent that is about to work in it."""
    details = env.inspect()
    found = describe(details, env.project.id)
    if with_services and details.config.services:
        found["services"] = [
            describe_service(env, name, service)
            for name, service in details.config.services.items()
        ]
    if notes:
        found["notes"] = list(notes)
    if details.install_failure:
        found["install_failure"] = details.install_failure
        found["install_note"] = INSTALL_NOTE
    if details.config.folder:
        found["folder_note"] = folder_note(details.config)
    if checks := checks_of(env):
        found["checks"] = checks
        found["checks_note"] = CHECKS_NOTE
    if details.config.instructions:
        found["instructions"] = details.config.instructions
    return as_json(found)


def folder_note(config: Config) -> str:
    """Empty if commands start at the repository's top."""
    return config.folder and (
        f"Commands start in {config.start_folder}. "
        f"The file tools' relative paths start in {config.workdir}."
    )


def checks_of(env: Environment) -> dict[str, str]:
    """A mistake in the user's config must not keep an agent out of an environment that exists."""
    try:
        return configured_checks(connection_of(env))
    except (ConfigError, Untrusted):
        return env.inspect().config.checks


def describe_service(env: Environment, name: str, service: Service) -> dict[str, Any]:
    (config,) = as_container_use(Config(services={name: service}))["services"]
    published = published_ports(service)
    unpublished = [port for port in service.ports if port not in published.values()]
    found = endpoints(env, name, unpublished) | endpoints(env, "localhost", published)
    return {"config": config, "endpoints": found}


def endpoints(env: Environment, host: str, ports: Iterable[int]) -> dict[str, dict[str, str]]:
    ports = list(ports)
    tunnels = env.ports() if ports else {}
    return {
        str(port): {"environment_internal": f"tcp://{host}:{port}"}
        | ({"host_external": f"tcp://127.0.0.1:{tunnels[port]}"} if port in tunnels else {})
        for port in ports
    }


def with_notes(text: str, step: Step) -> str:
    return "\n".join([text, *(f"Note: {note}" for note in [*_ignored(step), *step.notes])])


def changed_files(step: Step) -> str:
    """A line that names the first few files that a step changed on the branch, or nothing."""
    names = [
        one_line(each.path, _MAX_PATH) + _CHANGE_MARKS[each.change]
        for each in step.files[:_MAX_CHANGED]
    ]
    more = len(step.files) + step.omitted.get("files", 0) - len(names)
    return f"Changed: {', '.join(names)}{f' and {more:,} more' if more else ''}" if names else ""


def _ignored(step: Step) -> list[str]:
    if not (names := [_ignored_name(each) for each in step.details.get("ignored", ())]):
        return []
    return [
        f"Ignored by git, so not handed over to the user: {', '.join(names)}. "
        "If the work needs one, `git add -f` it or change .gitignore."
    ]


def _ignored_name(ignored: Ignored) -> str:
    path, files = one_line(ignored["path"], _MAX_PATH), ignored["files"]
    if not path:
        return f"and {files:,} more"
    return f"{path} ({files:,} files)" if files > 1 else path


def read_variables(pairs: Iterable[str]) -> dict[str, str]:
    variables = {}
    for pair in pairs:
        name, equals, value = pair.partition("=")
        if not name or not equals:
            raise InvalidInput(f"{pair!r} is not a variable", hint="Write each as NAME=VALUE.")
        variables[name] = value
    return variables
