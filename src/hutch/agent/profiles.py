"""How each agent program is told its task, its model and its key.

They all run with their own permission prompts and sandboxes off: the environment is the bound.
"""

import json
import posixpath
import shlex
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from urllib.parse import urlsplit

from hutch.core.providers import PROVIDERS
from hutch.errors import InvalidInput


@dataclass(frozen=True)
class Brief:
    """What an agent is started with. `url` and `key` work only inside."""

    prompt: str
    words: list[str]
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


Start = tuple[list[str], dict[str, str]]
"""Arguments and variables."""


@dataclass(frozen=True)
class Profile:
    name: str
    start: Callable[[Brief], Start]
    provider: str | None = None
    """The one API that it speaks. None if it speaks whichever is configured."""
    needs_model: bool = False
    needs_bash: bool = False
    package: str | None = None
    """Its makers' npm package."""
    binary: str | None = None
    """In `node_modules`, the package and the path of its Linux build. None if Node runs it."""
    files: dict[str, bytes] = field(default_factory=dict)
    """Put beside the program. One named `prepare` is a script that is run before it."""


def _codex(brief: Brief) -> Start:
    settings = {
        "model_provider": "hutch",
        "model_providers.hutch.name": "Hutch",
        "model_providers.hutch.base_url": brief.url,
        "model_providers.hutch.wire_api": "responses",
        "model_providers.hutch.env_key": "OPENAI_API_KEY",
        "check_for_update_on_startup": False,
        "analytics.enabled": False,
        # These need a ChatGPT login, or would outlive the run.
        "features.apps": False,
        "features.plugins": False,
        "features.daemon_auto_start": False,
    }
    words = [] if brief.interactive else ["exec", "--skip-git-repo-check"]
    words += [f"--config={key}={json.dumps(value)}" for key, value in settings.items()]
    words.append(f'--config=projects={{{json.dumps(brief.workdir)}={{trust_level="trusted"}}}}')
    words += ["--dangerously-bypass-approvals-and-sandbox", *_flag("--model", brief.model)]
    return [*words, *_last(brief)], {"OPENAI_API_KEY": brief.key}


def _claude(brief: Brief) -> Start:
    words = ["--dangerously-skip-permissions", *_flag("--model", brief.model)]
    key_variable = "CLAUDE_CODE_OAUTH_TOKEN" if brief.subscription else "ANTHROPIC_API_KEY"
    # Without these it asks, in every environment, what its user has answered long ago.
    answers = {
        "hasCompletedOnboarding": True,
        "bypassPermissionsModeAccepted": True,
        "customApiKeyResponses": {"approved": [brief.key[-20:]]},
        "projects": {brief.workdir: {"hasTrustDialogAccepted": True}},
    }
    variables = {
        "ANTHROPIC_BASE_URL": brief.url,
        key_variable: brief.key,
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
        "CLAUDE_CODE_DISABLE_OFFICIAL_MARKETPLACE_AUTOINSTALL": "1",
        "IS_SANDBOX": "1",  # Or it refuses to skip its prompts as root.
        "HUTCH_ANSWERS": json.dumps(answers),
    }
    return [*words, *([] if brief.interactive else ["--print"]), *_last(brief)], variables


_GEMINI_SETTINGS = {
    "general": {"enableAutoUpdate": False, "enableAutoUpdateNotification": False},
    "privacy": {"usageStatisticsEnabled": False},
    "security": {"auth": {"selectedType": "gemini-api-key"}},
}


def _gemini(brief: Brief) -> Start:
    task = _flag("--prompt-interactive" if brief.interactive else "--prompt", brief.prompt)
    variables = {
        "GEMINI_API_KEY": brief.key,
        "GOOGLE_GEMINI_BASE_URL": brief.url,
        "GEMINI_CLI_SYSTEM_SETTINGS_PATH": f"{brief.folder}/settings.json",
        "GEMINI_CLI_TRUST_WORKSPACE": "true",
        "GEMINI_CLI_NO_RELAUNCH": "true",  # It would start the loader instead of Node.
    }
    return ["--approval-mode=yolo", *_flag("--model", brief.model), *brief.words, *task], variables


