"""Every config key, declared once. Only the user changes an environment's bounds.

A field gives a key's type and default, its docstring describes the key, and a `Format` in the
annotation says how a value in a file is checked. `hutch.client.config` builds the reader and the
JSON Schema from these. Decoding a stored config checks only the types, so a config that an earlier
release accepted always opens.
"""

from enum import Enum, auto
from typing import Annotated, Literal

from msgspec import Struct, field

from hutch.core.devcontainer import DevContainer


class Format(Enum):
    """What a value must be, beyond its type. Each is implemented in `client/config/formats.py`.

    Without a format, text must not be empty and a number must not be negative.
    """

    ABSOLUTE_PATH = auto()
    ANY_TEXT = auto()
    CONTAINER_PATH = auto()
    DATABASE_NAME = auto()
    FEATURE = auto()
    GLOB = auto()
    HOST = auto()
    IMAGE = auto()
    MODULE_NAME = auto()
    NETWORK_RULE = auto()
    PORT = auto()
    PORT_PAIR = auto()
    POSITIVE_INTEGER = auto()
    POSITIVE_NUMBER = auto()
    RUNNER = auto()
    SECRET_HOST = auto()
    SECRET_REFERENCE = auto()
    SERVICE_NAME = auto()
    SIZE = auto()
    SQL_OPERATION = auto()
    USER = auto()
    VARIABLE_NAME = auto()
    VARIABLE_VALUE = auto()
    VOLUME_NAME = auto()
    WORKSPACE_PATH = auto()


NOT_A_KEY = "not a key"
"""In an annotation, this marks a field that Hutch fills in and that no file can set."""

_Arguments = tuple[Annotated[str, Format.VARIABLE_VALUE], ...]
_Command = str | _Arguments
_ContainerPath = Annotated[str, Format.CONTAINER_PATH]
_Globs = tuple[Annotated[str, Format.GLOB], ...]
_Host = Annotated[str, Format.HOST]
_Image = Annotated[str, Format.IMAGE]
_NetworkRule = Annotated[str, Format.NETWORK_RULE]
_Ports = tuple[Annotated[int, Format.PORT], ...]
_PositiveInteger = Annotated[int, Format.POSITIVE_INTEGER]
_PositiveNumber = Annotated[float, Format.POSITIVE_NUMBER]
_SecretReference = Annotated[str, Format.SECRET_REFERENCE]
_ServiceName = Annotated[str, Format.SERVICE_NAME]
_Size = Annotated[int, Format.SIZE]
_VariableName = Annotated[str, Format.VARIABLE_NAME]
_Variables = dict[_VariableName, Annotated[str, Format.VARIABLE_VALUE]]


