import json
import tomllib

import pytest

from hutch.client.config import preview_config
from hutch.client.config.editing import change_config
from hutch.client.config.proposal import propose
from hutch.client.config.schema import json_schema
from hutch.errors import ConfigError, InvalidInput, SetupFailed
from hutch.sdk.project import context_of
from tests.support.commands import run_hutch

FILE = ".hutch/config.toml"
COMMENTED = """\
# How we build.
image = "debian:12"  # stable
setup = [
    "first",  # because
    "second",
]

[env]
# For the tests.
TZ = "UTC"  # always
"""


def test_edits_keep_the_comments(repo, cli, project):
    repo.write(FILE, COMMENTED)

    cli("config", "base-image", "set", "debian:13")
    cli("config", "setup-command", "remove", "second")
    cli("config", "setup-command", "add", "a && b <c")
    cli("config", "env", "set", "TZ", "-0100")

    expected = COMMENTED.replace(":12", ":13").replace("second", "a && b <c")
    assert repo.read(FILE) == expected.replace("UTC", "-0100")
    assert cli("config", "setup-command", "list").stdout == "1. first\n2. a && b <c\n"


def test_container_uses_subcommands_work(cli, project):
    assert cli("config", "base-image", "get").stdout == "host\n"
    cli("config", "env", "set", "A", "1")
    cli("config", "secret", "set", "KEY", "env://KEY")
    cli("config", "install-command", "add", "make")
    cli("config", "base-image", "set", "python:3.13")

    assert cli("config", "show", "--json").json() == {
        "base_image": "python:3.13",
        "workdir": "/workdir",
        "install_commands": ["make"],
        "env": ["A=1"],
        "secrets": ["KEY=env://KEY"],
    }
    assert "Setup Commands:         (none)" in cli("config", "show").stdout
    assert "KEY" in project.config().secrets

    cli("config", "secret", "unset", "KEY")
    cli("config", "env", "clear")
    cli("config", "install-command", "clear")
    cli("config", "base-image", "reset")
    assert project.config() == type(project.config())()
    assert cli("config", "env", "unset", "A", check=False).returncode == 1
    assert cli("config", "setup-command", "remove", "x", check=False).returncode == 1
    assert "--strict" in cli("config", "agent", "--help").stdout


def test_the_schema_is_printed_outside_a_repository_too(home, tmp_path):
    project, user = (
        run_hutch("config", "schema", *flags, cwd=tmp_path).json() for flags in ([], ["--user"])
    )

    assert project == json_schema()
    assert user["properties"].keys() - project["properties"].keys() == {
        "on_status",
        "checkpoints",
        "agent_images",
    }


def test_another_runner_has_another_default_image(repo, cli):
    repo.write(FILE, 'runner = "docker"')

    assert cli("config", "base-image", "get").stdout == "ubuntu:24.04\n"


def test_a_bad_edit_changes_nothing(repo, project):
    repo.write(FILE, COMMENTED)

    for change in ({"image": "No Image"}, {"secrets": {"A": {"from": "x"}}}, {"env": {"A=": "x"}}):
        with pytest.raises(InvalidInput):
            change_config(context_of(project), change)

    assert repo.read(FILE) == COMMENTED


@pytest.mark.parametrize(
    "text",
    [
        'network.deny = ["a.example"]\r\n',
        'network = {deny = ["a.example"]}',
        '[network]\ndeny = ["a.example"]\n[env]\nA = 1\n[network.hosts]\n',
    ],
)
def test_a_table_is_edited_however_it_was_written(repo, project, text):
    repo.write(FILE, text)

    change_config(context_of(project), {"image": "debian", "network": {"allow": ["b.example"]}})

    config = project.config()
    assert (config.image, config.network.allow, config.network.deny) == (
        "debian",
        ("b.example",),
        ("a.example",),
    )


def test_nothing_is_written_through_a_link_that_leads_out(repo, project, tmp_path):
    (tmp_path / "elsewhere").mkdir()
    (repo.path / ".hutch").symlink_to(tmp_path / "elsewhere")

    with pytest.raises(ConfigError, match="leads out"):
        change_config(context_of(project), {"image": "debian"})


