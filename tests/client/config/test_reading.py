import json

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from hutch.client.config import preview_config
from hutch.client.config.sources import project_source
from hutch.core.config import Config, Mount, Secret, Service
from hutch.errors import ConfigError

OWN, THEIRS, DEV = ".hutch/config.toml", ".container-use/environment.json", ".devcontainer.json"

EVERY_KEY = '''\
image = "python:3.13"
workdir = "/src/"
user = 1000
setup = ["apt-get update && echo é"]
install = [
    "pip install -e .",  # after the source
]
instructions = """
Run the tests.
"""
caches = ["/root/.cache/pip"]
runner = "local"
ports = [8000]

[env]
TZ = "UTC"
PYTHON = 3.10
WORKERS = 4
DEBUG = true

[checks]
test = "pytest -q"

[services.db]
image = "postgres:17"
ports = [5432]

[network]
allow = ["*.example.com", "GET api.example.org/v1/*"]
deny = ["ads.example.com"]
hosts = { "api.test" = "127.0.0.1" }

[files]
read_only = ["migrations/**"]
hidden = ["secrets/**"]
include = [".env"]

[[mounts]]
from = "data"
to = "/data"

[secrets.API_TOKEN]
from = "op://dev/api/token"
hosts = ["api.example.org"]

[databases.orders]
url = "env://ORDERS_URL"
allow = ["SELECT", "insert"]

[limits]
memory = "4G"
cpus = 1.5
disk = "512 MiB"

[budget]
tokens = 2_000_000
usd = 5.0
requests = { "api.example.org" = 100 }

[model]
name = "qwen3-coder"
api_key = "env://OPENAI_API_KEY"

[dependencies]
lint = "../tools/lint"
'''


@pytest.fixture
def read(tmp_path, home):
    def read(text, name=OWN):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return preview_config(tmp_path)

    return read


def test_without_a_file_everything_is_the_default(tmp_path, home):
    assert preview_config(tmp_path) == Config()


def test_every_key_is_read(read, tmp_path):
    config = read(EVERY_KEY)

    assert (config.workdir, config.user, config.ports) == ("/src", "1000", (8000,))
    assert config.env == {"TZ": "UTC", "PYTHON": "3.10", "WORKERS": "4", "DEBUG": "true"}
    assert config.network.mode == "allow"
    assert config.mounts == (Mount(source=str(tmp_path / "data"), to="/data"),)
    assert config.databases["orders"].allow == ("select", "insert")
    assert (config.limits.memory, config.limits.disk, config.limits.cpus) == (
        4 << 30,
        512 << 20,
        1.5,
    )
    assert (config.budget.tokens, config.budget.usd) == (2_000_000, 5)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        (OWN, EVERY_KEY),
        (THEIRS, '{\n    "base_image": "debian:12",\n    "env": ["A=é"]\n}\n'),
        (DEV, '{\n    // é\n    "containerEnv": {"A": "é", "B": 3.10},\n}\n'),
    ],
    ids=["own", "container-use", "devcontainer"],
)
def test_a_file_as_windows_saves_it_reads_the_same(read, name, text):
    saved = "\ufeff" + text.replace("\n", "\r\n").replace("    ", "\t")

    assert read(saved, name) == read(text, name) != Config()


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("workdir =", "work_dir =", "work_dir: unknown key; the nearest known one is `workdir`"),
        ("[limits]", "[limit]", "the nearest known one is `limits`"),
        ("deny =", "denny =", "network.denny: unknown key; the nearest known one is `deny`"),
        ("instructions =", "instruction =", "`instructions`"),
        ('"pip install -e ."', "7", r"install\[0\]: expected text"),
        ('"python:3.13"', '"Python 3"', "cannot name an image"),
        ('"python:3.13"', "python", "invalid value"),
        ('"/src/"', '"/proc/x"', "workdir"),
        ('"4G"', '"lots"', "a size such as"),
        ("cpus = 1.5", "cpus = 0", "more than 0"),
        ("usd = 5.0", "usd = nan", "a number from 0 up"),
        ("[5432]", "[70000]", "a port"),
        ('"ads.example.com"', '"https://ads.example.com"', "not a network rule"),
        ('"127.0.0.1"', '"not a host"', "neither a host name"),
        ('"secrets/**"', '"../secrets"', "files.hidden"),
        ('"op://dev/api/token"', '"hunter2"', "by a reference"),
        ('"insert"', '"grant"', "databases.orders.allow"),
        ('runner = "local"', 'runner = "moon"', "runner"),
        ('runner = "local"', 'on_status = "say done"', "on_status: unknown key in a project"),
        ('[services.db]\nimage = "postgres:17"', "[services.db]", "`image` is missing"),
    ],
)
def test_a_mistake_is_named_with_its_line(read, old, new, message):
    line = EVERY_KEY[: EVERY_KEY.index(old)].count("\n") + 1

    with pytest.raises(ConfigError, match=rf"^\.hutch/config\.toml, line {line}: .*{message}"):
        read(EVERY_KEY.replace(old, new))


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        (OWN, b'\ninstructions = "\xe9"', "line 2: it is not UTF-8"),
        (OWN, "# a comment\n" * 100_000, r"line \d+: the file grows past"),
        (OWN, "\nsetup = " + "[" * 5000, "line 2: it is nested too deeply"),
        (OWN, 'setup = [\n"a",\n', "line 2"),
        (THEIRS, '{\n"env": [\n"A=1",\n"B"\n]}', r"line 4: env\[1\]: expected NAME=VALUE"),
        (THEIRS, '{"services": [\n{"name": "a"}]}', "line 2: .*`image` is missing"),
        (THEIRS, "[]", "line 1: expected an object"),
        (DEV, '/* a\nb */ {\n"image": "a"\n"name": "b"}', "line 4: expecting ',' delimiter"),
        (DEV, '{"name": "{",\n"forwardPorts": [1,\n"x"]}', r"line 3: forwardPorts\[1\]"),
        (DEV, "", "line 1"),
    ],
    ids=lambda value: repr(value)[:20],
)
def test_a_broken_file_is_refused_with_its_line(read, name, text, message):
    with pytest.raises(ConfigError, match=f"^{name}, {message}"):
        read(text, name)