class Section(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """A table of the config. Defaults are not stored, so adding a key changes no digest."""


class Volume(Section, frozen=True, kw_only=True):
    """With none of `name`, `from`, `text` and `tmpfs`, a folder that is kept but not shared."""

    to: _ContainerPath
    """The absolute path at which it appears."""
    name: Annotated[str, Format.VOLUME_NAME] | None = None
    """A volume that all who name it share. While empty, it is filled from the image."""
    source: Annotated[str, Format.WORKSPACE_PATH] | None = field(default=None, name="from")
    """A file or folder of the environment's workspace, such as `db/init` or `.`."""
    text: Annotated[str, Format.ANY_TEXT] | None = None
    """The contents of a file that cannot be changed."""
    tmpfs: bool = False
    """Whether it is a folder in memory, which is empty at each start."""
    read_only: bool = False
    """Whether writing there is refused."""
    copy: bool = True
    """Whether an empty volume is filled with what the image has at `to`."""
    mode: int | None = None
    """The permissions of a `text` or a `tmpfs`, such as 0o440."""
    size: _Size | None = None
    """How much a `tmpfs` can hold."""


class Healthcheck(Section, frozen=True, kw_only=True):
    command: _Command | None = None
    """A script or a list of arguments that succeeds in the service once it is ready.
    The default is the image's own, and `[]` turns that off."""
    timeout_seconds: _PositiveNumber = 30
    """How many seconds one try can take."""


class Service(Section, frozen=True, kw_only=True):
    image: _Image
    """The image that the service runs."""
    command: _Command | None = None
    """A script or a list of arguments to run, instead of the image's own command."""
    entrypoint: _Arguments | None = None
    """Arguments that come before `command`. They replace the image's entry point and command."""
    workdir: Annotated[str, Format.ABSOLUTE_PATH] | None = None
    """The folder that it starts in. The default is the image's."""
    user: Annotated[str, Format.USER] | None = None
    """Who it runs as: `NAME`, `UID` or `UID:GID`. The default is the image's user."""
    ports: _Ports = ()
    """The ports that the service listens on. It is ready when they accept connections."""
    wait_for_ports: bool = True
    """Whether it is a failure if a service with no health check leaves one of `ports` closed."""
    wait_for_exit: bool = False
    """Whether it runs once, and commands wait until it has exited with status 0."""
    localhost: bool | tuple[Annotated[str, Format.PORT_PAIR], ...] = False
    """Whether `ports` are on the environment's localhost too, or pairs like "5433:5432[/udp]"."""
    env: _Variables = {}
    """The service's environment variables."""
    default_env: bool = True
    """Whether it gets the variables that commands have by default, such as `LANG` and `USER`."""
    healthcheck: Healthcheck | None = None
    """How to tell that it is ready, instead of by its ports."""
    ready_seconds: _PositiveNumber = 60
    """How many seconds to wait for it to be ready."""
    depends_on: dict[_ServiceName, Literal["started", "healthy", "completed"]] = {}
    """The services that it waits for, each with what it must have reached."""
    restart: Literal["no", "on-failure", "always"] = "no"
    """When to start it again at once after it exits, and not only with the next command."""
    aliases: tuple[_Host, ...] = ()
    """More host names that lead to it."""
    hostname: _Host | None = None
    """The name that it has for itself, which also leads to it."""
    network: _ServiceName | None = None
    """Whose network, and so whose localhost, it shares: `environment`, or another service's."""
    volumes: tuple[Volume, ...] = ()
    """Volumes, parts of the workspace and files that appear in it."""
    shm_size: _Size | None = None
    """The size of its `/dev/shm`."""


class Network(Section, frozen=True, kw_only=True):
    mode: Literal["open", "allow", "off"] = "open"
    """`open` reaches the public internet, `allow` only the `allow` list, and `off` nothing.
    With an `allow` list, the default is `allow`."""
    allow: tuple[_NetworkRule, ...] = ()
    """Rules for what can be reached, such as `*.example.com` or `GET example.com/v1/*`."""
    deny: tuple[_NetworkRule, ...] = ()
    """Rules for what cannot be reached. They override everything else."""
    hosts: dict[_Host, _Host] = {}
    """Host names, each with the name or address that it leads to on the worker's machine."""
    ssh_agent: bool = False
    """Whether to forward your SSH agent into the environment."""
    untrusted: Annotated[tuple[str, ...], NOT_A_KEY] = ()
    """The rules of `allow` whose names may not lead to a private address."""


class Files(Section, frozen=True, kw_only=True):
    read_only: _Globs = ()
    """Patterns, as in .gitignore, of paths that cannot be written, removed or renamed."""
    hidden: _Globs = ()
    """Patterns of files that are left out of the environment. They stay on the branch."""
    include: _Globs = ()
    """Patterns of ignored files to copy into the environment. They are never committed."""


class Git(Section, frozen=True, kw_only=True):
    refs: tuple[str, ...] = ()
    """Patterns of more branches to show inside, such as `release/*`."""


class Mount(Section, frozen=True, kw_only=True):
    # In a loaded config this is absolute, with its links resolved.
    source: str = field(name="from")
    """The path on your machine."""
    to: _ContainerPath
    """The absolute path inside the environment."""
    writable: bool = False
    """Whether the environment can write there."""


class Secret(Section, frozen=True, kw_only=True):
    source: _SecretReference = field(name="from")
    """Where the value comes from, such as `env://NAME` or `op://VAULT/ITEM/FIELD`."""
    hosts: tuple[Annotated[str, Format.SECRET_HOST], ...] = ()
    """The hosts that the value is sent to. With any, the environment sees only a placeholder."""


class Database(Section, frozen=True, kw_only=True):
    url: _SecretReference
    """A reference to the secret that holds the PostgreSQL URL, such as `env://DATABASE_URL`."""
    allow: tuple[Annotated[str, Format.SQL_OPERATION], ...] = ("select",)
    """The SQL operations that are allowed."""
    tables: tuple[str, ...] | None = None
    """The tables that can be used, such as `orders` or `sales.*`. The default is any table."""


class Limits(Section, frozen=True, kw_only=True):
    memory: _Size | None = None
    """The memory that all commands can use, such as "4G". By default, 80% of the machine's."""
    cpus: _PositiveNumber | None = None
    """How many CPUs all commands together can use."""
    processes: _PositiveInteger | None = None
    """How many processes and threads can run at once. By default, at most 8,192."""
    disk: _Size | None = None
    """How much the environment can write, such as "20G"."""
    command_seconds: _PositiveNumber | None = None
    """How many seconds one command can run."""
    untrusted: Annotated[tuple[str, ...], NOT_A_KEY] = ()
    """The keys whose values may lower the worker's default, but not raise it."""


class Budget(Section, frozen=True, kw_only=True):
    steps: int | None = None
    """How many steps can be taken."""
    minutes: float | None = None
    """How many minutes the steps can take in total."""
    tokens: int | None = None
    """How many tokens can be spent on models, counting input and output."""
    usd: float | None = None
    """How many US dollars can be spent on models."""
    requests: dict[_NetworkRule, int] = {}
    """Network rules, each with the number of requests that can match it."""


class Model(Section, frozen=True, kw_only=True):
    name: str | None = None
    """The model's name, which is passed to the server as it is."""
    provider: Literal["openai", "anthropic", "gemini"] = "openai"
    """The API that the server speaks. `openai` fits any compatible server."""
    base_url: str | None = None
    """The server's URL, if it is not the vendor's."""
    api_key: _SecretReference | None = None
    """A reference to the API key, such as `env://MY_KEY`."""
    context_tokens: _PositiveInteger | None = None
    """The size of the context window, for a model that Hutch does not know."""
    input_price: float | None = None
    """US dollars for a million input tokens, for a model whose price is not known."""
    output_price: float | None = None
    """US dollars for a million output tokens. Give both prices or neither."""


class Config(Section, frozen=True, kw_only=True):
    image: _Image | None = None
    """What environments start from. The default is `host`, or `ubuntu:24.04` on other runners."""
    workdir: _ContainerPath = "/workdir"
    """Where the source goes inside the environment."""
    folder: str = ""
    """The folder of the repository in which commands start. The default is the config's own."""
    config_folder: Annotated[str, NOT_A_KEY] = ""
    """The folder whose config this is. Like `folder` once loaded, it is a path from the top."""
    user: Annotated[str, Format.USER] | None = None
    """Who runs commands: `NAME`, `UID` or `UID:GID`. The default is the image's user."""
    shell: str | None = None
    """The shell that runs scripts. The default is bash where the image has it, else sh."""
    devcontainer: str | None = None
    """A `devcontainer.json` to read. The other keys go on top of its settings."""
    features: dict[Annotated[str, Format.FEATURE], _Variables] = {}
    """Dev container features, each with its options. They are installed before `setup`."""
    container: Annotated[DevContainer, NOT_A_KEY] = DevContainer()
    """What a dev container and the features add."""
    setup: tuple[str, ...] = ()
    """Commands that run as root before the source arrives. Their result is cached."""
    install: tuple[str, ...] = ()
    """Commands that run after the source arrives. Their result is reused for the same inputs."""
    install_inputs: _Globs = ()
    """Patterns of all the tracked files that `install` depends on. The default is every file."""
    instructions: Annotated[str, Format.ANY_TEXT] = ""
    """Text that an agent gets when it creates or opens an environment."""
    caches: tuple[_ContainerPath, ...] = ()
    """Folders that `setup` and `install` fill for later environments."""
    runner: Annotated[str, Format.RUNNER] | None = None
    """Where environments run: `local`, `docker`, `podman`, `ssh://[USER@]NAME` or
    `kubernetes://CONTEXT/NAMESPACE`."""
    ports: _Ports = ()
    """Ports that are forwarded whenever something runs in the background."""
    env: _Variables = {}
    """Environment variables. A value can use the image's variables as `$NAME` or `${NAME}`."""
    checks: dict[str, str] = {}
    """Named commands for `hutch check`."""
    services: dict[_ServiceName, Service] = {}
    """Side containers, each reached by its name."""
    docker: bool = False
    """Whether the environment has a Docker engine of its own, which starts on first use."""
    nested: bool = False
    """Whether commands can make namespaces and mounts, as bwrap and Chromium's sandbox do."""
    aliases: tuple[_Host, ...] = ()
    """Host names under which services reach the environment."""
    volumes: tuple[Volume, ...] = ()
    """Volumes and files that appear in the environment. It shares named ones with services."""
    network: Network = field(default_factory=Network)
    """What an environment can reach."""
    files: Files = field(default_factory=Files)
    """Which of the project's files an environment can read and change."""
    git: Git = Git()
    """What the repository inside is shown of yours."""
    mounts: tuple[Mount, ...] = ()
    """Paths of your machine that appear in the environment. They need the `local` runner."""
    secrets: dict[_VariableName, Secret] = {}
    """Secrets, each under the name of its environment variable."""
    databases: dict[Annotated[str, Format.DATABASE_NAME], Database] = {}
    """PostgreSQL databases that an environment can query without knowing the password."""
    limits: Limits = field(default_factory=Limits)
    """Limits on an environment's memory, CPU, processes, disk and time."""
    budget: Budget = field(default_factory=Budget)
    """The totals that an environment and its forks can spend."""
    model: Model = field(default_factory=Model)
    """The model that `hutch run` and `hutch shell` use."""
    dependencies: dict[Annotated[str, Format.MODULE_NAME], str] = {}
    """Modules of functions: each is a folder, or a git repository as `URL@COMMIT[:FOLDER]`."""

    @property
    def start_folder(self) -> str:
        """The absolute path at which commands start."""
        return f"{self.workdir}/{self.folder}" if self.folder else self.workdir


class Compose(Section, frozen=True, kw_only=True):
    files: str | tuple[str, ...] | None = None
    """A file or a list of files. The default is the one that Compose finds, with its override."""
    profiles: tuple[str, ...] | None = None
    """The profiles whose services start too. The default is `COMPOSE_PROFILES`."""
    services: tuple[str, ...] | None = None
    """The only services to start, with those that they depend on."""
    without: tuple[str, ...] = ()
    """Services that never start, even if others depend on them."""
    main: str | None = None
    """The service that the environment stands for, with its image, variables, user and names."""
    env: _Variables = {}
    """Values for the files' `${NAME}`. They win over your shell and `.env`."""
    folder: str | None = None
    """Where the files' relative paths start. The default is the folder of the first file."""


class ProjectFile(Config, frozen=True, kw_only=True):
    """The keys of a project's file. Those added here reach an environment only as other keys."""

    compose: str | tuple[str, ...] | Compose | None = None
    """A compose file or a list of them, whose services become the environment's."""


class UserConfig(Config, frozen=True, kw_only=True):
    """The keys of the user's own file. Those added here never reach an environment."""

    on_status: str | None = None
    """A command that runs on your machine when an environment's status changes."""
    checkpoints: tuple[str, ...] = ()
    """Patterns of the image names that an agent may push to with your registry login."""
    agent_images: tuple[str, ...] = ()
    """Patterns of the images that an agent may take from your Docker, or pull with your login."""