def test_the_first_edit_carries_another_format_over(repo, project):
    values = {"env": ["A=a && b"], "services": [{"name": "db", "image": "redis"}]}
    repo.write(".container-use/environment.json", json.dumps(values))
    before = project.config()

    change_config(context_of(project), {"image": "debian"})

    after = project.config()
    assert (after.image, after.env, after.services) == ("debian", {"A": "a && b"}, before.services)


def test_import_takes_how_an_environment_is_built_and_no_bound(repo, project, cli):
    repo.write(FILE, '# Ours.\nenv = {OLD = "1"}\nnetwork.allow = ["a.example"]\n')
    env = project.create()
    env.configure(setup=["true && true"], env={"NEW": "2"})
    cli("allow", env.id, "b.example")

    cli("config", "import", env.id)

    config = project.config()
    assert (config.setup, config.env) == (("true && true",), {"NEW": "2"})
    assert config.network.allow == ("a.example",)
    assert repo.read(FILE).startswith("# Ours.")
    assert cli("config", "show", env.id, "--json").json()["env"] == ["NEW=2"]


def test_a_setup_command_that_needs_the_source_points_to_install(repo, project):
    repo.write(FILE, 'setup = ["cd src"]')

    with pytest.raises(SetupFailed, match=r"`cd src`[\s\S]*`install`"):
        project.create()

    assert project.list() == []
    assert repo.git("for-each-ref", "refs/remotes") == ""


@pytest.mark.parametrize(
    ("files", "image", "install", "test"),
    [
        ({}, None, [], None),
        (
            {
                "pyproject.toml": '[project]\nrequires-python = ">=3.9,<3.12"\n'
                '[project.optional-dependencies]\ndocs = []\ntest = ["pytest"]\n'
            },
            "python:3.11",
            ["pip install -e '.[test]' pytest"],
            "python3 -m pytest -q",
        ),
        (
            {"pyproject.toml": "", "uv.lock": "", ".python-version": "3.12.4\r\n"},
            "python:3.12.4",
            ["uv sync --frozen"],
            None,
        ),
        (
            {
                "pyproject.toml": "[ project ]\n'requires-python' = '==3.10.*'  # not pytest\n"
                "optional-dependencies = {dev = [], tests = []}\n"
                '[dependency-groups]\ndev = ["ruff>=0.5"]\n',
                "dev-requirements.txt": "",
            },
            "python:3.10",
            ["pip install 'ruff>=0.5' -r dev-requirements.txt -e '.[tests]'"],
            None,
        ),
        (
            {"pyproject.toml": '[tool.poetry.dependencies]\npython = "^3.14"', "poetry.lock": ""},
            "python:3.14",
            ["poetry install"],
            None,
        ),
        ({"pyproject.toml": "[project", "setup.py": ""}, "python:3.13", ["pip install -e ."], None),
        ({"pyproject.toml": "project = 1\ntool = []"}, "python:3.13", [], None),
        ({"setup.cfg": ""}, "python:3.13", [], None),
        (
            {
                "package.json": '{"devDependencies": {"node": "18"}, "engines": {"node": ">=24"},'
                ' "packageManager": "pnpm@9.1.0+sha512.0", "scripts": {"test": "jest"}}'
            },
            "node:24",
            ["pnpm install"],
            "pnpm test",
        ),
        (
            {"package.json": '{"scripts": {"test": "jest"}}', "bun.lock": ""},
            "node:22",
            ["bun install --frozen-lockfile"],
            "bun run test",
        ),
        ({"package.json": "[]", "npm-shrinkwrap.json": ""}, "node:22", ["npm ci"], None),
        (
            {"Cargo.toml": "", "rust-toolchain.toml": 'toolchain = { channel = "1.80" }'},
            "rust:1.80",
            ["cargo fetch"],
            "cargo test",
        ),
        (
            {"Cargo.toml": "", "rust-toolchain": "1.79\n"},
            "rust:1.79",
            ["cargo fetch"],
            "cargo test",
        ),
        (
            {"Cargo.toml": "", "Cargo.lock": ""},
            "rust:1",
            ["cargo fetch --locked"],
            "cargo test --locked",
        ),
        (
            {"package.json": "{}", "yarn.lock": ""},
            "node:22",
            ["yarn install --frozen-lockfile"],
            None,
        ),
        (
            {"package.json": '{"packageManager": "yarn@4.5.0"}', "yarn.lock": ""},
            "node:22",
            ["yarn install --immutable"],
            None,
        ),
        ({"requirements.txt": ""}, "python:3.13", ["pip install -r requirements.txt"], None),
        (
            {
                "package.json": '{"scripts": {"test": "jest"}}',
                "package-lock.json": "",
                ".nvmrc": "v20",
            },
            "node:20",
            ["npm ci"],
            "npm test",
        ),
        (
            {"package.json": "{", "pnpm-lock.yaml": ""},
            "node:22",
            ["pnpm install --frozen-lockfile"],
            None,
        ),
        (
            {"go.mod": "module a\n\ngo 1.23.1\n"},
            "golang:1.23",
            ["go mod download"],
            "go test ./...",
        ),
        (
            {"Cargo.toml": "", "rust-toolchain.toml": '[toolchain]\nchannel = "1.85.0"'},
            "rust:1.85.0",
            ["cargo fetch"],
            "cargo test",
        ),
    ],
)
def test_the_proposal_follows_the_repository(tmp_path, home, files, image, install, test):
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    (tmp_path / ".hutch").mkdir()
    (tmp_path / FILE).write_text(propose(tmp_path).as_toml())

    config = preview_config(tmp_path)

    assert (config.image, [*config.install], config.checks.get("test")) == (image, install, test)