def _opencode(brief: Brief) -> Start:
    library, version = {
        "openai": (
            "openai" if brief.url == PROVIDERS["openai"].base_url else "openai-compatible",
            "",
        ),
        "anthropic": ("anthropic", "/v1"),
        "gemini": ("google", "/v1beta"),
    }[brief.provider]
    provider = {
        "npm": f"@ai-sdk/{library}",
        "options": {"baseURL": brief.url + version, "apiKey": brief.key},
        "models": {brief.model: {}},
    }
    settings = {
        "autoupdate": False,
        "share": "disabled",
        "permission": "allow",
        "model": f"hutch/{brief.model}",
        "enabled_providers": ["hutch"],
        "provider": {"hutch": provider},
    }
    variables = {
        "OPENCODE_CONFIG_CONTENT": json.dumps(settings),
        "OPENCODE_DISABLE_MODELS_FETCH": "1",
        "OPENCODE_DISABLE_DEFAULT_PLUGINS": "1",
    }
    if brief.interactive:
        return [*brief.words, *_flag("--prompt", brief.prompt)], variables
    return ["run", *_last(brief)], variables


def _goose(brief: Brief) -> Start:
    parts = urlsplit(brief.url)
    own = {
        "openai": {
            "OPENAI_HOST": f"{parts.scheme}://{parts.netloc}",
            "OPENAI_BASE_PATH": f"{parts.path}/chat/completions".lstrip("/"),
            "OPENAI_API_KEY": brief.key,
        },
        "anthropic": {"ANTHROPIC_HOST": brief.url, "ANTHROPIC_API_KEY": brief.key},
        "gemini": {"GOOGLE_HOST": brief.url, "GOOGLE_API_KEY": brief.key},
    }
    variables = {
        "GOOSE_PROVIDER": "google" if brief.provider == "gemini" else brief.provider,
        "GOOSE_MODEL": brief.model or "",
        "GOOSE_MODE": "auto",
        "GOOSE_DISABLE_KEYRING": "1",
    }
    words = ["run", f"--text={brief.prompt}"] if brief.prompt else ["session"]
    words += ["--interactive"] if brief.prompt and brief.interactive else []
    return [*words, "--with-builtin=developer", *brief.words], variables | own[brief.provider]


def _any_command(brief: Brief) -> Start:
    provider = PROVIDERS[brief.provider]
    variables = {"HUTCH_PROMPT": brief.prompt, "HUTCH_MODEL": brief.model or ""}
    if brief.url:
        variables |= {provider.url_variable: brief.url, provider.key_variable: brief.key}
    return [*brief.words, *filter(None, [brief.prompt])], variables


def _flag(name: str, value: str | None) -> list[str]:
    return [f"{name}={value}"] if value else []


def _last(brief: Brief) -> list[str]:
    return [*brief.words, "--", brief.prompt] if brief.prompt else brief.words


PROFILES = {
    profile.name: profile
    for profile in (
        Profile(
            "codex",
            _codex,
            "openai",
            package="@openai/codex",
            binary="@openai/codex-linux-{cpu}:vendor/*/bin/codex",
        ),
        Profile(
            "claude",
            _claude,
            "anthropic",
            needs_bash=True,
            package="@anthropic-ai/claude-code",
            binary="@anthropic-ai/claude-code-linux-{cpu}:claude",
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


def read_agent(agent: str) -> tuple[Profile, list[str]]:
    """The profile for a name or a command line, and the words after the program."""
    try:
        program, *words = shlex.split(agent)
    except (ValueError, AttributeError):
        raise InvalidInput(
            f"{agent!r} is neither an agent nor a command",
            hint=f"Give one of {', '.join(PROFILES)}, or a command line.",
        ) from None
    known = PROFILES.get(posixpath.basename(program))
    if known and "/" in program:  # This very copy, not the makers' newest.
        return replace(known, name=program, package=None), words
    return known or Profile(program, _any_command), words
