"""The JSON Schema and the reader come from one declaration, and so agree."""

import re
import tomllib
from pathlib import Path

import msgspec
import pytest
from jsonschema import Draft7Validator

from hutch.client.config.documents import Toml
from hutch.client.config.formats import FORMATS
from hutch.client.config.readers import BadValue
from hutch.client.config.schema import json_schema, project_settings, user_settings
from hutch.core.config import Config, Format
from tests.client.config.test_reading import EVERY_KEY

CHECKOUT = Path(__file__).parents[3]
EXAMPLES = {
    f"{page.name}-{number}": text
    for page in [CHECKOUT / "README.md", *sorted((CHECKOUT / "docs").rglob("*.md"))]
    for number, text in enumerate(re.findall(r"^```toml\n(.*?)^```", page.read_text(), re.M | re.S))
}


def schema_errors(text, *, user=False):
    validator = Draft7Validator(json_schema(user=user))
    return [error.message for error in validator.iter_errors(tomllib.loads(text))]


def keys_of(schema, prefix=""):
    for name, inner in schema.get("properties", {}).items():
        yield prefix + name, inner
        yield from keys_of(inner, f"{prefix}{name}.")
    for entries in (schema.get("items"), schema.get("additionalProperties")):
        if entries:
            yield from keys_of(entries, prefix)


@pytest.mark.parametrize("user", [False, True])
def test_the_schema_is_valid_and_describes_every_key(user):
    Draft7Validator.check_schema(schema := json_schema(user=user))

    keys = dict(keys_of(schema))
    assert {"mounts.from", "services.ready_seconds", "budget.requests"} <= keys.keys()
    assert [name for name, each in keys.items() if not each.get("description")] == []
    assert keys["workdir"]["default"] == "/workdir"
    assert keys["databases.allow"]["default"] == ["select"]


def test_every_format_is_implemented():
    assert set(FORMATS) == set(Format)


def test_the_manual_has_examples():
    assert len(EXAMPLES) > 10


@pytest.mark.parametrize("text", [EVERY_KEY, *EXAMPLES.values()], ids=["every key", *EXAMPLES])
def test_an_example_passes_both(text):
    is_users = "on_status" in text or "checkpoints" in text

    assert schema_errors(text, user=is_users) == []
    assert (user_settings if is_users else project_settings)(Toml("", text).values())


@pytest.mark.parametrize(
    "text",
    [
        'work_dir = "/src"',
        'workdir = "src"',
        'workdir = "/"',
        'image = " "',
        'user = "a b"',
        'setup = "make"',
        "install = [7]",
        'runner = "moon"',
        "ports = [0]",
        "ports = [65536]",
        'on_status = "say done"',
        'env."A=B" = "1"',
        "env.A = [1]",
        "services.db.ports = [5432]",
        'services."a b".image = "redis"',
        'services.db = {image = "redis", ready_seconds = 0}',
        'network.mode = "closed"',
        'network.ssh_agent = "yes"',
        'network.hosts = {"a.test" = "not a host"}',
        'mounts = [{from = "data"}]',
        'secrets.KEY.from = "hunter2"',
        'databases.main = {url = "env://URL", allow = ["grant"]}',
        'limits.memory = "lots"',
        "limits.disk = 0",
        "limits.cpus = 0",
        "limits.processes = 1.5",
        "budget.usd = -1",
        'budget.requests = {"example.com" = true}',
        "model.input_price = 1",
        "model.output_price = 1",
    ],
)
def test_a_mistake_fails_both(text):
    assert schema_errors(text)
    with pytest.raises(BadValue):
        project_settings(Toml("", text).values())


def test_a_stored_config_is_neither_checked_again_nor_changed():
    stored = (
        b'{"image":"Not An Image","workdir":"relative","setup":[""],"ports":[0],'
        b'"network":{},"files":{},"mounts":[{"from":"/a","to":"/proc"}],"limits":{"memory":-1},'
        b'"budget":{},"model":{}}'
    )

    assert msgspec.json.encode(msgspec.json.decode(stored, type=Config)) == stored