def test_proposed_checks_leave_the_lock_file_alone_and_need_no_ignored_one(repo):
    for name in ("pyproject.toml", "uv.lock", "conftest.py"):
        repo.write(name, "")
    assert tomllib.loads(propose(repo.path).as_toml())["checks"] == {
        "test": "uv run --frozen --with pytest pytest -q",
        "lock": "env -u UV_INDEX_URL uv lock --check",
    }
    repo.write(".gitignore", "*.lock\n")
    assert propose(repo.path).install == ["pip install pytest"]


PURE = '[build-system]\nbuild-backend = "flit_core.buildapi"\n[project]\nreadme = "README.md"\n'
UV_LOCK = '[[package]]\nsource = {{ {} = "." }}\n'


@pytest.mark.parametrize(
    ("files", "inputs"),
    [
        (
            {"pyproject.toml": PURE, "uv.lock": UV_LOCK.format("editable")},
            ["uv.lock", "pyproject.toml", "uv.toml", ".python-version", "/README.md"],
        ),
        ({"pyproject.toml": PURE, "uv.lock": UV_LOCK.format("directory")}, []),
        ({"pyproject.toml": f'{PURE}dynamic = ["version"]'}, []),
        ({"pyproject.toml": PURE.replace("flit_core.buildapi", "maturin")}, []),
        ({"pyproject.toml": f"{PURE}[tool.hatch.build.hooks.custom]"}, []),
        ({"setup.py": ""}, []),
        (
            {"requirements/tests.txt": "-r pins/all.txt", "requirements/pins/all.txt": "rich"},
            ["requirements/tests.txt", "requirements/pins/all.txt"],
        ),
        ({"requirements.txt": "./vendored"}, []),
        ({"package.json": "{}", "yarn.lock": ""}, ["package.json", "yarn.lock", ".npmrc"]),
        ({"package.json": '{"scripts": {"prepare": "tsc"}}'}, []),
        ({"package.json": '{"workspaces": ["a"]}'}, []),
        ({"package.json": '{"devDependencies": {"a": "file:a"}}'}, []),
    ],
)
def test_init_names_inputs_only_if_nothing_else_is_built(tmp_path, files, inputs):
    from hutch.client.config.proposal import propose

    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    proposed = tomllib.loads(propose(tmp_path).as_toml())
    assert proposed["install"]
    assert proposed.get("install_inputs", []) == inputs


def test_init_writes_once_and_opens_the_repository_to_agents(repo, cli, tmp_path):
    from hutch.integrations.agents.allowed_repositories import AllowedRepositories

    repo.write("go.mod", "go 1.23\n")
    proposed = cli("init", "--no-pin", "--dry-run").stdout
    assert not (repo.path / FILE).exists()

    cli("init", "--no-pin")
    assert repo.read(FILE) == proposed
    assert tomllib.loads(proposed)["image"] == "golang:1.23"
    assert AllowedRepositories(tmp_path).open(str(repo.path)).root == repo.path

    repo.write(FILE, "# Mine.\n")
    assert "--force" in cli("init", "--no-pin").stderr
    assert repo.read(FILE) == "# Mine.\n"
