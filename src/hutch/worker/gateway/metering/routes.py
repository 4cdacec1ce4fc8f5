"""Which requests go to a model, and in which API."""

import posixpath
import re
from functools import lru_cache
from urllib.parse import unquote

from hutch.core.config import Config
from hutch.core.metering.formats import Anthropic, Chat, Embeddings, Format, Gemini, Responses
from hutch.core.prices import vendor_at
from hutch.core.providers import PROVIDERS, host_of
from hutch.errors import Refused

_PROVIDER_HOSTS = frozenset(host_of(provider.base_url) for provider in PROVIDERS.values())

# These three tables correct the price list's own patterns, which name most hosts.
_MORE_MODEL_HOSTS = re.compile(
    r"""([\w-]+-)?aiplatform(\.[\w.-]+)?\.googleapis\.com | (claude|cloudcode-pa)\.googleapis\.com
    | bedrock(-agent)?-runtime(-fips)?\.[\w.-]+\.(amazonaws\.com(\.cn)?|api\.aws)
    | (bedrock-mantle|aws-external-anthropic)\.[\w-]+\.api\.aws
    | [\w.-]+\.(models\.ai\.azure\.com|inference\.ai\.azure\.com|openai\.azure\.us)
    | ([\w-]+\.)?openrouter\.ai | router\.huggingface\.co | models\.github\.ai
    | ai-gateway\.vercel\.sh | gateway\.ai\.cloudflare\.com | integrate\.api\.nvidia\.com
    | api\.(together\.ai|deepinfra\.com|sambanova\.ai) | dashscope[\w-]*\.aliyuncs\.com""",
    re.VERBOSE,
)
_HOSTS_WITH_MODEL_PATHS = re.compile(
    r"""api\.cloudflare\.com | chatgpt\.com | [\w-]+\.api\.cognitive\.microsoft\.com
    | [\w.-]+\.((cloud|gcp)\.databricks\.com|azuredatabricks\.net)""",
    re.VERBOSE,
)
_GENERAL_HOSTS = (".googleapis.com", ".azure-api.net", ".modal.run", ".modal.direct")

_MODEL_IN_PATH = re.compile(r".*/(?:models/(.+):\w+|deployments/([^/]+)/.+)")
_FORMAT_BY_SUFFIX: dict[str, type[Format]] = {
    "/completions": Chat,
    "/embeddings": Embeddings,
    "/responses": Responses,
    "/responses/compact": Responses,
    "/messages": Anthropic,
    ":generatecontent": Gemini,
    ":streamgeneratecontent": Gemini,
}
_CLAUDE_ON_VERTEX = re.compile(
    r"/publishers/anthropic/models/(?!count-tokens:)[^/]+:(stream)?rawpredict$"
)
_FREE_SUFFIXES = (
    *(
        "/count_tokens",
        "/input_tokens",
        ":counttokens",
        "/count-tokens",
        "/count-tokens:rawpredict",
    ),
    *("/cancel", ":cancel"),
)


def route_of(target: str) -> str:
    """The path as a lenient server would read it."""
    return posixpath.normpath("/" + unquote(target.partition("?")[0]).lstrip("/"))


def format_of(target: str) -> type[Format] | None:
    route = route_of(target).lower()
    if _CLAUDE_ON_VERTEX.search(route):
        return Anthropic
    return next(
        (kind for suffix, kind in _FORMAT_BY_SUFFIX.items() if route.endswith(suffix)), None
    )


def model_in(route: str) -> str:
    """Gemini, Vertex and Azure take the model from the path, whatever the body says."""
    found = _MODEL_IN_PATH.fullmatch(route[-1024:])
    return (found[1] or found[2]) if found else ""


def is_model_call(method: str, target: str) -> bool:
    """Decided by the path alone. `Meter` ignores what turns out to be something else."""
    return method.upper() == "POST" and format_of(target) is not None


def is_budgeted(config: Config) -> bool:
    return config.budget.tokens is not None or config.budget.usd is not None


def is_provider_host(host: str, config: Config) -> bool:
    """Whether it is a provider's own host, or one that the config names for a model."""
    urls = [config.model.base_url, *(config.env.get(p.url_variable) for p in PROVIDERS.values())]
    return host in _PROVIDER_HOSTS or any(host == host_of(url) for url in urls if url)


def is_model_host(host: str, config: Config) -> bool:
    """Whether a budget needs its requests read. The first call loads the price list."""
    return bool(
        is_provider_host(host, config)
        or _HOSTS_WITH_MODEL_PATHS.fullmatch(host)
        or _is_listed(host)
    )


def is_model_api(host: str, route: str, config: Config) -> bool:
    """Whether a request there may cost tokens, even if its path is not known."""
    if is_provider_host(host, config):
        return True
    if _HOSTS_WITH_MODEL_PATHS.fullmatch(host):
        return vendor_at(f"https://{host}{route}") is not None
    return _is_listed(host)


@lru_cache(1024)
def _is_listed(host: str) -> bool:
    return bool(
        _MORE_MODEL_HOSTS.fullmatch(host)
        or (not host.endswith(_GENERAL_HOSTS) and vendor_at(f"https://{host}/"))
    )


def check_unmetered(
    host: str, method: str, target: str, config: Config, *, has_credential: bool = False
) -> None:
    """Under a budget, refuse what costs money but is not metered, such as batches and images."""
    route = route_of(target)
    free = method.upper() in ("GET", "HEAD", "DELETE") or route.lower().endswith(_FREE_SUFFIXES)
    if not free and is_budgeted(config) and (has_credential or is_model_api(host, route, config)):
        raise unmeterable(f"{method} {host}{route}")


def unmeterable(what: str) -> Refused:
    return Refused(
        f"{what} cannot be metered, and this environment has a token or money budget",
        hint="Chat completions, responses, embeddings, messages and generateContent can be.",
    )