KEYS = """image build args dockerfile containerEnv forwardPorts appPort postCreateCommand remoteUser
workspaceFolder env services secrets name base_image exposed_ports"""
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5),
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.dictionaries(st.sampled_from(KEYS.split()), inner, max_size=3)
    ),
    max_leaves=6,
)


@pytest.mark.parametrize("name", [THEIRS, DEV])
@settings(derandomize=True, database=None, deadline=None, suppress_health_check=[*HealthCheck])
@given(values=st.dictionaries(st.sampled_from(KEYS.split()), VALUES, max_size=2))
def test_any_json_gives_a_config_or_an_error_with_a_line(read, name, values):
    try:
        assert isinstance(read(json.dumps(values), name), Config)
    except ConfigError as error:
        assert error.message.startswith(f"{name}, line 1")


def test_the_first_file_that_exists_is_read(read):
    read('{"image": "d"}', DEV)
    assert read('{"image": "c"}', ".devcontainer/devcontainer.json").image == "c"
    assert read('{"base_image": "b"}', THEIRS).image == "b"
    assert read('image = "a"').image == "a"


def test_every_key_of_container_use_is_read(read, tmp_path):
    service = {
        "name": "db",
        "image": "redis",
        "command": "run",
        "exposed_ports": [1],
        "env": ["A="],
    }
    values = {
        "workdir": "/app",
        "setup_commands": ["a && b"],
        "install_commands": ["c"],
        "env": ["URL=a=b", "PATH=$PATH:/x"],
        "secrets": ["KEY=env://KEY"],
        "services": [service | {"size": 1}],
        "colour": "red",
    }

    assert read(json.dumps(values), THEIRS) == Config(
        image="ubuntu:24.04",
        workdir="/app",
        setup=("a && b",),
        install=("c",),
        env={"URL": "a=b", "PATH": "$PATH:/x"},
        secrets={"KEY": Secret(source="env://KEY")},
        services={"db": Service(image="redis", command="run", ports=(1,), env={"A": ""})},
    )
    assert project_source(tmp_path).unsupported == ("colour", "services.size")


def test_a_devcontainer_keeps_credentials_out_of_records_and_files(repo, cli, monkeypatch):
    monkeypatch.setenv("HUB_TOKEN", "a-private-token")
    monkeypatch.setenv("DATABASE", "postgres://me:a-password@db/shop")
    monkeypatch.setenv("GIT_AUTHOR_NAME", "Ada")
    variables = {
        "HEADER": "Bearer ${localEnv:HUB_TOKEN}",
        "DB": "${localEnv:DATABASE}",
        "GIT_AUTHOR_NAME": "${localEnv:GIT_AUTHOR_NAME}",
    }
    repo.write(DEV, json.dumps({"remoteEnv": variables}))
    cli("trust", "--yes")
    cli("create", "--name", "dev")
    printed = cli("exec", "dev", "-c", "echo ${#HEADER} $HEADER $DB $GIT_AUTHOR_NAME").stdout
    assert printed == "22 Bearer *** *** Ada\n"
    log = cli("log", "dev", "--json").stdout
    assert "a-private-token" not in log and "a-password" not in log

    cli("config", "env", "set", "A", "1")
    assert "a-private-token" not in repo.read(OWN)


def test_a_devcontainer_makes_a_working_environment(repo, cli, busybox_tar):
    values = {
        "image": f"rootfs:{busybox_tar}",
        "remoteUser": "nobody",
        "workspaceFolder": "/workspaces/app",
        "remoteEnv": {"MORE": "${containerEnv:NONE:fallback}"},
        "postCreateCommand": "echo $(whoami) $PWD $MORE >made",
        "runArgs": ["--privileged"],
    }
    repo.write(DEV, json.dumps(values))
    cli("trust", "--yes")

    created = cli("create")

    assert "not supported, and left out: privileged" in created.stderr
    ran = cli("exec", created.stdout.strip(), "--", "cat", "made")
    assert ran.stdout == "nobody /workspaces/app fallback\n"


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        (OWN, '# A\nimage =\xa0"debian:12"\n', "(?s)line 2: .*U.00A0 NO-BREAK SPACE"),
        (DEV, '{\n\u200b"image": "debian:12"}', "(?s)line 2: .*U.200B ZERO WIDTH SPACE"),
        (DEV, "\n", "it is empty"),
        (DEV, '{"forwardPorts": [null]}', "not null\nGive it a value"),
    ],
)
def test_a_mistake_that_is_hard_to_see_is_named(read, name, text, cause):
    with pytest.raises(ConfigError, match=cause):
        read(text, name)
