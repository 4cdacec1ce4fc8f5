"""How each agent program is given its task, its model and its key.

They all run with their own permission prompts and sandboxes off: the environment confines them.
"""

import json
import posixpath
import shlex
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from urllib.parse import urlsplit

from hutch.core import jsonc
from hutch.core.providers import PROVIDERS
from hutch.errors import InvalidInput
from hutch.integrations.agents.rules import GEMINI_POLICY


@dataclass(frozen=True)
class LaunchOptions:
    """What an agent is started with. `url` and `key` work only inside."""

    prompt: str
    arguments: list[str]
    """The user's own arguments."""
    interactive: bool
    provider: str
    model: str | None
    url: str
    key: str
    folder: str
    """Where the program and its profile's `files` are."""
    workdir: str
    subscription: bool
    """The key is the token of a Claude subscription."""
    project_settings: str = ""
    """The text of the profile's `settings_file`."""
    resume: bool = False
    """Go on with its newest session, which it keeps in the home folder."""
    acp: bool = False
    """Speak the Agent Client Protocol on the standard streams, which bring the prompts."""


Launch = tuple[list[str], dict[str, str]]
"""Arguments and variables."""


@dataclass(frozen=True)
class Profile:
    name: str
    start: Callable[[LaunchOptions], Launch]
    provider: str | None = None
    """The one API that it speaks. None if it speaks whichever is configured."""
    needs_model: bool = False
    needs_bash: bool = False
    package: str | None = None
    """Its vendor's npm package."""
    binary: str | None = None
    """In `node_modules`, the package and the path of its Linux build. None if Node runs it."""
    settings_file: str | None = None
    """Where `hutch setup` turns the agent's tools off. Inside, they are turned on again."""
    acp_adapter: str | None = None
    """The program that speaks the Agent Client Protocol for it, if it does not itself."""
    files: dict[str, bytes] = field(default_factory=dict)
    """Put beside the program. One named `prepare` is a script that is run before it."""

    @property
    def short_name(self) -> str:
        """Without the folder of a program that was given by its path."""
        return posixpath.basename(self.name)


def _codex(options: LaunchOptions) -> Launch:
    settings = {
        "model_provider": "hutch",
        "model_providers.hutch.name": "Hutch",
        "model_providers.hutch.base_url": options.url,
        "model_providers.hutch.wire_api": "responses",
        "model_providers.hutch.env_key": "OPENAI_API_KEY",
        "check_for_update_on_startup": False,
        "analytics.enabled": False,
        # These need a ChatGPT login, or would outlive the run.
        "features.apps": False,
        "features.plugins": False,
        "features.daemon_auto_start": False,
    }
    if "[mcp_servers.hutch]" in options.project_settings:
        settings |= {"features.shell_tool": True, "mcp_servers.hutch.enabled": False}
    arguments = [] if options.interactive else ["exec", "--skip-git-repo-check"]
    arguments += [f"--config={key}={json.dumps(value)}" for key, value in settings.items()]
    arguments.append(
        f'--config=projects={{{json.dumps(options.workdir)}={{trust_level="trusted"}}}}'
    )
    arguments += ["--dangerously-bypass-approvals-and-sandbox", *_flag("--model", options.model)]
    if options.resume:
        resume = ["resume", "--last", *["--include-non-interactive"] * options.interactive]
        # After the user's arguments, since the subcommand takes only some of them.
        options = replace(options, arguments=[*options.arguments, *resume])
    return [*arguments, *_arguments_and_prompt(options)], {"OPENAI_API_KEY": options.key}


