"""Which requests go to a model, and in which API."""

import posixpath
from urllib.parse import unquote

from hutch.core.config import Config
from hutch.core.providers import PROVIDERS, host_of
from hutch.errors import Refused
from hutch.worker.gateway.metering.formats import Anthropic, Chat, Format, Gemini, Responses

MODEL_HOSTS = frozenset(host_of(provider.base_url) for provider in PROVIDERS.values())

_FORMAT_BY_SUFFIX: dict[str, type[Format]] = {
    "/completions": Chat,
    "/embeddings": Chat,
    "/responses": Responses,
    "/responses/compact": Responses,
    "/messages": Anthropic,
    ":generatecontent": Gemini,
    ":streamgeneratecontent": Gemini,
}
_FREE_SUFFIXES = ("/count_tokens", "/input_tokens", ":counttokens")


def route_of(target: str) -> str:
    """The path as a lenient server would read it."""
    return posixpath.normpath("/" + unquote(target.partition("?")[0]).lstrip("/"))


def format_of(target: str) -> type[Format] | None:
    route = route_of(target).lower()
    return next(
        (kind for suffix, kind in _FORMAT_BY_SUFFIX.items() if route.endswith(suffix)), None
    )


def is_model_call(method: str, target: str) -> bool:
    """Decided by the path alone. `Meter` ignores what turns out to be something else."""
    return method.upper() == "POST" and format_of(target) is not None


def is_budgeted(config: Config) -> bool:
    return config.budget.tokens is not None or config.budget.usd is not None


def is_model_host(host: str, config: Config) -> bool:
    return host in MODEL_HOSTS or host == host_of(config.model.base_url or "")


def check_unmetered(
    host: str, method: str, target: str, config: Config, *, has_credential: bool = False
) -> None:
    """Under a budget, refuse what costs money but is not metered, such as batches and images."""
    free = method.upper() in ("GET", "HEAD") or route_of(target).lower().endswith(_FREE_SUFFIXES)
    if not free and is_budgeted(config) and (has_credential or is_model_host(host, config)):
        raise unmeterable(f"{method} {host}{route_of(target)}")


def unmeterable(what: str) -> Refused:
    return Refused(
        f"{what} cannot be metered, and this environment has a token or money budget",
        hint="Chat completions, responses, messages and generateContent can be.",
    )
