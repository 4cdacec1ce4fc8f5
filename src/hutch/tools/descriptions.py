"""Environments, services and steps as a model reads them, with container-use's keys."""

from collections.abc import Iterable
from typing import Any

import msgspec
from msgspec.structs import replace

from hutch.core.config import Config, Service
from hutch.core.container_use import as_container_use
from hutch.core.environments import Details
from hutch.core.records import Step
from hutch.errors import InvalidInput
from hutch.sdk.environment import Environment


def as_json(value: object) -> str:
    return msgspec.json.encode(value).decode()


def branch(env: Environment) -> str:
    return f"hutch/{env.id}"


def describe(details: Details) -> dict[str, Any]:
    return {
        "id": details.id,
        "title": details.title,
        "config": as_container_use(replace(details.config, image=details.config.image or "host")),
        "remote_ref": f"hutch/{details.id}",
        **{
            f"{verb}_command_to_share_with_user": f"hutch {verb} {details.id}"
            for verb in ("checkout", "log", "diff")
        },
    }


def introduce(env: Environment, *, with_services: bool = False) -> str:
    """An environment, for an agent that is about to work in it."""
    details = env.inspect()
    found = describe(details)
    if with_services and details.config.services:
        found["services"] = [
            describe_service(env, name, service)
            for name, service in details.config.services.items()
        ]
    if details.config.instructions:
        found["instructions"] = details.config.instructions
    return as_json(found)


def describe_service(env: Environment, name: str, service: Service) -> dict[str, Any]:
    (config,) = as_container_use(Config(services={name: service}))["services"]
    return {"config": config, "endpoints": endpoints(env, name, service.ports)}


def endpoints(env: Environment, host: str, ports: Iterable[int]) -> dict[str, dict[str, str]]:
    ports = list(ports)
    tunnels = env.ports() if ports else {}
    return {
        str(port): {"environment_internal": f"tcp://{host}:{port}"}
        | ({"host_external": f"tcp://127.0.0.1:{tunnels[port]}"} if port in tunnels else {})
        for port in ports
    }


def with_notes(text: str, step: Step) -> str:
    return "\n".join([text, *(f"Note: {note}" for note in step.notes)])


def read_variables(pairs: Iterable[str]) -> dict[str, str]:
    variables = {}
    for pair in pairs:
        name, equals, value = pair.partition("=")
        if not name or not equals:
            raise InvalidInput(f"{pair!r} is not a variable", hint="Write each as NAME=VALUE.")
        variables[name] = value
    return variables