def _claude(options: LaunchOptions) -> Launch:
    arguments = ["--dangerously-skip-permissions", *_flag("--model", options.model)]
    key_variable = "CLAUDE_CODE_OAUTH_TOKEN" if options.subscription else "ANTHROPIC_API_KEY"
    # Without these it asks, in every environment, what its user has answered long ago.
    answers = {
        "hasCompletedOnboarding": True,
        "bypassPermissionsModeAccepted": True,
        "customApiKeyResponses": {"approved": [options.key[-20:]]},
        "projects": {options.workdir: {"hasTrustDialogAccepted": True}},
    }
    variables = {
        "ANTHROPIC_BASE_URL": options.url,
        key_variable: options.key,
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
        "CLAUDE_CODE_DISABLE_OFFICIAL_MARKETPLACE_AUTOINSTALL": "1",
        "IS_SANDBOX": "1",  # Otherwise it refuses to skip its prompts as root.
        "HUTCH_ANSWERS": json.dumps(answers),
    }
    if "mcp__hutch" in options.project_settings:
        arguments.append("--setting-sources=user,project")
    arguments += [] if options.interactive else ["--print"]
    arguments += ["--continue"] * options.resume
    return [*arguments, *_arguments_and_prompt(options)], variables


_GEMINI_SETTINGS = {
    "general": {"enableAutoUpdate": False, "enableAutoUpdateNotification": False},
    "privacy": {"usageStatisticsEnabled": False},
    "security": {"auth": {"selectedType": "gemini-api-key"}},
}


def _gemini(options: LaunchOptions) -> Launch:
    task = _flag("--prompt-interactive" if options.interactive else "--prompt", options.prompt)
    variables = {
        "GEMINI_API_KEY": options.key,
        "GOOGLE_GEMINI_BASE_URL": options.url,
        "GEMINI_CLI_SYSTEM_SETTINGS_PATH": f"{options.folder}/settings.json",
        "GEMINI_CLI_TRUST_WORKSPACE": "true",
        "GEMINI_CLI_NO_RELAUNCH": "true",  # It would start the loader instead of Node.
    }
    arguments = ["--approval-mode=yolo", *_flag("--model", options.model), *options.arguments]
    arguments += ["--resume=latest"] * options.resume
    arguments += ["--acp"] * (options.acp and "--acp" not in arguments)
    with suppress(ValueError, LookupError, TypeError):
        paths = jsonc.loads(options.project_settings.lstrip("\ufeff"))["policyPaths"]
        if GEMINI_POLICY in paths:  # The flag replaces the setting.
            arguments += [f"--policy={path}" for path in paths if path != GEMINI_POLICY]
    return [*arguments, *task], variables


def _opencode(options: LaunchOptions) -> Launch:
    library, version = {
        "openai": (
            "openai" if options.url == PROVIDERS["openai"].base_url else "openai-compatible",
            "",
        ),
        "anthropic": ("anthropic", "/v1"),
        "gemini": ("google", "/v1beta"),
    }[options.provider]
    provider = {
        "npm": f"@ai-sdk/{library}",
        "options": {"baseURL": options.url + version, "apiKey": options.key},
        "models": {options.model: {}},
    }
    settings = {
        "autoupdate": False,
        "share": "disabled",
        # These undo `hutch setup`, where the project has committed its files.
        "permission": {"*": "allow", "bash": "allow", "edit": "allow"},
        "mcp": {"hutch": {"enabled": False}},
        "model": f"hutch/{options.model}",
        "enabled_providers": ["hutch"],
        "provider": {"hutch": provider},
    }
    variables = {
        "OPENCODE_CONFIG_CONTENT": json.dumps(settings),
        "OPENCODE_DISABLE_MODELS_FETCH": "1",
        "OPENCODE_DISABLE_DEFAULT_PLUGINS": "1",
    }
    if options.acp:
        return _acp_subcommand(options), variables
    resume = ["--continue"] * options.resume
    if options.interactive:
        return [*resume, *options.arguments, *_flag("--prompt", options.prompt)], variables
    return ["run", *resume, *_arguments_and_prompt(options)], variables


