"""Every key of `config.toml`, and what it takes."""

import posixpath
import re
from importlib import import_module

from hutch.client.config.values import (
    BadValue,
    Reader,
    Table,
    amount,
    at,
    checked,
    count,
    filled_text,
    list_of,
    map_of,
    one_of,
    port,
    positive,
    refined,
    size,
    switch,
    table,
    text,
    variable_name,
    variable_text,
    wrong,
)
from hutch.core.image_names import HOST, parse_image
from hutch.core.names import check_name
from hutch.util.user_dirs import config_folder

_RESERVED = ("/proc", "/sys", "/dev", "/.hutch")


def inner_folder(value: object) -> str:
    if not text(value).startswith("/"):
        raise wrong(value, "an absolute path inside the environment")
    path = posixpath.normpath("/" + text(value).lstrip("/"))
    if path == "/" or any(f"{path}/".startswith(f"{folder}/") for folder in _RESERVED):
        raise wrong(value, "a folder that the container does not need for itself")
    return path


def user(value: object) -> str:
    if not re.fullmatch(r"[\w.$-]+(:[\w.$-]+)?", variable_text(value)):
        raise wrong(value, "NAME, UID or UID:GID")
    return variable_text(value)


def _later(module: str, check: str) -> Reader:
    """A check whose module is loaded only for a config that has such a key."""
    return checked(lambda value: getattr(import_module(module), check)(value))


def _check_glob(glob: str) -> None:
    from hutch.core.patterns import Patterns

    Patterns([glob])


def _operation(value: object) -> object:
    from hutch.core.sql import OPERATIONS

    return one_of(*sorted(OPERATIONS))(text(value).lower())


def _with_mode(network: Table) -> Table:
    return {"mode": "allow"} | network if "allow" in network else network


def _with_both_prices(model: Table) -> Table:
    if ("input_price" in model) != ("output_price" in model):
        raise BadValue("`input_price` and `output_price` go together", hint="Give both or neither.")
    return model


image = checked(lambda name: name == HOST or parse_image(name))
secret_source = _later("hutch.client.host.secrets", "check_source")
commands = list_of(filled_text)
variables = map_of(variable_name, variable_text)
service_name = checked(lambda name: check_name(name, "a service"))
_rule = _later("hutch.core.network.rules", "parse_rule")
_binding = _later("hutch.core.network.rules", "parse_binding")
_host = _later("hutch.core.network.rules", "parse_host")
_globs = list_of(checked(_check_glob))

_KEYS = {
    "image": image,
    "workdir": inner_folder,
    "user": user,
    "setup": commands,
    "install": commands,
    "instructions": text,
    "caches": list_of(inner_folder),
    "runner": _later("hutch.client.runners.names", "runner_of"),
    "ports": list_of(port),
    "env": variables,
    "checks": map_of(filled_text, filled_text),
    "services": map_of(
        service_name,
        table(
            {
                "image": image,
                "command": filled_text,
                "ports": list_of(port),
                "env": variables,
                "ready_seconds": positive(amount),
            },
            needs=["image"],
        ),
    ),
    "network": refined(
        table(
            {
                "mode": one_of("open", "allow", "off"),
                "allow": list_of(_rule),
                "deny": list_of(_rule),
                "hosts": map_of(_host, _host),
                "ssh_agent": switch,
            }
        ),
        _with_mode,
    ),
    "files": table({"read_only": _globs, "hidden": _globs, "include": _globs}),
    "mounts": list_of(
        table({"from": filled_text, "to": inner_folder, "writable": switch}, needs=["from", "to"])
    ),
    "secrets": map_of(
        variable_name, table({"from": secret_source, "hosts": list_of(_binding)}, needs=["from"])
    ),
    "databases": map_of(
        checked(lambda name: check_name(name, "a database")),
        table(
            {"url": secret_source, "allow": list_of(_operation), "tables": list_of(filled_text)},
            needs=["url"],
        ),
    ),
    "limits": table(
        {
            "memory": positive(size),
            "cpus": positive(amount),
            "processes": positive(count),
            "disk": positive(size),
            "command_seconds": positive(amount),
        }
    ),
    "budget": table(
        {
            "steps": count,
            "minutes": amount,
            "tokens": count,
            "usd": amount,
            "requests": map_of(_rule, count),
        }
    ),
    "model": refined(
        table(
            {
                "name": filled_text,
                "provider": one_of("openai", "anthropic", "gemini"),
                "base_url": filled_text,
                "api_key": secret_source,
                "context_tokens": positive(count),
                "input_price": amount,
                "output_price": amount,
            }
        ),
        _with_both_prices,
    ),
    "dependencies": map_of(checked(lambda name: check_name(name, "a module")), filled_text),
}

_project_table = table(_KEYS)
user_settings = table(_KEYS | {"on_status": filled_text})


def project_settings(value: object) -> Table:
    if isinstance(value, dict) and "on_status" in value:
        with at("on_status"):
            raise BadValue(
                "unknown key in a project's config, since it runs a command on your machine",
                hint=f"Move it to {config_folder() / 'config.toml'}.",
            )
    settings: Table = _project_table(value)
    return settings