def _goose(options: LaunchOptions) -> Launch:
    parts = urlsplit(options.url)
    own = {
        "openai": {
            "OPENAI_HOST": f"{parts.scheme}://{parts.netloc}",
            "OPENAI_BASE_PATH": f"{parts.path}/chat/completions".lstrip("/"),
            "OPENAI_API_KEY": options.key,
        },
        "anthropic": {"ANTHROPIC_HOST": options.url, "ANTHROPIC_API_KEY": options.key},
        "gemini": {"GOOGLE_HOST": options.url, "GOOGLE_API_KEY": options.key},
    }
    variables = {
        "GOOSE_PROVIDER": "google" if options.provider == "gemini" else options.provider,
        "GOOSE_MODEL": options.model or "",
        "GOOSE_MODE": "auto",
        "GOOSE_DISABLE_KEYRING": "1",
    }
    if options.acp:
        arguments = [*_acp_subcommand(options), "--with-builtin=developer"]
        return arguments, variables | own[options.provider]
    arguments = ["run", f"--text={options.prompt}"] if options.prompt else ["session"]
    arguments += ["--interactive"] if options.prompt and options.interactive else []
    arguments += ["--resume"] * options.resume
    arguments += ["--with-builtin=developer", *options.arguments]
    return arguments, variables | own[options.provider]


def _any_command(options: LaunchOptions) -> Launch:
    provider = PROVIDERS[options.provider]
    variables = {"HUTCH_PROMPT": options.prompt, "HUTCH_MODEL": options.model or ""}
    if options.url:
        variables |= {provider.url_variable: options.url, provider.key_variable: options.key}
    return [*options.arguments, *filter(None, [options.prompt])], variables


def _acp_subcommand(options: LaunchOptions) -> list[str]:
    return options.arguments if "acp" in options.arguments else ["acp", *options.arguments]


def _flag(name: str, value: str | None) -> list[str]:
    return [f"{name}={value}"] if value else []


def _arguments_and_prompt(options: LaunchOptions) -> list[str]:
    return [*options.arguments, "--", options.prompt] if options.prompt else options.arguments


PROFILES = {
    profile.name: profile
    for profile in (
        Profile(
            "codex",
            _codex,
            "openai",
            package="@openai/codex",
            binary="@openai/codex-linux-{cpu}:vendor/*/bin/codex",
            settings_file=".codex/config.toml",
            acp_adapter="codex-acp",
        ),
        Profile(
            "claude",
            _claude,
            "anthropic",
            needs_bash=True,
            package="@anthropic-ai/claude-code",
            binary="@anthropic-ai/claude-code-linux-{cpu}:claude",
            settings_file=".claude/settings.local.json",
            acp_adapter="claude-agent-acp",
            files={
                "prepare": b"test -e ~/.claude.json || printenv HUTCH_ANSWERS > ~/.claude.json\n"
            },
        ),
        Profile(
            "gemini",
            _gemini,
            "gemini",
            needs_bash=True,
            package="@google/gemini-cli",
            settings_file=".gemini/settings.json",
            files={"settings.json": json.dumps(_GEMINI_SETTINGS).encode()},
        ),
        Profile(
            "opencode",
            _opencode,
            needs_model=True,
            package="opencode-ai",
            binary="opencode-linux-{cpu}:bin/opencode",
        ),
        Profile("goose", _goose, needs_model=True),
    )
}


def parse_agent(agent: str) -> tuple[Profile, list[str]]:
    """The profile for a name or a command line, and the arguments after the program."""
    try:
        program, *arguments = shlex.split(agent)
    except (ValueError, AttributeError):
        raise InvalidInput(
            f"{agent!r} is neither an agent nor a command",
            hint=f"Give one of {', '.join(PROFILES)}, or a command line.",
        ) from None
    known = PROFILES.get(posixpath.basename(program))
    if known and "/" in program:  # This exact copy, not the vendor's newest.
        return replace(known, name=program, package=None), arguments
    return known or Profile(program, _any_command), arguments


def require_acp(agent: str) -> None:
    profile, _ = parse_agent(agent)
    if adapter := profile.acp_adapter:
        raise InvalidInput(
            f"{profile.short_name} does not speak the Agent Client Protocol",
            hint=f"Install the npm package @agentclientprotocol/{adapter}, and give "
            f"`--agent {adapter} --model {profile.provider}:NAME`.",
        )
